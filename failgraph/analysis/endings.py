"""What ended a run, which is often not what made it fail."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from failgraph.analysis.delegation import addressee
from failgraph.analysis.errors import FaultKind
from failgraph.analysis.wording import affirms, declines
from failgraph.graph_schema import Ending, Step
from failgraph.text import language, lowered

if TYPE_CHECKING:
    from failgraph.analysis.run import Analysis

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


def ending_of(analysis: "Analysis") -> Ending:
    if not analysis.steps:
        return Ending(kind="cut_short", description="The run has no steps.")
    last = analysis.steps[-1]
    if fault := analysis.faults.get(last.index):
        description = _FAULTS[fault.kind]
        if fault.kind in ("content_filter", "bot_wall"):
            return Ending(kind="guardrail", step=last.index, description=description)
        return Ending(
            kind="limit" if fault.kind == "limit" else "error", step=last.index, description=description
        )
    if last.is_error:
        description = f"The run ended on an error from {analysis.source_of(last) or 'a tool'}."
        return Ending(kind="error", step=last.index, description=description)
    if loose := analysis.loose_end:
        return Ending(kind="cut_short", step=loose.step.index, description=f"The run stops {loose.when}.")
    if analysis.calls and (call := analysis.calls[-1]).effect == "handoff" and last.index - call.step <= 3:
        return Ending(
            kind="handed_off", step=call.step, description=f"The agent handed off with {call.name}."
        )
    description = "The run came to a normal end."
    if analysis.incomplete:
        description = "The trace is incomplete, and shows no fault at its end."
    return Ending(kind="completed", step=last.index, description=description)


def loose_end(analysis: "Analysis") -> LooseEnd | None:
    """What shows that a run stopped in the middle of its work, with no error to say why."""
    last = analysis.steps[-1]
    if last.index in analysis.faults or last.is_error:
        return None
    if (last.finish_reason or "").lower() in OUT_OF_TOKENS:
        return LooseEnd(last, "in the middle of a reply, at the token limit", certain=True)
    if analysis.incomplete:
        return None
    if calls := analysis.calls_at(last.index):
        if any(call.effect == "handoff" or call.closes for call in calls):
            return None
        return LooseEnd(
            last, "before the agent reads a result" if last.role == "tool" else "before a call returns"
        )
    if last.role == "user":
        return _unanswered(analysis, last)
    if last.role == "assistant" and not last.content.strip():
        return LooseEnd(last, "on an empty reply")
    if analysis.delegations and addressee((sent := analysis.delegations[-1]).request):
        if sent.request is last:
            return LooseEnd(last, "before a delegate answers")
        # A delegate that is asked once has taken the task over. One of many requests awaits a verdict.
        if sent.reply is last and len(analysis.delegations) > 1:
            return LooseEnd(last, "before the agent reads a delegate's report")
    return None


def _unanswered(analysis: "Analysis", turn: Step) -> LooseEnd | None:
    """Users often have the last word. It is a loose end only when it asks for work."""
    proposal = analysis.statement_before(turn.index)
    if proposal is None:
        return None if analysis.calls else LooseEnd(turn, "before the agent answers")
    answer = lowered(turn.content)
    if (
        affirms("tells_to_act", answer)
        and language.find("asks_to_confirm", proposal[1])
        and not declines(answer)
    ):
        return LooseEnd(turn, "right after the user says to go ahead")
    return None
