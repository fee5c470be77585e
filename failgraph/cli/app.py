"""The tree of commands."""

import gc
import io
import logging
import sys
from typing import Annotated

import typer

from failgraph import __version__

# Importing a module adds its commands.
from failgraph.cli import (  # noqa: F401
    agents,
    alerts,
    ask,
    demo,
    detection,
    guard,
    operations,
    patterns,
    pull,
    releases,
    replay,
    runs,
    traces,
)
from failgraph.cli.commands import app
from failgraph.cli.terminal import Exit, warn
from failgraph.graph_schema import FailgraphError


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"failgraph {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Diagnose failed AI-agent runs, remember them, and catch them coming back.

    The store is ~/.failgraph, or the folder or PostgreSQL URL in FAILGRAPH_STORE.
    To use a server instead, set FAILGRAPH_URL and FAILGRAPH_API_KEY.
    """


def main() -> None:
    # Ingest makes many objects and few cycles, and at the default of 700 spends a sixth of its time here.
    gc.set_threshold(400_000)
    # Embedding and triage give up the GIL often, and each time wait this long for an ingest to hand it back.
    sys.setswitchinterval(0.001)
    logging.basicConfig(format="warning: %(message)s")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        _run()
    except SystemExit as stop:
        # Only a command's verdict may read as a failed gate. A closed pipe or a "no" gives 1 too.
        is_verdict = isinstance(stop.__context__, typer.Exit)
        sys.exit(Exit.ERROR if stop.code and not is_verdict else stop.code)
    finally:
        gc.freeze()  # or the interpreter walks every object once more as it ends


def _run() -> None:
    try:
        app()
    except FailgraphError as error:
        warn(f"error: {error}")
        sys.exit(Exit.ERROR)
    except Exception:
        logging.getLogger(__name__).exception("this is a bug in Failgraph")
        sys.exit(Exit.ERROR)
