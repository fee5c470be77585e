"""The commands that run and look after a store."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal, Unpack

import typer

from failgraph.cli.backend import confirm, connect, open_local, settings
from failgraph.cli.options import AsJson, Port, Yes, with_filter
from failgraph.cli.terminal import progress, say, show, table, warn
from failgraph.graph_schema import InvalidInput, counted
from failgraph.graph_schema.filters import RunFilter, checked_filter

commands = typer.Typer()
keys = typer.Typer(invoke_without_command=True)


@commands.command(rich_help_panel="Operations")
def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs a key.")] = "127.0.0.1",
    port: Port = 8000,
    jobs: Annotated[bool, typer.Option(help="Run the jobs here, or leave them to workers.")] = True,
) -> None:
    """Serve the web pages, the REST API and the OTLP receiver."""
    from failgraph import api
    from failgraph.service.runtime import Runtime

    with closing(Runtime(settings())) as runtime:
        api.serve(runtime, host, port, jobs=jobs)


@commands.command(rich_help_panel="Operations")
def worker(
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve Prometheus metrics there, with no key.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address for the metrics.")] = "127.0.0.1",
) -> None:
    """Check and read accepted runs, and do the other jobs, beside any number of servers and workers."""
    from failgraph import api
    from failgraph.service.runtime import Runtime

    with closing(Runtime(settings())) as runtime:
        api.work(runtime, host, metrics_port)


@commands.command(rich_help_panel="Operations")
def mcp(
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse to record fixes.")] = False,
) -> None:
    """Serve MCP to a coding agent over standard input and output. A server has it at /mcp."""
    from failgraph.api.mcp.tools import Access, create_server

    with connect(create=not read_only) as service:
        create_server(lambda context: Access(service, not read_only)).run("stdio")


@commands.command(rich_help_panel="Operations")
@with_filter
def export(
    file: Annotated[Path, typer.Argument(readable=False, help="Compressed when it ends in .gz.")],
    graphml: Annotated[
        bool, typer.Option("--graphml", help="Only the graph. The default for .graphml.")
    ] = False,
    as_json: AsJson = False,
    **filters: Unpack[RunFilter],
) -> None:
    """Write the whole memory, of every team, as a backup. With a filter, write those runs, for `ingest`."""
    chosen, as_graph = checked_filter(filters), graphml or ".graphml" in file.suffixes
    if chosen and as_graph:
        raise InvalidInput("GraphML holds the whole graph, and takes no filter")
    with open_local("export") as service:
        whole = service.maintenance.export_graphml if as_graph else service.maintenance.export
        done = service.maintenance.export_runs(file, **chosen) if chosen else whole(file)
    written = counted(done.nodes, "run" if chosen else "node")
    show(done, as_json, lambda _: say(f"Wrote {written} to {done.path}."))


@commands.command("import", rich_help_panel="Operations")
def restore(
    file: Annotated[str, typer.Argument(help="An export, or the URL of an old store in Neo4j.")],
    keep_keys: Annotated[
        bool, typer.Option("--keep-keys", help="Let the keys that worked at the export work here.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Read an export into a store that holds no runs."""
    with open_local("import", create=True) as service:
        done = service.maintenance.restore(file, keep_keys=keep_keys)
        keys_revoked = not keep_keys and any(key.revoked_at for key in service.keys.list().keys)
    show(done, as_json, lambda _: say(f"Read {counted(done.nodes, 'node')} from {done.path}."))
    if "://" in file:
        return
    if keys_revoked:
        warn("Its keys are revoked here. Make new ones with `failgraph keys create`.")
    warn("This store sends none of the original's alerts. Add destinations with `failgraph alerts add`.")


@commands.command(rich_help_panel="Operations")
@with_filter
def prune(
    older_than: Annotated[
        float, typer.Option(min=0, metavar="DAYS", help="Counted from when a run was received.")
    ],
    yes: Yes = False,
    as_json: AsJson = False,
    **filters: Unpack[RunFilter],
) -> None:
    """Remove the text and vectors of old runs. Trends keep counting them."""
    confirm(f"Remove the text of runs older than {older_than:g} days?", yes)
    with connect() as service:
        done = service.runs.prune(older_than_days=older_than, **filters)
    show(done, as_json, lambda _: say(f"Pruned {counted(done.runs, 'run')}."))


@commands.command(rich_help_panel="Operations")
def reindex(as_json: AsJson = False) -> None:
    """Rebuild signatures and vectors, after a change of embedding model or an upgrade."""
    with open_local("reindex") as service, progress("Indexing") as advance:
        done = service.maintenance.reindex(progress=advance)
    show(done, as_json, lambda _: say(f"Indexed {counted(done.runs, 'run')}."))


@keys.callback()
def manage_keys(context: typer.Context, as_json: AsJson = False) -> None:
    """Create, list and revoke API keys. Once one exists, the server needs a key."""
    if context.invoked_subcommand is None:
        list_keys(as_json)


@keys.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List the keys of every team."""
    with open_local("keys") as service:
        listed = service.keys.list()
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
    show(listed, as_json, lambda _: table(headers, rows) if rows else say("There are no keys."))


@keys.command()
def create(
    team: Annotated[str | None, typer.Option(help="The team. FAILGRAPH_TEAM by default.")] = None,
    access: Annotated[Literal["read", "write"], typer.Option(case_sensitive=False)] = "write",
    name: Annotated[str, typer.Option(help="What the key is for.")] = "",
    as_json: AsJson = False,
) -> None:
    """Create a key and print it, this once."""
    with open_local("keys", create=True) as service:
        key = service.keys.create(team=team, access=access, name=name)
    show(key, as_json, lambda _: say(key.key))
    warn(f"Created {key.id}, which may {key.access} for team {key.team}. The key is not shown again.")


@keys.command()
def revoke(key_id: Annotated[str, typer.Argument(metavar="KEY_ID")], as_json: AsJson = False) -> None:
    """Revoke a key, with effect from the next request."""
    with open_local("keys") as service:
        show(service.keys.revoke(key_id), as_json, lambda key: say(f"Revoked {key.id}."))
