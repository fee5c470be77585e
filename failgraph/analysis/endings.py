"""What ended a run, which is often not what made it fail."""

from collections.abc import Sequence
from dataclasses import dataclass

from failgraph.analysis.calls import Call
from failgraph.analysis.delegation import Delegation, addressee, speaker
from failgraph.analysis.errors import Fault, FaultKind
from failgraph.analysis.wording import affirms, declines, says
from failgraph.graph_schema import Ending, Step
from failgraph.text import lowered

_FAULTS: dict[FaultKind, str] = {
    "content_filter": "A content filter stopped the run.",
    "bot_wall": "The run ended at a bot check.",
    "credentials": "The run ended on rejected credentials.",
    "rate_limit": "The run ended on a rate limit.",
    "timeout": "The run ended on a timeout.",
    "outage": "The run ended on a service that was down.",
    "limit": "The run used up its turns, time or context.",
    "crash": "The run ended in an exception.",
}
OUT_OF_TOKENS = frozenset({"length", "max_tokens", "max_output_tokens"})


@dataclass(frozen=True)
class LooseEnd:
    """Something that the last step leaves waiting."""

    step: Step
    when: str
    """Completes "The run stops ..."."""
    certain: bool = False
    """Whether the run itself broke off. Otherwise its trace may just have been saved early."""
    by_user: bool = False
    """Whether the user agreed and left in one message, so that the agent never had its turn."""


def ending_of(
    last: Step, calls: Sequence[Call], fault: Fault | None, loose: LooseEnd | None, *, incomplete: bool
) -> Ending:
    """`fault` is the last step's."""
    if fault:
        description = _FAULTS[fault.kind]
        if fault.kind in ("content_filter", "bot_wall"):
            return Ending(kind="guardrail", step=last.index, description=description)
        return Ending(
            kind="limit" if fault.kind == "limit" else "error", step=last.index, description=description
        )
    if last.is_error:
        source = next((call.name for call in calls if call.result is last), last.tool_name or speaker(last))
        description = f"The run ended on an error from {source or 'a tool'}."
        return Ending(kind="error", step=last.index, description=description)
    if loose:
        return Ending(kind="cut_short", step=last.index, description=f"The run stops {loose.when}.")
    if calls and (call := calls[-1]).effect == "handoff" and last.index - call.step <= 3:
        return Ending(
            kind="handed_off", step=call.step, description=f"The agent handed off with {call.name}."
        )
    description = "The run came to a normal end."
    if incomplete:
        description = "The trace is incomplete, and shows no fault at its end."
    return Ending(kind="completed", step=last.index, description=description)


def loose_end(
    steps: Sequence[Step], calls: Sequence[Call], delegations: Sequence[Delegation], *, incomplete: bool
) -> LooseEnd | None:
    """What shows that a run whose last step has no error stopped in the middle of its work."""
    last = steps[-1]
    if (last.finish_reason or "").lower() in OUT_OF_TOKENS:
        return LooseEnd(last, "in the middle of a reply, at the token limit", certain=True)
    if incomplete:
        return None
    if waiting := [call for call in calls if call.step == last.index or call.result is last]:
        if any(call.effect == "handoff" or call.closes for call in waiting):
            return None
        return LooseEnd(
            last, "before the agent reads a result" if last.role == "tool" else "before a call returns"
        )
    if last.role == "user":
        return _unanswered(steps, calls)
    if last.role == "assistant" and not last.content.strip():
        return LooseEnd(last, "on an empty reply")
    if delegations and addressee((sent := delegations[-1]).request):
        if sent.request is last:
            return LooseEnd(last, "before a delegate answers")
        # A delegate that is asked once has taken the task over. One of many requests awaits a verdict.
        if sent.reply is last and len(delegations) > 1:
            return LooseEnd(last, "before the agent reads a delegate's report")
    return None


def _unanswered(steps: Sequence[Step], calls: Sequence[Call]) -> LooseEnd | None:
    """Users often have the last word. It is a loose end only when it asks for work."""
    proposal = next((step for step in reversed(steps) if step.role == "assistant" and step.content), None)
    if proposal is None:
        return None if calls else LooseEnd(steps[-1], "before the agent answers")
    answer = lowered(steps[-1].content)
    if affirms("tells_to_act", answer) and says("asks_to_confirm", proposal.content) and not declines(answer):
        return LooseEnd(steps[-1], "right after the user says to go ahead", by_user=True)
    return None
