"""Who asked whom for what, in a run with several agents."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from failgraph.graph_schema import Step
from failgraph.text import language

_ADDRESSEE = re.compile(r"(?:->|→) ?([^()]{1,80})\)?$")
_ANNOTATION = re.compile(r"\(|->|→")


@dataclass(frozen=True)
class Delegation:
    request: Step
    recipient: str
    reply: Step | None = None
    """The first thing that anyone but the sender then said."""


def speaker(step: Step) -> str | None:
    """The agent's own name: `Planner` for `Planner (-> Coder)`."""
    return (_ANNOTATION.split(step.agent, 1)[0].strip() or step.agent) if step.agent else None


def addressee(step: Step) -> str | None:
    found = _ADDRESSEE.search(step.agent or "")
    name = found[1].strip() if found else None
    return name if name and name.lower() not in language.words("not_an_agent") else None


def find_delegations(steps: Sequence[Step]) -> list[Delegation]:
    """Messages addressed to another agent. Where none is, the leading agent addresses whoever speaks next."""
    spoken = [step for step in steps if step.role == "assistant" and step.agent]
    if not any(addressee(step) for step in spoken):
        return [
            Delegation(request, name, reply)
            for request, reply in pairwise(spoken)
            if speaker(request) == speaker(spoken[0]) != (name := speaker(reply) or "")
            and request.content
            and reply.index == request.index + 1
        ]
    delegations: list[Delegation] = []
    for step in spoken:
        latest = delegations[-1] if delegations else None
        if latest and latest.reply is None and speaker(step) != speaker(latest.request):
            delegations[-1] = replace(latest, reply=step)
        if recipient := addressee(step):
            delegations.append(Delegation(step, recipient))
    return delegations
