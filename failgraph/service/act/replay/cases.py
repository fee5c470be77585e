"""Runs that stop where the agent is about to act, each with what it then did."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError

from failgraph.analysis import Call, analyse
from failgraph.graph_schema import (
    Category,
    Constraint,
    Difference,
    InvalidInput,
    Record,
    Run,
    Step,
    ToolCall,
    Verdict,
    counted,
)
from failgraph.memory.patterns import causes_of
from failgraph.memory.transcripts import load_run
from failgraph.storage import Reader
from failgraph.storage.models import DiagnosisNode, Pattern, RunNode, Validation
from failgraph.traces import decode_text

MAX_CASES = 100
_READ_PER_CASE = 3


class ReplayCase(Record):
    run_id: str
    run: Run
    """The steps before the one in question, with the model and tools that the run had."""
    did: Step
    """What the agent did next."""
    category: Category | None = None
    rules: list[Constraint] = Field(default_factory=list)
    """Those that the diagnosis cites."""
    difference: Difference | None = None
    """How `did` differs from passed runs, or from the answer key."""
    faulty_tool: str | None = None
    faulty_arguments: list[str] = Field(default_factory=list)
    right_calls: list[ToolCall] = Field(default_factory=list)
    """What a passed run or the answer key has in its place."""


class ReplayCases(Record):
    pattern_id: str
    title: str
    failed: list[ReplayCase]
    passed: list[ReplayCase]
    """Passed runs of the same agents, which a fix should leave as they are."""
    notes: list[str] = Field(default_factory=list)

    def save(self, path: str | PathLike[str]) -> None:
        try:
            Path(path).write_text(self.model_dump_json(indent=1, exclude_defaults=True), encoding="utf-8")
        except OSError as error:
            raise InvalidInput(f"cannot write {path}: {error.strerror}") from None

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        try:
            return cls.model_validate_json(decode_text(Path(path).read_bytes()))
        except OSError as error:
            raise InvalidInput(f"{path}: {error.strerror}") from None
        except ValidationError:
            raise InvalidInput(f"{path}: not what `failgraph patterns cases` writes") from None


def collect_cases(tx: Reader, pattern: Pattern, failed: int, passed: int) -> ReplayCases:
    """The pattern's latest runs, of as many tasks as there are, and passed runs that meet the same choice."""
    if not (1 <= failed <= MAX_CASES and 1 <= passed <= MAX_CASES):
        raise InvalidInput(f"ask for 1 to {MAX_CASES} failed runs, and as many passed ones")
    cause_ids = [cause.id for cause in causes_of(tx, pattern)]
    latest = tx.find(
        RunNode,
        root_cause_id=cause_ids,
        order_by="received_at",
        descending=True,
        limit=failed * _READ_PER_CASE,
    )
    cases, left_out = [], 0
    for node in _tasks_first(latest):
        diagnosis = tx.get(DiagnosisNode, node.diagnosis_id or "")
        if case := diagnosis and failed_case(tx, node, diagnosis.verdict):
            cases.append(case)
        else:
            left_out += 1
        if len(cases) == failed:
            break
    notes = [f"Left out {counted(left_out, 'run')} whose critical step is unknown, or is not the agent's."]
    tools = {call.name for case in cases for call in case.did.tool_calls}
    tools |= {case.faulty_tool for case in cases if case.faulty_tool}
    return ReplayCases(
        pattern_id=pattern.id,
        title=pattern.title,
        failed=cases,
        passed=passed_cases(tx, pattern.team, [case.run.agent for case in cases], tools, passed),
        notes=notes if left_out else [],
    )


def acting_step(run: Run, critical_step: int | None) -> Step | None:
    """The agent's turn at a step: the call behind a result, or the answer to a request."""
    steps = analyse(run).steps
    if not critical_step or critical_step > len(steps):
        return None
    asked = steps[critical_step - 1].role in ("user", "system")
    nearest_first = steps[critical_step:] if asked else steps[critical_step - 1 :: -1]
    return next((run.steps[step.index - 1] for step in nearest_first if step.role == "assistant"), None)


def stored_run(tx: Reader, run_id: str | None) -> Run | None:
    node = tx.get(RunNode, run_id) if run_id else None
    return load_run(tx, node) if node else None


def _tasks_first(nodes: Sequence[RunNode]) -> list[RunNode]:
    """One run of each task before a second of any, since trials of one task say less."""
    first = {node.task or node.id: node.id for node in reversed(nodes)}
    return sorted(nodes, key=lambda node: first[node.task or node.id] != node.id)


def failed_case(tx: Reader, node: RunNode, verdict: Verdict) -> ReplayCase | None:
    run = load_run(tx, node)
    did = acting_step(run, verdict.step)
    # Making the call again that met an outage or a wall is no mistake.
    outside = verdict.category in (Category.SYSTEM_FAILURE, Category.GUARDRAIL_TRIGGERED)
    if did is None or did.index == 1 or (outside and (did.index != verdict.step or did.is_error)):
        return None
    case = _case(node.id, run, did)
    if validation := tx.get(Validation, node.id):
        known = validation.log.constraints
        case.rules = [known[name] for name in verdict.constraint_ids if name in known]
    case.category, case.faulty_tool = (
        verdict.category,
        verdict.fingerprint.tool if verdict.fingerprint else None,
    )
    quoted = {each.quote for each in verdict.evidence if each.step == did.index}
    values = (pair for call in analyse(run).calls_at(did.index) for pair in call.values)
    case.faulty_arguments = sorted({field for field, value in values if value in quoted})
    if (contrast := verdict.contrast) and acting_step(run, contrast.failed.step) == did:
        case.difference, case.faulty_tool = contrast.kind, contrast.tool
        case.faulty_arguments = contrast.arguments or case.faulty_arguments
        if twin := stored_run(tx, contrast.twin_id):
            turn = acting_step(twin, contrast.passed.step)
            case.right_calls = turn.tool_calls if turn else []
    if run.expected and run.expected.tool_calls:
        case.right_calls = [ToolCall(name=c.name, arguments=c.arguments) for c in run.expected.tool_calls]
    return case


def passed_cases(
    tx: Reader, team: str, agents: Sequence[str], tools: set[str], wanted: int
) -> list[ReplayCase]:
    """Those that use one of `tools` come first, because a fix is likeliest to disturb them."""
    cases = []
    for node in _tasks_first(latest_passed(tx, team, agents, wanted * _READ_PER_CASE)):
        run = load_run(tx, node)
        analysis = analyse(run)
        turns = {
            s.index: _interest(analysis.calls_at(s.index), tools)
            for s in run.steps[1:]
            if s.role == "assistant"
        }
        if turns and not run.incomplete:
            index = max(turns, key=turns.__getitem__)
            cases.append((turns[index][0], _case(node.id, run, run.steps[index - 1])))
    return [case for _, case in sorted(cases, key=lambda pair: not pair[0])[:wanted]]


def latest_passed(tx: Reader, team: str, agents: Sequence[str], limit: int) -> list[RunNode]:
    return tx.find(
        RunNode,
        team=team,
        agent=agents,
        outcome="success",
        order_by="received_at",
        descending=True,
        limit=limit,
    )


def _interest(calls: Sequence[Call], tools: set[str]) -> tuple[bool, bool, bool]:
    worked = [call for call in calls if not call.failed]
    return any(c.name in tools for c in worked), any(c.changes_state for c in worked), bool(worked)


def _case(run_id: str, run: Run, did: Step) -> ReplayCase:
    before = Run(
        external_id=run.external_id,
        agent=run.agent,
        release=run.release,
        model=run.model,
        task=run.task,
        tools=run.tools,
        steps=run.steps[: did.index - 1],
    )
    return ReplayCase(run_id=run_id, run=before, did=did)
