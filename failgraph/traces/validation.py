"""What holds for every run that leaves this package, whichever reader made it, and why one did not."""

import hashlib
import json
from collections import Counter
from collections.abc import Hashable

from pydantic import ValidationError
from pydantic_core import to_json

from failgraph.graph_schema import MAX_NAME_LENGTH, InvalidInput, Rejection, Run, TooLarge, counted, printable
from failgraph.traces.limits import MAX_EVIDENCE_LENGTH, MAX_STEPS, MAX_TAGS, MAX_TOOLS, check_steps

_SORTED = json.JSONEncoder(sort_keys=True)


def checked(run: Run) -> Run:
    """Raises `InvalidInput` for a run that cannot be stored. A diagnosis implies that the run failed."""
    if not run.steps:
        raise InvalidInput("the run has no messages")
    check_steps(len(run.steps))
    if len(run.tools) > MAX_TOOLS:
        raise TooLarge(f"a run may have {MAX_TOOLS:,} tools")
    if any(step.index != number for number, step in enumerate(run.steps, 1)):
        raise InvalidInput("the steps must be numbered from 1, in order")
    if run.expected and len(run.expected.tool_calls or []) > MAX_STEPS:
        raise TooLarge(f"a run may have {MAX_STEPS:,} expected calls")
    _check_names(run)
    _fit_facts(run)
    if run.diagnosis and (run.diagnosis.step or 0) > len(run.steps):
        raise InvalidInput(
            f"the diagnosis names step {run.diagnosis.step}, but the run ends at step {len(run.steps)}"
        )
    if run.diagnosis and run.outcome == "success":
        run.notes = [*run.notes, "Its diagnosis is not used, since its outcome is success."]
    if run.diagnosis and run.outcome == "unknown":
        run.outcome = "failure"
    return run


def rejection(place: object, error: str | InvalidInput | ValidationError | OSError) -> Rejection:
    if isinstance(error, ValidationError):
        # It names a field, but nothing under it, since deeper keys are trace text.
        problem = error.errors(include_input=False)[0]
        detail = f"{'.'.join(map(str, problem['loc'][:3]))}: {problem['msg'].lower()}"
    elif isinstance(error, OSError):
        detail = f"cannot be read: {error.strerror or error}"
    else:
        detail = str(error)
    reason = "too_large" if isinstance(error, TooLarge) else "invalid"
    return Rejection.model_validate({"place": printable(str(place)), "detail": detail, "reason": reason})


def short_name(name: str | None) -> str | None:
    """A text that is too long for a name, such as a whole task, is known by its digest."""
    if name is None or len(name) <= MAX_NAME_LENGTH:
        return name
    return "text-" + hashlib.sha256(" ".join(name.split()).encode()).hexdigest()[:16]


def _fit_facts(run: Run) -> None:
    """What only describes a run is cut to size, since it is not worth the loss of the run."""
    for field in ("task", "session", "user", "environment"):
        setattr(run, field, short_name(getattr(run, field)))
    tags = [tag for tag in run.tags.items() if max(map(len, tag)) <= MAX_NAME_LENGTH][:MAX_TAGS]
    if lost := len(run.tags) - len(tags):
        note = f"Dropped {counted(lost, 'tag')}: a run may have {MAX_TAGS}, of {MAX_NAME_LENGTH} characters."
        run.tags, run.notes = dict(tags), [*run.notes, note]
    if run.evidence and len(run.evidence) > MAX_EVIDENCE_LENGTH:
        # Test output ends with its verdict. Cutting between words keeps a secret whole for redaction.
        start = run.evidence[: MAX_EVIDENCE_LENGTH // 4].rpartition(" ")[0]
        end = run.evidence[-MAX_EVIDENCE_LENGTH * 3 // 4 + 10 :].partition(" ")[2]
        run.evidence = f"{start}\n[...]\n{end}"
        note = f"Dropped the middle of the evidence: {MAX_EVIDENCE_LENGTH:,} characters are kept."
        run.notes = [*run.notes, note]


def _check_names(run: Run) -> None:
    if not run.agent.strip():
        raise InvalidInput("the agent's name is empty")
    names = [
        ("id", run.external_id),
        ("content id", run.content_id),
        ("agent", run.agent),
        ("release", run.release),
        ("model", run.model),
        ("domain", run.domain),
        ("config", run.config),
        ("diagnosis's key", run.diagnosis.key if run.diagnosis else None),
        *(("tool name", call.name) for call in (run.expected and run.expected.tool_calls) or []),
        *(("tool name", tool.name) for tool in run.tools),
        *(("tool name", step.tool_name) for step in run.steps if step.tool_name),
        *(("tool name", call.name) for step in run.steps for call in step.tool_calls),
    ]
    for what, name in names:
        if name and len(name) > MAX_NAME_LENGTH:
            raise InvalidInput(f"the {what} is longer than the limit of {MAX_NAME_LENGTH} characters")


def identify(run: Run, seen: Counter[Hashable], source: Hashable = None) -> None:
    """Give a run its content id. Equal runs in one source are repeats, and each counts."""
    if not run.content_id:
        digest = messages_digest(run)
        same = source, digest, run.started_at, run.session, run.user
        seen[same] += 1
        run.content_id = f"{digest}-{seen[same]}"


def messages_digest(run: Run) -> str:
    """Of what was said and called. Times and call ids are left out, as is the order of arguments."""
    digest = hashlib.sha256()
    for step in run.steps:
        calls = [(call.name, call.arguments, call.malformed_arguments) for call in step.tool_calls]
        digest.update(to_json([step.role, step.agent, step.content]))
        if calls:
            digest.update(_SORTED.encode(calls).encode())
    return digest.hexdigest()[:32]
