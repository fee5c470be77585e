"""What the home page tells the owner to do, the most pressing first."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from failgraph.api.web.rendering import url
from failgraph.api.web.request import PageRequest
from failgraph.graph_schema import counted, one_line
from failgraph.releases.report import GateReport
from failgraph.service.investigate.agents import AgentSummary
from failgraph.service.investigate.patterns import PatternPage

_MOST_STEPS = 4
_WIDE_INTERVAL = 0.1


class NextStep(NamedTuple):
    label: str
    address: str
    why: str


def next_steps(
    request: PageRequest, listed: PatternPage, agents: Sequence[AgentSummary], gates: dict[str, GateReport]
) -> list[NextStep]:
    steps = [_after_gate(gate) for gate in gates.values() if gate.verdict == "fail"]
    if first := next((each for each in listed.patterns if each.state == "active"), None):
        why = f"Its brief has the evidence from {counted(first.runs, 'run')}, and earlier fixes."
        steps.append(NextStep("Fix the largest pattern", url("patterns", first.id, "brief"), why))
    for agent in agents:
        if missing := next(_missing_evidence(request, agent, gates.get(agent.name)), None):
            steps.append(missing)
    if listed.unexplained:
        label = f"Explain {counted(listed.unexplained, 'failure')}"
        why = "Name the cause of one, and memory will know the next like it."
        steps.append(NextStep(label, url("runs", show="unexplained"), why))
    if not request.service.alerts.list(limit=1).destinations:
        steps.append(NextStep("Set up alerts", url("alerts"), "Hear when a failure is new or comes back."))
    return steps[:_MOST_STEPS]


def _after_gate(gate: GateReport) -> NextStep:
    address = url("releases", agent=gate.agent, release=gate.release)
    name = one_line(f"{gate.agent} {gate.release}", 60)
    if gate.verdict == "fail":
        return NextStep(f"See why {name} fails", address, "The gate shows what got worse, and what changed.")
    return NextStep(f"See what {name} lacks", address, "The gate has no verdict yet.")


def _missing_evidence(
    request: PageRequest, agent: AgentSummary, gate: GateReport | None
) -> Iterator[NextStep]:
    name = one_line(agent.name, 40)
    if not (total := request.service.releases.overview(agent.name, environment=request.environment).total):
        return
    rate = total.failure_rate
    if total.confirmed == total.runs:
        yield NextStep(f"Add passed runs of {name}", url("upload"), "Failures alone give no failure rate.")
    if gate and gate.runs_to_review:
        address = url("review", agent=agent.name, release=gate.release_to_review, random="yes")
        label = f"Review {counted(gate.runs_to_review, 'run')} of {name}"
        yield NextStep(label, address, "The gate needs more outcomes for a verdict.")
    is_vague = rate.coverage < 0.5 and rate.interval[1] - rate.interval[0] > _WIDE_INTERVAL
    if rate.coverage < 1 and (rate.estimate is None or is_vague):
        why = "Too few have an outcome to tell the failure rate."
        yield NextStep(f"Review runs of {name}", url("review", agent=agent.name), why)
    if gate and gate.verdict == "insufficient_data":
        yield _after_gate(gate)
    if not agent.releases:
        why = "Send runs with a release, to compare releases and gate them."
        yield NextStep(f"Name the releases of {name}", url("upload"), why)
