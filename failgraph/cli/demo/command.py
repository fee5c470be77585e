"""Run the demo in a store of its own."""

import json
import os
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

from failgraph.cli.commands import app, settings
from failgraph.cli.demo.shop import PROMPT, RELEASES, live_runs, new_failure, release_runs
from failgraph.cli.demo.story import tell_story
from failgraph.cli.options import Port
from failgraph.cli.terminal import say
from failgraph.graph_schema import InvalidInput


@app.command(json=False)
def demo(
    serve: Annotated[bool, Option("--serve", help="Then serve the demo's memory as web pages.")] = False,
    port: Port = 8000,
    write: Annotated[
        Path | None, Option(metavar="FOLDER", help="Only write the made-up traces to a folder.")
    ] = None,
) -> None:
    """See a failure found, fixed, flagged as a risk and caught coming back, on made-up runs."""
    if write:
        _write_traces(write)
        return
    from failgraph.cli.demo.recorded import RecordedClient
    from failgraph.service.local import TeamService
    from failgraph.service.runtime import Runtime

    # The user's store, server, rules and LLM stay out of it. Their embedding model may be the only one here.
    for name in [name for name in os.environ if name.upper().startswith("FAILGRAPH_")]:
        if name.upper() != "FAILGRAPH_EMBEDDING_MODEL":
            del os.environ[name]
    with TemporaryDirectory(prefix="failgraph-demo-") as folder:
        chosen = settings().model_copy(update={"store": folder})
        with closing(Runtime(chosen)) as runtime:
            runtime.warm_up()
            runtime.llm = RecordedClient()
            tell_story(TeamService(runtime, chosen.team))
            runtime.llm = None
            if not serve:
                say("\nNext: `failgraph demo --serve` to browse this, or `failgraph ingest FILE`.")
                return
            from failgraph import api

            say("\nServing this memory. Press Ctrl+C to stop and discard it.")
            api.serve(runtime, "127.0.0.1", port)


def _write_traces(folder: Path) -> None:
    files = {
        f"{name}.jsonl": "".join(json.dumps(run) + "\n" for run in release_runs(name)) for name in RELEASES
    }
    files |= {"new-run.json": json.dumps(new_failure(), indent=2), "prompt.txt": PROMPT + "\n"}
    files["live.json"] = json.dumps(live_runs())
    if taken := [name for name in files if (folder / name).exists()]:
        raise InvalidInput(f"{folder / taken[0]} exists already; choose another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidInput(f"cannot write to {folder}: {error.strerror}") from None
    say(f"Wrote made-up traces to {folder}: {', '.join(files)}.")
