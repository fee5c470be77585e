"""The commands that run and look after a store."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal, Unpack

from typer import Argument, Option

from failgraph.cli.commands import app, confirm, service, settings, show, store
from failgraph.cli.options import Port, Yes
from failgraph.cli.terminal import progress, table, warn
from failgraph.graph_schema import InvalidInput, counted
from failgraph.graph_schema.filters import RunFilter, checked_filter

keys = app.group("keys")


@app.command(json=False)
def serve(
    host: Annotated[str, Option(help="Any address but loopback needs a key.")] = "127.0.0.1",
    port: Port = 8000,
    jobs: Annotated[bool, Option(help="Run the jobs here, or leave them to workers.")] = True,
) -> None:
    """Serve the web pages, the REST API and the OTLP receiver."""
    from failgraph import api
    from failgraph.service.runtime import Runtime

    with closing(Runtime(settings())) as runtime:
        api.serve(runtime, host, port, jobs=jobs)


@app.command(json=False)
def worker(
    metrics_port: Annotated[
        int | None, Option(min=1, max=65535, help="Serve Prometheus metrics there, with no key.")
    ] = None,
    host: Annotated[str, Option(help="The address for the metrics.")] = "127.0.0.1",
) -> None:
    """Check and read accepted runs, and do the other jobs, beside any number of servers and workers."""
    from failgraph import api
    from failgraph.service.runtime import Runtime

    with closing(Runtime(settings())) as runtime:
        api.work(runtime, host, metrics_port)


@app.command(writes=True, json=False)
def mcp(read_only: Annotated[bool, Option("--read-only", help="Refuse every change.")] = False) -> None:
    """Serve MCP to a coding agent over standard input and output. A server has it at /mcp."""
    from failgraph.api.mcp.tools import Access, create_server

    access = Access(service(create=not read_only), not read_only)
    create_server(lambda context: access).run("stdio")


@app.command()
def export(
    file: Annotated[Path, Argument(readable=False, help="Compressed when it ends in .gz.")],
    graphml: Annotated[bool, Option("--graphml", help="Only the graph. The default for .graphml.")] = False,
    **filters: Unpack[RunFilter],
) -> None:
    """Write the whole memory, of every team, as a backup. With a filter, write those runs, for `ingest`."""
    chosen, as_graph = checked_filter(filters), graphml or ".graphml" in file.suffixes
    if chosen and as_graph:
        raise InvalidInput("GraphML holds the whole graph, and takes no filter")
    whole = store().maintenance.export_graphml if as_graph else store().maintenance.export
    done = store().maintenance.export_runs(file, **chosen) if chosen else whole(file)
    written = counted(done.nodes, "run" if chosen else "node")
    show(done, f"Wrote {written} to {done.path}.")


@app.command("import", writes=True)
def restore(
    file: Annotated[str, Argument(help="An export, or the URL of an old store in Neo4j.")],
    keep_keys: Annotated[
        bool, Option("--keep-keys", help="Let the keys that worked at the export work here.")
    ] = False,
) -> None:
    """Read an export into a store that holds no runs."""
    done = store(create=True).maintenance.restore(file, keep_keys=keep_keys)
    keys_revoked = not keep_keys and any(key.revoked_at for key in store().keys.list().keys)
    show(done, f"Read {counted(done.nodes, 'node')} from {done.path}.")
    if "://" in file:
        return
    if keys_revoked:
        warn("Its keys are revoked here. Make new ones with `failgraph keys create`.")
    warn("This store sends none of the original's alerts. Add destinations with `failgraph alerts add`.")


@app.command(writes=True)
def prune(
    older_than: Annotated[float, Option(min=0, metavar="DAYS", help="Counted from when a run was received.")],
    yes: Yes = False,
    **filters: Unpack[RunFilter],
) -> None:
    """Remove the text and vectors of old runs. Trends keep counting them."""
    confirm(f"Remove the text of runs older than {older_than:g} days?", yes)
    done = service().runs.prune(older_than_days=older_than, **filters)
    show(done, f"Pruned {counted(done.runs, 'run')}.")


@app.command()
def reindex() -> None:
    """Rebuild signatures and vectors, after a change of embedding model or an upgrade."""
    with progress("Indexing") as advance:
        done = store().maintenance.reindex(progress=advance)
    show(done, f"Indexed {counted(done.runs, 'run')}.")


@keys.default
@keys.command("list")
def list_keys() -> None:
    """List the API keys of every team. Once one exists, the server needs a key."""
    listed = store().keys.list()
    rows = [
        (
            key.id,
            key.team,
            key.access,
            key.name,
            key.created_at.date(),
            key.revoked_at and key.revoked_at.date(),
        )
        for key in listed.keys
    ]
    headers = ["Key", "~Team", "Access", "~Name", "Created", "Revoked"]
    show(listed, lambda _: table(headers, rows, empty="There are no keys."))


@keys.command(writes=True)
def create(
    team: Annotated[str | None, Option(help="The team. FAILGRAPH_TEAM by default.")] = None,
    access: Annotated[Literal["read", "write"], Option(case_sensitive=False)] = "write",
    name: Annotated[str, Option(help="What the key is for.")] = "",
) -> None:
    """Create a key and print it, this once."""
    key = store(create=True).keys.create(team=team, access=access, name=name)
    show(key, key.key)
    warn(f"Created {key.id}, which may {key.access} for team {key.team}. The key is not shown again.")


@keys.command()
def revoke(key_id: Annotated[str, Argument(metavar="KEY_ID")]) -> None:
    """Revoke a key, with effect from the next request."""
    key = store().keys.revoke(key_id)
    show(key, f"Revoked {key.id}.")
