"""`failgraph datasets`, `replay`, `rerun` and `improve`."""

import pkgutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Unpack

from typer import Argument, Option

from failgraph.cli.commands import app, confirm, service, show
from failgraph.cli.options import AgentFilter, Model, PatternId, PromptFile, ToolsFile, Yes
from failgraph.cli.terminal import VERDICT_EXITS, Exit, progress, say, table, warn
from failgraph.graph_schema import InvalidInput, NotFound
from failgraph.graph_schema.filters import RunFilter

if TYPE_CHECKING:
    from failgraph.fixes.cases import Dataset
    from failgraph.fixes.proposals import ProposedFix
    from failgraph.fixes.report import Cost, ReplayReport
    from failgraph.service.fixes import DatasetList, ProposalList

datasets = app.group("datasets")

_IMPROVE_EXITS = {
    "proved": Exit.OK,
    "rule": Exit.OK,
    "no_edit": Exit.FAILED,
    "unproved": Exit.TOO_LITTLE_DATA,
}

Name = Annotated[str, Argument(help="The dataset's name.")]
Source = Annotated[str, Argument(metavar="DATASET", help="A dataset's name or file, or a pattern's id.")]
BaseUrl = Annotated[
    str | None, Option(help="The agent's OpenAI-compatible server. Its key is FAILGRAPH_REPLAY_API_KEY.")
]
Function = Annotated[str | None, Option(metavar="MODULE:NAME", help="A Python function to ask instead.")]
Runs = Annotated[int, Option(min=1, max=1000, help="The most failed runs, and passed ones.")]
Trials = Annotated[int, Option(min=1, max=50, help="How often each is tried.")]
MaxRate = Annotated[float, Option(help="The highest share of failures that passes.")]
Tolerance = Annotated[float, Option(help="How much more often passed runs may go wrong.")]
Prices = Annotated[tuple[float, float] | None, Option(metavar="IN OUT", help="For a million tokens.")]
Workers = Annotated[int, Option(min=1, max=32, help="How many calls are made at once.")]
Output = Annotated[Literal["table", "json", "junit"], Option(case_sensitive=False)]


@datasets.default
@datasets.command("list")
def list_datasets() -> None:
    """List the datasets: the runs that are kept to test a fix on."""
    show(service().datasets.list(), _show_datasets)


@datasets.command()
def add(
    name: Name,
    run_ids: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="In place of a filter.")] = None,
    question: Annotated[str | None, Option(help="Keep the runs that match it, as the failed ones.")] = None,
    runs: Runs = 20,
    passed: Annotated[int | None, Option(min=0, max=1000, help="Another number of passed runs.")] = None,
    **filters: Unpack[RunFilter],
) -> None:
    """Add runs to a dataset, with passed runs beside them. A new name makes one."""
    kept = service().datasets.add(
        name, run_ids=run_ids or (), question=question, runs=runs, passed=passed, **filters
    )
    show(kept, f"{kept.name} has {kept.failed} failed and {kept.passed} passed runs.")


@datasets.command()
def save(
    source: Source,
    file: Annotated[Path, Argument(readable=False, help="A JSON file, or a .py file for pytest.")],
    prompt: Annotated[
        Path | None, Option(readable=False, help="For pytest: the file with your system prompt.")
    ] = None,
    runs: Runs = 10,
) -> None:
    """Write a dataset to a file, which needs no store. A .py file is a test, with the dataset beside it."""
    if (file.suffix == ".py") != bool(prompt):
        raise InvalidInput("a pytest file takes both: a name that ends in .py, and --prompt FILE")
    dataset, _ = _dataset(source, runs), _prompt(prompt)
    written = f"{dataset.save_test(file, prompt)}, and its test to {file}" if prompt else file
    if not prompt:
        dataset.save(file)
    show(dataset, "\n".join([f"Wrote {dataset} to {written}.", *dataset.notes]))


@datasets.command()
def delete(name: Name) -> None:
    """Delete a dataset. Its runs stay."""
    show(service().datasets.delete(name), _show_datasets)


@app.command()
def replay(
    source: Source,
    prompt: PromptFile = None,
    model: Model = None,
    tools: ToolsFile = None,
    base_url: BaseUrl = None,
    function: Function = None,
    old_model: Annotated[
        str | None, Option(help="The old config's model, where the server has another name for it.")
    ] = None,
    runs: Runs = 10,
    trials: Trials = 5,
    max_rate: MaxRate = 0.2,
    tolerance: Tolerance = 0.1,
    prices: Prices = None,
    workers: Workers = 4,
    output: Output = "table",
) -> Exit:
    """Prove a fix: ask a candidate what it does where runs went wrong. No tool is run.

    Exits with 0 for pass, 1 for fail, 2 for an error and 3 when it cannot tell.
    """
    import failgraph
    from failgraph.service.ingest.sources import read_tool_list

    system_prompt, tool_list = _prompt(prompt), read_tool_list(tools) if tools else None
    dataset = _dataset(source, runs)
    warn(f"Replaying {dataset}: {2 * trials * len([*dataset.failed, *dataset.passed]):,} calls.")
    report = failgraph.replay(
        dataset,
        system_prompt=system_prompt,
        model=model,
        tools=tool_list,
        old_model=old_model,
        base_url=base_url,
        respond=_imported(function) if function else None,
        trials=trials,
        max_rate=max_rate,
        tolerance=tolerance,
        prices=prices,
        workers=workers,
    )
    return _finish(report, output)


@app.command(writes=True)
def rerun(
    source: Source,
    function: Annotated[str, Argument(metavar="MODULE:NAME", help="Runs your agent on one case.")],
    release: Annotated[str, Option(help="The candidate that the runs are stored as.")],
    runs: Runs = 10,
    trials: Trials = 3,
    max_rate: MaxRate = 0.2,
    tolerance: Tolerance = 0.1,
    workers: Workers = 1,
    output: Output = "table",
) -> Exit:
    """Prove a fix on whole runs of your own agent, with recorded tools and users as stand-ins.

    Exits with 0 for pass, 1 for fail, 2 for an error and 3 when it cannot tell.
    """
    import failgraph

    agent, dataset = _imported(function), _dataset(source, runs)
    with progress("Running") as advance:
        report = failgraph.rerun(
            service(create=True),
            dataset,
            agent,
            release=release,
            trials=trials,
            max_rate=max_rate,
            tolerance=tolerance,
            workers=workers,
            progress=advance,
        )
    return _finish(report, output)


@app.command()
def improve(
    pattern_id: PatternId,
    agent: AgentFilter = None,
    edit: Annotated[
        list[str] | None, Option(help="Your own line for the prompt, in place of the LLM's. Repeatable.")
    ] = None,
    prompt: Annotated[
        Path | None, Option(readable=False, help="The prompt to edit, in place of each run's own.")
    ] = None,
    model: Annotated[str | None, Option(help="The agent's model, in place of each run's own.")] = None,
    base_url: BaseUrl = None,
    function: Function = None,
    runs: Runs = 24,
    trials: Trials = 3,
    rounds: Annotated[int, Option(min=1, max=20, help="The most edits to try.")] = 4,
    prices: Prices = None,
    workers: Workers = 4,
    yes: Yes = False,
) -> Exit:
    """Have the LLM write a small edit that mends a pattern, and test it on unseen runs. No file is changed.

    Exits with 0 for a proved edit or a guard rule, 1 when no edit helped, and 3 when it cannot tell.
    """
    import failgraph

    with ExitStack() as shown:
        counters: list[Callable[[int], None]] = []

        def start(budget: "Cost") -> None:
            """The counter starts only now, or it would draw over the question."""
            warn(f"The budget is at most {budget}.")
            confirm("Start?", yes)
            counters.append(shown.enter_context(progress("Improving", "calls", every=25)))

        found = failgraph.improve(
            service(),
            pattern_id,
            agent=agent,
            edits=edit or (),
            system_prompt=_prompt(prompt),
            model=model,
            base_url=base_url,
            respond=_imported(function) if function else None,
            runs=runs,
            trials=trials,
            rounds=rounds,
            prices=prices,
            workers=workers,
            on_budget=start,
            progress=lambda calls: counters[0](calls),
        )
    show(found, show_proposal)
    return _IMPROVE_EXITS[found.verdict]


def _dataset(source: str, runs: int) -> "Dataset":
    from failgraph.fixes.cases import Dataset

    if source.endswith(".json") or Path(source).is_file():
        return Dataset.load(source)
    try:
        return service().datasets.get(source)
    except NotFound:
        if not source.startswith("pat_"):
            raise
    return service().patterns.cases(source, failed=runs, passed=runs)


def _prompt(path: Path | None) -> str | None:
    from failgraph.service.ingest.sources import read_prompt

    return read_prompt(path) if path else None


def _imported(name: str) -> Callable[[Any], object]:
    sys.path.insert(0, "")
    try:
        function: Callable[[Any], object] = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidInput(f"{name}: {error}") from None
    if not callable(function):
        raise InvalidInput(f"{name}: give a module and a function in it, as in agent:respond")
    return function


def _finish(report: "ReplayReport", output: str) -> Exit:
    show(report, _show_report, output, junit=lambda _: report.junit())
    return VERDICT_EXITS[report.verdict]


def _show_datasets(found: "DatasetList") -> None:
    rows = ((one.name, one.failed, one.passed, one.created_at.date()) for one in found.datasets)
    table(
        ["~Name", ">Failed", ">Passed", "Made"],
        rows,
        empty="There is no dataset. See `failgraph datasets add`.",
    )


def _show_report(report: "ReplayReport") -> None:
    say(f"{report.verdict.replace('_', ' ').upper()}: {report.title}", "bold")
    for line in report.lines():
        say(line)
    rows = [
        (
            case.name,
            kind,
            *(f"{answers.bad}/{answers.surely.runs}" for answers in (case.old, case.candidate)),
            case.candidate.unclear,
            max(case.candidate.steps, key=case.candidate.steps.__getitem__, default=None),
            case.candidate.reason,
        )
        for kind, part in (("failed", report.failed), ("passed", report.passed))
        for case in part.cases
        if kind == "failed" or case.candidate.bad
    ]
    headers = ["Run", "Was", ">Old", ">New", ">Unclear", "~The candidate's commonest step", "~Fault"]
    table(headers, rows, gap=True)


def show_proposals(found: "ProposalList") -> None:
    for proposal in found.proposals:
        say(f"{proposal.id}, for {proposal.agent}, {proposal.created_at.date()}", "dim")
        show_proposal(proposal)
        say()
    if not found.proposals:
        say("No fix is proposed. `failgraph improve` looks for one.")


def show_proposal(found: "ProposedFix") -> None:
    say(f"{found.headline}. {found.summary}", "bold")
    for line in found.diff.splitlines():
        say(line, {"+": "green", "-": "red"}.get(line[:1], ""))
    for line in found.evidence():
        say(line)
    if found.shipped_in:
        say(f"It shipped in {found.shipped_in}.")
    elif found.rule_id:
        say(f"Next: failgraph guard shadow {found.rule_id}")
    elif found.verdict == "proved":
        say("Make this edit. It is recorded as a fix when a release ships with it.")
