"""The tree of commands."""

import gc
import io
import logging
import sys
from typing import Annotated

import typer

from failgraph import __version__
from failgraph.cli import (
    agents,
    alerts,
    ask,
    demo,
    detection,
    graph,
    guard,
    operations,
    patterns,
    pull,
    reading,
    releases,
    replay,
    runs,
    traces,
)
from failgraph.cli.terminal import Exit, warn
from failgraph.graph_schema import FailgraphError

app = typer.Typer(
    name="failgraph",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _module in (
    demo,
    traces,
    detection,
    pull,
    releases,
    replay,
    agents,
    reading,
    patterns,
    ask,
    graph,
    operations,
):
    app.add_typer(_module.commands)
app.add_typer(patterns.patterns, name="patterns", rich_help_panel="Memory")
app.add_typer(runs.runs, name="runs", rich_help_panel="Memory")
app.add_typer(ask.monitors, name="monitors", rich_help_panel="Memory")
app.add_typer(patterns.taxonomy, name="taxonomy", rich_help_panel="Memory")
app.add_typer(agents.constraints, name="constraints", rich_help_panel="Memory")
app.add_typer(agents.agents, name="agents", rich_help_panel="Memory")
app.add_typer(guard.guard, name="guard", rich_help_panel="Memory")
app.add_typer(replay.datasets, name="datasets", rich_help_panel="Releases")
app.add_typer(releases.fixes, name="fixes", rich_help_panel="Releases")
app.add_typer(releases.releases, name="releases", rich_help_panel="Releases")
app.add_typer(alerts.alerts, name="alerts", rich_help_panel="Operations")
app.add_typer(operations.keys, name="keys", rich_help_panel="Operations")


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
        app()
    except SystemExit as stop:
        # Typer and Rich answer a closed pipe with 1, which CI would read as a failed gate.
        sys.exit(Exit.ERROR if isinstance(stop.__context__, BrokenPipeError) else stop.code)
    except FailgraphError as error:
        warn(f"error: {error}")
        sys.exit(Exit.ERROR)
    except Exception:  # Python's own exit code for a bug is 1, which CI would read as a failed gate
        logging.getLogger(__name__).exception("this is a bug in Failgraph")
        sys.exit(Exit.ERROR)
    finally:
        gc.freeze()  # or the interpreter walks every object once more as it ends
