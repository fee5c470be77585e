"""Ask whether a run with no outcome failed. It is one short call, and names no cause."""

from typing import Literal

from pydantic import Field

from failgraph.graph_schema import Outcome, Run, one_line
from failgraph.llm.material import DATA_NOTICE, run_section
from failgraph.llm.replies import Reply
from failgraph.llm.session import Question, Session

_MOST_MATERIAL = 24_000
_OUTCOMES: dict[str, Outcome] = {"passed": "success", "failed": "failure", "unsure": "unknown"}

_INSTRUCTIONS = f"""You decide whether a run of an AI agent failed. It failed if the user did not get what \
they asked for and could have had, or if the agent changed or stated something wrongly. An error that the \
agent recovered from is no failure, and neither is refusing what its system prompt forbids. Believe the tool \
results over the agent's own account.
{DATA_NOTICE}

Reply with one JSON object:
- reason: what was asked and what happened, in one or two sentences.
- outcome: passed, failed, or unsure if the run does not show which.
- step: the number of the step that shows it best."""


class ScreeningReply(Reply):
    reason: str = Field(max_length=400)
    outcome: Literal["passed", "failed", "unsure"]
    step: int = 0


def screen_run(session: Session, run: Run) -> tuple[Outcome, int | None, str]:
    """The outcome, the step that shows it, and why. The model sees the steps alone, never a known outcome."""

    def material(room: int) -> str:
        return run_section(run, min(room, _MOST_MATERIAL), {})

    reply = session.ask(Question("screening", _INSTRUCTIONS, material, ScreeningReply), lambda reply: reply)
    return (
        _OUTCOMES[reply.outcome],
        reply.step if 1 <= reply.step <= len(run.steps) else None,
        one_line(reply.reason),
    )
