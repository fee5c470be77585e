"""What all commands share: `--json`, the run filter's options, the exit code, and the service."""

import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from inspect import Parameter
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_args, get_type_hints

import typer
from pydantic import BaseModel
from typer import Option
from typer.core import TyperGroup

from failgraph.cli.terminal import print_json, say, warn, write
from failgraph.graph_schema import FailgraphError, InvalidInput, NotFound
from failgraph.graph_schema.filters import spelled_out

if TYPE_CHECKING:
    from failgraph import Client, Failgraph
    from failgraph.service.settings import Settings

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R", bound=BaseModel)

_PANELS = {
    "Start here": "demo ingest pull serve",
    "See what is wrong": "patterns runs overview trends ask monitors suspected review feedback",
    "Understand it": "triage diagnose audit cohorts related taxonomy read rediagnose constraints detector",
    "Fix it": "improve datasets replay rerun guard fix fixes",
    "Ship": "risk regressions compare releases alerts",
    "Operate": "stats agents keys worker mcp export import prune reindex",
}
_AsJson = Annotated[bool, Option("--json", help="Print what the matching REST route returns.")]


@dataclass
class _Call:
    as_json: bool
    writes: bool
    resources: ExitStack = field(default_factory=ExitStack)
    service: "Failgraph | Client | None" = None
    store: "Failgraph | None" = None


_call: ContextVar[_Call] = ContextVar("call")


class Commands(typer.Typer):
    def command(
        self, name: str | None = None, *, writes: bool = False, json: bool = True, **options: Any
    ) -> Callable[[F], F]:
        """A command may return its exit code. One that `writes` needs a store, and then sends alerts."""
        register = super().command(name, **options)

        def add(function: F) -> F:
            register(_runner(function, writes=writes, json=json))
            return function

        return add

    def default(self, function: F) -> F:
        """What this group does when no subcommand is named."""
        self.callback(invoke_without_command=True)(_runner(function, writes=False, json=True))
        return function

    def group(self, name: str) -> "Commands":
        group = Commands()
        self.add_typer(group, name=name)
        return group


class _InPanels(TyperGroup):
    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        for panel, names in _PANELS.items():
            for name in names.split():
                self.commands[name] = self.commands.pop(name)
                vars(self.commands[name])["rich_help_panel"] = panel


app = Commands(
    name="failgraph",
    cls=_InPanels,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _runner(function: Callable[..., int | None], *, writes: bool, json: bool) -> Callable[..., None]:
    parameters = _parameters(function)
    parameters.append(Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context))
    if json:
        parameters.append(Parameter("as_json", Parameter.KEYWORD_ONLY, default=False, annotation=_AsJson))

    @wraps(function)
    def run(context: typer.Context, **arguments: Any) -> None:
        if context.invoked_subcommand:
            if any(arguments.get(one.name) not in (None, one.default) for one in parameters):
                raise InvalidInput(f"put the options after `{context.invoked_subcommand}`")
            return
        call = _Call(arguments.pop("as_json", False), writes)
        _call.set(call)
        with call.resources:
            code = function(**arguments)
            if writes and call.store and call.store is call.service:
                _send_alerts(call.store)
        raise typer.Exit(code or 0)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run


_FILTER_SHAPES = {"tag": list[str], "failed": bool, "unexplained": bool}


def _parameters(function: Callable[..., object]) -> list[Parameter]:
    """With an option for each field of `**filters: Unpack[RunFilter]`, as text for the service to check."""
    function.__annotations__ = get_type_hints(function, include_extras=True)
    own, parameters = inspect.signature(function).parameters, []
    for one in spelled_out(function).parameters.values():
        if one.name not in own:
            shape: Any = _FILTER_SHAPES.get(one.name, str) | None
            flag, meaning = f"--{one.name.removesuffix('_id')}", get_args(one.annotation)[-1].description
            one = one.replace(
                annotation=Annotated[shape, Option(flag, help=meaning, rich_help_panel="Which runs")]
            )
        parameters.append(one)
    return parameters


def wants_json() -> bool:
    return _call.get().as_json


def show(
    result: R, view: Callable[[R], None] | str, output: str = "", **documents: Callable[[R], str]
) -> None:
    """Print the result as JSON or as one of the `documents` if that was asked for, and otherwise its view."""
    if wants_json() or output == "json":
        print_json(result)
    elif output in documents:
        write(documents[output](result))
    elif isinstance(view, str):
        say(view)
    else:
        view(result)


def settings() -> "Settings":
    from failgraph.graph_schema.settings import load_settings
    from failgraph.service.settings import Settings

    return load_settings(Settings)


def service(*, create: bool = False) -> "Failgraph | Client":
    """The server or the store that the settings name, open until the command ends.

    Only what brings data in may `create` the store. A command that reads sees a missing one as empty.
    """
    import failgraph
    from failgraph.storage import store_exists

    call = _call.get()
    if call.service is None:
        chosen, keep = settings(), call.resources.enter_context
        if chosen.url:
            key = chosen.api_key.get_secret_value() if chosen.api_key else None
            call.service = keep(failgraph.Client(chosen.url, key))
        elif create or call.writes or store_exists(chosen.store):
            call.service = store(create=create)
        else:
            call.service = keep(failgraph.Failgraph(keep(TemporaryDirectory())))
    return call.service


def store(*, create: bool = False) -> "Failgraph":
    """The store itself, also for what a server does not offer."""
    from failgraph import Failgraph
    from failgraph.storage import store_exists

    call, chosen = _call.get(), settings()
    if chosen.url:
        raise InvalidInput("this command works on the store itself; unset FAILGRAPH_URL and run it there")
    if not (create or store_exists(chosen.store)):
        place = "that URL" if "://" in chosen.store else chosen.store  # which may hold a password
        raise NotFound(f"there is no store at {place}; check FAILGRAPH_STORE")
    call.store = call.store or call.resources.enter_context(Failgraph())
    return call.store


def _send_alerts(opened: "Failgraph") -> None:
    """There may be no server to announce what the command has changed."""
    try:
        sent = opened.destinations.send().alerts
    except FailgraphError as error:
        warn(f"Alerts are waiting: {error}")
        return
    if any(delivery.state != "delivered" for alert in sent for delivery in alert.deliveries):
        warn("An alert was not delivered. See `failgraph alerts`, and retry with `failgraph alerts send`.")


def one_agent(agent: str | None) -> str:
    names = [agent] if agent else [summary.name for summary in service().agents.list().agents]
    if not names:
        raise NotFound("no runs are stored yet; send some with `failgraph ingest`")
    return _only(names)


def agent_of(pattern_id: str, agent: str | None) -> str:
    names = [] if agent else service().patterns.get(pattern_id).agents
    return _only(names) if names else one_agent(agent)


def _only(names: list[str]) -> str:
    if len(names) > 1:
        raise InvalidInput(f"choose an agent with --agent: {', '.join(names[:10])}")
    return names[0]


def confirm(question: str, yes: bool) -> None:
    """A script is not asked, since it has nobody to answer."""
    if not yes and sys.stdin.isatty():
        typer.confirm(question, abort=True, err=True)
