"""What holds for every run that leaves this package, whichever reader made it."""

import hashlib
import json

from pydantic_core import to_json

from failgraph.graph_schema import InvalidInput, Run, TooLarge
from failgraph.traces.conversation import too_many_steps
from failgraph.traces.limits import MAX_NAME_LENGTH, MAX_STEPS, MAX_TOOLS


def checked(run: Run) -> Run:
    """Raises `InvalidInput` for a run that cannot be stored. A diagnosis implies that the run failed."""
    if not run.steps:
        raise InvalidInput("the run has no messages")
    if len(run.steps) > MAX_STEPS:
        raise too_many_steps()
    if len(run.tools) > MAX_TOOLS:
        raise TooLarge(f"a run may have {MAX_TOOLS:,} tools")
    if any(step.index != number for number, step in enumerate(run.steps, 1)):
        raise InvalidInput("the steps must be numbered from 1, in order")
    _check_names(run)
    if run.diagnosis and (run.diagnosis.step or 0) > len(run.steps):
        raise InvalidInput(
            f"the diagnosis names step {run.diagnosis.step}, but the run ends at step {len(run.steps)}"
        )
    if run.diagnosis and run.outcome == "success":
        run.notes = [*run.notes, "Its diagnosis is not used, since its outcome is success."]
    if run.diagnosis and run.outcome == "unknown":
        run.outcome = "failure"
    return run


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
        *(("tool name", tool.name) for tool in run.tools),
        *(("tool name", step.tool_name) for step in run.steps),
        *(("tool name", call.name) for step in run.steps for call in step.tool_calls),
    ]
    for what, name in names:
        if name and len(name) > MAX_NAME_LENGTH:
            raise InvalidInput(f"the {what} is longer than the limit of {MAX_NAME_LENGTH} characters")


def messages_digest(run: Run) -> str:
    """Of what was said and called. Times and call ids are left out, as is the order of arguments."""
    digest = hashlib.sha256()
    for step in run.steps:
        calls = [(call.name, call.arguments, call.malformed_arguments) for call in step.tool_calls]
        digest.update(to_json([step.role, step.agent, step.content]))
        digest.update(json.dumps(calls, sort_keys=True).encode() if calls else b"")
    return digest.hexdigest()[:32]
