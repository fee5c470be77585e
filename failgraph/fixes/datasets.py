"""Choose stored runs for a dataset, and make cases of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from failgraph.analysis import Analysis, Call, analyse
from failgraph.analysis.turns import acting_step
from failgraph.fixes.cases import Case, Dataset, any_equal, calls_in
from failgraph.graph_schema import Category, InvalidInput, Run, Step, Verdict
from failgraph.memory.diagnoses import current_diagnosis
from failgraph.memory.transcripts import load_run, load_runs
from failgraph.storage import Reader
from failgraph.storage.models import Pattern, RunNode, Validation
from failgraph.storage.models.fixes import Fault
from failgraph.storage.selection import Selection, shipped
from failgraph.text import ToolEffect

MOST_CASES = 1000
_READ_PER_CASE = 4
_OF_FAILURES = ("outcome", "failed", "unexplained", "pattern_id", "search", "monitor")
_KEPT = (
    "external_id",
    "agent",
    "release",
    "model",
    "domain",
    "task",
    "environment",
    "user",
    "tools",
    "expected",
)

Effects = Mapping[str, ToolEffect]


def check_sizes(failed: int, passed: int) -> None:
    if not (1 <= failed <= MOST_CASES and 0 <= passed <= MOST_CASES):
        raise InvalidInput(f"a dataset takes 1 to {MOST_CASES:,} failed runs, and up to as many passed ones")


def choose_runs(tx: Reader, within: Selection, count: int) -> list[RunNode]:
    """The latest that failed or, where none did, the latest of any outcome."""
    return (latest_runs(tx, within, count, failed=True) or latest_runs(tx, within, count))[:count]


def passed_beside(tx: Reader, within: Selection, failed: Sequence[Case], count: int) -> list[RunNode]:
    """The latest of the same agents. Those that use a tool at fault, which a fix may disturb, come first."""
    agents, tools = sorted({case.run.agent for case in failed}), _tools_at_fault(failed)
    # What picks out failures, such as a pattern, would leave no passed run.
    nodes = latest_runs(tx, within.without(*_OF_FAILURES), count, outcome="success", agent=agents)
    runs = load_runs(tx, [node.id for node in nodes])
    nodes = [node for node in nodes if not runs[node.id].incomplete]
    nodes.sort(key=lambda node: tools.isdisjoint(call.name for call in calls_in(runs[node.id].steps)))
    return _tasks_first(nodes)


def latest_runs(tx: Reader, within: Selection, wanted: int, **where: Any) -> list[RunNode]:
    """More than are wanted. A candidate's may rest on stand-ins, so they count only where it is named."""
    clauses = within.where(tx), shipped(within.team, within.filters.get("release"))
    return _tasks_first(tx.latest_runs(*clauses, limit=wanted * _READ_PER_CASE, **where))


def _tasks_first(nodes: Sequence[RunNode]) -> list[RunNode]:
    """One run of each task before a second of any, since trials of one task say less."""
    first = {node.task or node.id: node.id for node in reversed(nodes)}
    return sorted(nodes, key=lambda node: first[node.task or node.id] != node.id)


def pattern_dataset(
    tx: Reader, within: Selection, pattern: Pattern, failed: int, passed: int, effects: Effects
) -> Dataset:
    check_sizes(failed, passed)
    cases = failed_cases(tx, choose_runs(tx, within, failed), {}, effects)
    beside = passed_cases(tx, passed_beside(tx, within, cases, passed)[:passed], cases, effects)
    return Dataset(title=pattern.title, pattern_id=pattern.id, failed=cases, passed=beside)


def is_passed(node: RunNode, faults: Mapping[str, Fault]) -> bool:
    """A run with no outcome was chosen as a case of something wrong, so it goes with the failed."""
    return node.outcome == "success" and node.id not in faults


def failed_cases(
    tx: Reader, nodes: Sequence[RunNode], faults: Mapping[str, Fault], effects: Effects
) -> list[Case]:
    return [
        make_case(tx, node, effects, faults.get(node.id)) for node in nodes if not is_passed(node, faults)
    ]


def passed_cases(
    tx: Reader, nodes: Sequence[RunNode], failed: Sequence[Case], effects: Effects
) -> list[Case]:
    tools = _tools_at_fault(failed)
    return [_passed_case(node.id, load_run(tx, node), tools, effects) for node in nodes]


def make_case(tx: Reader, node: RunNode, effects: Effects, fault: Fault | None = None) -> Case:
    """Of a failed run. With no critical step, the turn in question is the agent's last."""
    run, diagnosis = load_run(tx, node), current_diagnosis(tx, node)
    verdict = diagnosis.verdict if diagnosis and not fault else None
    step = fault.step if fault else verdict.step if verdict else None
    analysis = analyse(run)
    case = _split(node.id, run, acting_step(analysis, step or len(run.steps)), effects)
    if verdict:
        _add_verdict(tx, case, analysis, verdict)
    if fault:  # it has no twin, since a run that passed may match too
        case.cause = fault.question
    elif twin := _twin(tx, node, case, verdict):
        case.twin = [step for step in twin.steps if step.role != "system"]
    made = calls_in(case.run.steps)
    if case.key_calls:
        case.right_calls = [call for call in case.key_calls if not any_equal([call], made)]
    else:
        ahead = ([call for call in step.tool_calls if not any_equal([call], made)] for step in case.twin)
        case.right_calls = next(filter(None, ahead), [])
    return case


def _add_verdict(tx: Reader, case: Case, analysis: Analysis, verdict: Verdict) -> None:
    did = case.did
    # Making the call again that met an outage or a wall is no mistake.
    outside = verdict.category in (Category.SYSTEM_FAILURE, Category.GUARDRAIL_TRIGGERED)
    if verdict.certainty in ("explained", "symptom"):
        case.category, case.cause = verdict.category, verdict.root_cause
        case.whole_only |= outside and (did.index != verdict.step or did.is_error)
    if validation := tx.get(Validation, case.run_id):
        known = validation.log.constraints
        case.rules = [known[name] for name in verdict.constraint_ids if name in known]
    case.faulty_tool = verdict.fingerprint.tool if verdict.fingerprint else None
    quoted = {each.quote for each in verdict.evidence if each.step == did.index}
    values = (pair for call in analysis.calls_at(did.index) for pair in call.values)
    case.faulty_arguments = sorted({field for field, value in values if value in quoted})
    if (contrast := verdict.contrast) and acting_step(analysis, contrast.failed.step) == did.index:
        case.difference, case.faulty_tool = contrast.kind, contrast.tool
        case.faulty_arguments = contrast.arguments or case.faulty_arguments


def _twin(tx: Reader, node: RunNode, case: Case, verdict: Verdict | None) -> Run | None:
    """The diagnosis's twin, or else the latest passed run. It must be of the same task, or told the same."""
    within, of_task = Selection(node.team, {"agent": node.agent}), {"task": node.task} if node.task else {}
    ids = [other.id for other in latest_runs(tx, within, 5, outcome="success", **of_task)]
    if verdict and verdict.contrast and verdict.contrast.twin_id:
        ids.insert(0, verdict.contrast.twin_id)
    told = _user_turns(case.whole)
    whole = (run for run in load_runs(tx, ids).values() if not run.incomplete)
    if node.task:
        return next((run for run in whole if run.task == node.task), None)
    return next((run for run in whole if told and _user_turns(run) == told), None)


def _user_turns(run: Run) -> list[str]:
    return [step.content for step in run.steps if step.role == "user"]


def _passed_case(run_id: str, run: Run, tools: set[str], effects: Effects) -> Case:
    """Split where it uses one of `tools`, or else where it first changes something."""
    analysis = analyse(run, effects=effects)
    turns = [step.index for step in run.steps[1:] if step.role == "assistant"]
    best = max(turns, key=lambda turn: _interest(analysis.calls_at(turn), tools), default=None)
    return _split(run_id, run, best, effects)


def _interest(calls: Sequence[Call], tools: set[str]) -> tuple[bool, bool, bool]:
    worked = [call for call in calls if not call.failed]
    return any(c.name in tools for c in worked), any(c.changes_state for c in worked), bool(worked)


def _split(run_id: str, run: Run, turn: int | None, effects: Effects) -> Case:
    did = run.steps[turn - 1] if turn else Step(index=len(run.steps) + 1, role="assistant")
    before = Run(**{name: getattr(run, name) for name in _KEPT}, steps=run.steps[: did.index - 1])
    return Case(
        run_id=run_id,
        run=before,
        did=did,
        after=run.steps[did.index :],
        whole_only=turn in (None, 1),
        effects=dict(effects),
    )


def _tools_at_fault(cases: Sequence[Case]) -> set[str]:
    return {name for case in cases for name in case.tools_at_fault}
