"""Choose stored runs for a dataset, and make cases of them."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import exists

from failgraph.analysis import Call, analyse
from failgraph.fixes.cases import Case, Dataset, any_equal, calls_in
from failgraph.graph_schema import Category, InvalidInput, Run, Step, ToolCall, Verdict
from failgraph.memory.diagnoses import current_diagnosis
from failgraph.memory.transcripts import load_run, load_runs
from failgraph.storage import Reader
from failgraph.storage.models import Release, RunNode, Validation
from failgraph.storage.selection import Selection

MOST_CASES = 1000
_READ_PER_CASE = 4
_OF_FAILURES = ("outcome", "failed", "unexplained", "pattern_id", "search", "monitor")
_KEPT = ("external_id", "agent", "release", "model", "domain", "task", "environment", "tools", "expected")


def choose_runs(
    tx: Reader, within: Selection, named: Sequence[RunNode], failed: int, passed: int
) -> list[RunNode]:
    """The `named` runs or else the latest `within`, of as many tasks as there are, and passed runs beside."""
    if not (1 <= failed <= MOST_CASES and 0 <= passed <= MOST_CASES):
        raise InvalidInput(f"a dataset takes 1 to {MOST_CASES:,} failed runs, and up to as many passed ones")
    chosen = [*named]
    if not named:
        chosen = latest_runs(tx, within, failed, failed=True) or latest_runs(tx, within, failed)
        chosen = chosen[:failed]
    if not chosen:
        return []
    tools = {name for node in chosen if node.failed for name in _tools_at_fault(make_case(tx, node))}
    # What picks out failures, such as a pattern, would leave no passed run.
    scope = Selection(within.team, {}) if named else within.without(*_OF_FAILURES)
    agents, ids = sorted({node.agent for node in chosen}), {node.id for node in chosen}
    others = [n for n in latest_runs(tx, scope, passed, outcome="success", agent=agents) if n.id not in ids]
    # Those that use a tool at fault come first, because a fix is likeliest to disturb them.
    runs = load_runs(tx, [node.id for node in others])
    others = [node for node in others if not runs[node.id].incomplete]
    others.sort(key=lambda node: tools.isdisjoint(call.name for call in calls_in(runs[node.id].steps)))
    wanted = max(passed - sum(node.outcome == "success" for node in chosen), 0)
    return [*chosen, *_tasks_first(others)[:wanted]]


def latest_runs(tx: Reader, within: Selection, wanted: int, **where: Any) -> list[RunNode]:
    """A candidate's runs may rest on stand-ins, so they are taken only where their release is asked for."""
    clauses, limit = [within.where(tx)], wanted * _READ_PER_CASE
    if "release" not in within.filters:
        clauses.append(~exists().where(Release.id == RunNode.release_id, Release.candidate))
    return _tasks_first(tx.latest_runs(*clauses, limit=limit, **where))


def _tasks_first(nodes: Sequence[RunNode]) -> list[RunNode]:
    """One run of each task before a second of any, since trials of one task say less."""
    first = {node.task or node.id: node.id for node in reversed(nodes)}
    return sorted(nodes, key=lambda node: first[node.task or node.id] != node.id)


def build_dataset(tx: Reader, nodes: Sequence[RunNode], title: str, pattern_id: str | None) -> Dataset:
    """A run with no outcome was chosen as a case of something wrong, so it goes with the failed."""
    failed = [make_case(tx, node) for node in nodes if node.outcome != "success"]
    tools = {name for case in failed for name in _tools_at_fault(case)}
    passed = [_passed_case(node.id, load_run(tx, node), tools) for node in nodes if node.outcome == "success"]
    return Dataset(title=title, pattern_id=pattern_id, failed=failed, passed=passed)


def make_case(tx: Reader, node: RunNode) -> Case:
    """Of a failed run. With no critical step, the turn in question is the agent's last."""
    run, diagnosis = load_run(tx, node), current_diagnosis(tx, node)
    verdict = diagnosis.verdict if diagnosis else None
    case = _split(
        node.id, run, acting_step(run, verdict.step if verdict and verdict.step else len(run.steps))
    )
    if verdict:
        _add_verdict(tx, case, run, verdict)
    twin = _twin(tx, node, case, verdict)
    case.twin = [step for step in twin.steps if step.role != "system"] if twin else []
    made = calls_in(case.run.steps)
    if run.expected and run.expected.tool_calls:
        right = [ToolCall(name=call.name, arguments=call.arguments) for call in run.expected.tool_calls]
        case.right_calls = [call for call in right if not any_equal([call], made)]
    else:
        ahead = ([call for call in step.tool_calls if not any_equal([call], made)] for step in case.twin)
        case.right_calls = next(filter(None, ahead), [])
    return case


def _add_verdict(tx: Reader, case: Case, run: Run, verdict: Verdict) -> None:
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
    values = (pair for call in analyse(run).calls_at(did.index) for pair in call.values)
    case.faulty_arguments = sorted({field for field, value in values if value in quoted})
    if (contrast := verdict.contrast) and acting_step(run, contrast.failed.step) == did:
        case.difference, case.faulty_tool = contrast.kind, contrast.tool
        case.faulty_arguments = contrast.arguments or case.faulty_arguments


def _twin(tx: Reader, node: RunNode, case: Case, verdict: Verdict | None) -> Run | None:
    """The latest passed run of the same task or, where tasks have no names, one that was told the same."""
    within = Selection(node.team, {"agent": node.agent})
    if node.task:
        same = latest_runs(tx, within, 1, outcome="success", task=node.task)
        return load_run(tx, same[0]) if same else None
    ids = [other.id for other in latest_runs(tx, within, 5, outcome="success")]
    if verdict and verdict.contrast and verdict.contrast.twin_id:
        ids.insert(0, verdict.contrast.twin_id)
    told = _user_turns(case.whole)
    return next((run for run in load_runs(tx, ids).values() if told and _user_turns(run) == told), None)


def _user_turns(run: Run) -> list[str]:
    return [step.content for step in run.steps if step.role == "user"]


def _passed_case(run_id: str, run: Run, tools: set[str]) -> Case:
    """Split where it uses one of `tools`, or else where it first changes something."""
    analysis = analyse(run)
    turns = [step for step in run.steps[1:] if step.role == "assistant"]
    return _split(
        run_id, run, max(turns, key=lambda s: _interest(analysis.calls_at(s.index), tools), default=None)
    )


def _interest(calls: Sequence[Call], tools: set[str]) -> tuple[bool, bool, bool]:
    worked = [call for call in calls if not call.failed]
    return any(c.name in tools for c in worked), any(c.changes_state for c in worked), bool(worked)


def _split(run_id: str, run: Run, did: Step | None) -> Case:
    turn = did or Step(index=len(run.steps) + 1, role="assistant")
    before = Run(**{name: getattr(run, name) for name in _KEPT}, steps=run.steps[: turn.index - 1])
    after, whole_only = run.steps[turn.index :], did is None or did.index == 1
    return Case(run_id=run_id, run=before, did=turn, after=after, whole_only=whole_only)


def _tools_at_fault(case: Case) -> set[str]:
    return {name for name in (case.faulty_tool, *(call.name for call in case.did.tool_calls)) if name}


def acting_step(run: Run, critical_step: int | None) -> Step | None:
    """The agent's turn at a step: the call behind a result, or the answer to a request."""
    steps = analyse(run).steps
    if not critical_step or critical_step > len(steps):
        return None
    later = steps[critical_step:] if steps[critical_step - 1].role in ("user", "system") else []
    nearest_first = [*later, *steps[critical_step - 1 :: -1]]
    return next((run.steps[step.index - 1] for step in nearest_first if step.role == "assistant"), None)
