"""AgentRx's trajectory IR, and the verdicts that its judge writes beside it."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from failgraph.graph_schema import Category, GivenDiagnosis, Run
from failgraph.traces.conversation import Conversation
from failgraph.traces.messages import add_message
from failgraph.traces.values import Fields, as_list, as_text, dicts, dig, first, name_in, unpacked, word_in

_CATEGORIES = {str(category.number): category for category in Category}
_NO_ERROR = "0"


class Vote(NamedTuple):
    case: str
    step: str | None
    description: str | None


def read_votes(reports: Iterable[Any]) -> dict[str, list[Vote]]:
    """Every judge's vote in the judge's output files, by trajectory id."""
    votes: dict[str, list[Vote]] = {}
    for report in reports:
        for result in dicts(first(report, "detailed_results") or report):
            votes.setdefault(name_in(result, "task_id") or "", []).extend(
                Vote(
                    case,
                    name_in(failure, "step_number"),
                    name_in(failure, "description", "checklist_reasoning"),
                )
                for failure in dicts(result.get("failures"))
                if (case := name_in(failure, "failure_case")) and case in (_NO_ERROR, *_CATEGORIES)
            )
    return votes


def read(record: Any, votes: dict[str, list[Vote]] | None = None) -> list[Run] | None:
    steps = dicts(first(record, "steps"))
    if not steps or "substeps" not in steps[0]:
        return None
    conversation, name = Conversation(), name_in(record, "trajectory_id")
    starts = _add_steps(conversation, steps)
    diagnosis = _verdict((votes or {}).get(name or "", []), starts, conversation.notes)
    # An instruction that no step holds is a simulated user's script.
    instruction = as_text(record.get("instruction")).strip()
    is_unseen = instruction and not any(instruction in step.content for step in conversation.steps)
    evidence = f"The instruction: {instruction}" if is_unseen else None
    return [conversation.run(external_id=name, diagnosis=diagnosis, evidence=evidence)]


def _add_steps(conversation: Conversation, steps: list[Fields]) -> dict[str, int]:
    """Returns our step for each of the IR's. Of its substeps, that is the agent's first, if it has one."""
    starts = {}
    for number, step in enumerate(steps, 1):
        before = len(conversation.steps)
        for substep in dicts(step.get("substeps")):
            add_message(conversation, _message(substep))
        if added := conversation.steps[before:]:
            own = next((ours for ours in added if ours.role == "assistant"), added[0])
            starts[name_in(step, "index") or str(number)] = own.index
    return starts


def _message(substep: Fields) -> Fields:
    """The IR holds an assistant's calls as JSON in its content."""
    role = name_in(substep, "role") or "assistant"
    calls = as_list(unpacked(substep.get("content"))) if word_in(substep, "role") == "assistant" else []
    if calls and all(dig(call, "function", "name") for call in calls):
        return {"role": role, "tool_calls": calls}
    return {"role": role, "content": substep.get("content")}


def _verdict(votes: list[Vote], starts: dict[str, int], notes: list[str]) -> GivenDiagnosis | None:
    """The category that most judges chose, and the step that most of those chose. A tie goes to the first."""
    if not votes:
        return None
    case = Counter(vote.case for vote in votes).most_common(1)[0][0]
    if case == _NO_ERROR:
        notes.append("AgentRx's judges found no error.")
        return None
    majority = [vote for vote in votes if vote.case == case]
    step = Counter(vote.step for vote in majority).most_common(1)[0][0]
    if step not in starts:
        notes.append("AgentRx's judges named no step of this run.")
    category = _CATEGORIES[case]
    description = next(
        (vote.description for vote in majority if vote.step == step and vote.description), None
    )
    return GivenDiagnosis(
        root_cause=description or category.meaning, step=starts.get(step or ""), category=category
    )
