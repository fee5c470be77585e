"""Order and precondition rules, learned from what an agent's passed runs always do."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Container, Iterator

from failgraph.analysis import Analysis, Call
from failgraph.checks.protocol import Check
from failgraph.graph_schema import Baseline, Category, Evaluation

_LEAST_RUNS_FOR_PRECONDITION = 8
_LEAST_RUNS_FOR_ORDER = 3
_KEPT = 0.95
_MOST_TOOLS = 30
"""Facts about pairs grow with the square of the tools, so only a run's first tools take part."""


def _fact(kind: str, *tools: str) -> str:
    return "\t".join((kind, *tools))


class LearnedCheck(Check):
    """A rule that `first` comes before `then`."""

    source = "learned"
    kind = "order"
    prior = 0.45
    name: str

    def __init__(self, first: str, then: str) -> None:
        self.first, self.then = first, then
        self.id = f"{self.name}:{first}:{then}"

    @abstractmethod
    def breaches(self, baseline: Baseline) -> tuple[int, int]:
        """The passed and the failed runs that broke the rule, those from before it was learned included."""


class PreconditionIsMet(LearnedCheck):
    name = "learned_precondition"
    category = Category.PLAN_ADHERENCE
    mechanism = "Acts without the step that passed runs take first"
    title = "Calls {tool} without calling {subject} first"
    explanation = "Passed runs nearly always make that call first, and these runs act without its result."

    def __init__(self, first: str, then: str) -> None:
        super().__init__(first, then)
        self.guard = f"The agent calls {then}."
        self.assertion = f"A call to {first} has succeeded before."
        self.fix = f"Tell the agent to call {first} before {then}, or have {then} refuse to run without it."

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        tools = {tool.name for tool in analysis.run.tools}
        call = analysis.first_successes.get(self.then)
        if call is None or (tools and self.first not in tools):
            return
        earlier = analysis.first_successes.get(self.first)
        if earlier and earlier.step <= call.step:
            yield self.passed()
        else:
            detail = f"The agent called {self.then} without calling {self.first} first. {self.basis}"
            yield self.violated(call.step, detail, [call.evidence], tool=self.then, subject=self.first)

    def breaches(self, baseline: Baseline) -> tuple[int, int]:
        called = baseline.counts(_fact("called", self.then))
        kept = baseline.counts(_fact("prepared", self.first, self.then))
        return called[0] - kept[0], called[1] - kept[1]


class OrderIsKept(LearnedCheck):
    name = "learned_order"
    category = Category.INTENT_PLAN_MISALIGNMENT
    mechanism = "Makes two changes in the wrong order"
    title = "Calls {tool} before {subject}, the reverse of passed runs"
    explanation = "Passed runs nearly always make the two changes to one thing in the other order."

    def __init__(self, first: str, then: str) -> None:
        super().__init__(first, then)
        self.guard = f"The agent calls {first} and {then} on the same thing."
        self.assertion = f"{first} comes first."
        self.fix = f"Tell the agent to call {first} before {then} when a task needs both."

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        for earlier, later in _ordered_changes(analysis):
            if (earlier.name, later.name) == (self.first, self.then):
                yield self.passed()
            elif (earlier.name, later.name) == (self.then, self.first):
                detail = f"The agent called {self.then} before {self.first}. {self.basis}"
                evidence = [earlier.evidence, later.evidence]
                yield self.violated(earlier.step, detail, evidence, tool=self.then, subject=self.first)

    def breaches(self, baseline: Baseline) -> tuple[int, int]:
        return baseline.counts(_fact("ordered", self.then, self.first))


def _ordered_changes(analysis: Analysis) -> Iterator[tuple[Call, Call]]:
    """Each change that worked, with each different change that was then tried on the same thing."""
    done: dict[str | None, dict[str, Call]] = defaultdict(dict)
    for call in analysis.writes:
        earlier = done[call.target]
        if call.name not in earlier and call.name in analysis.real_tools:
            yield from ((other, call) for other in earlier.values())
            if call.succeeded and len(earlier) < _MOST_TOOLS:
                earlier[call.name] = call


def sequence_facts(analysis: Analysis) -> Iterator[str]:
    """What a run contributes to the rules of its agent."""
    calls = list(analysis.first_successes.values())
    for call in calls:
        yield _fact("called", call.name)
        if call.effect in ("write", "handoff") and not call.runs_anything:
            earlier = (
                other for other in calls[:_MOST_TOOLS] if other is not call and other.step <= call.step
            )
            yield from (_fact("prepared", other.name, call.name) for other in earlier)
    for first, then in _ordered_changes(analysis):
        yield _fact("ordered", first.name, then.name)


def learn_checks(baseline: Baseline, tools: Container[str] | None = None) -> list[LearnedCheck]:
    """The rules that enough passed runs kept, and next to none broke. With `tools`, only those on them."""
    checks = []
    for fact, (kept, _) in baseline.facts.items():
        if kept < _LEAST_RUNS_FOR_ORDER or not fact.startswith(("prepared\t", "ordered\t")):
            continue
        kind, first, then = fact.split("\t", 2)
        if (kind == "prepared" and kept < _LEAST_RUNS_FOR_PRECONDITION) or not (
            tools is None or then in tools
        ):
            continue
        check = PreconditionIsMet(first, then) if kind == "prepared" else OrderIsKept(first, then)
        applied = kept + check.breaches(baseline)[0]
        if kept >= _KEPT * applied:
            check.basis = f"{kept:,} of {applied:,} passed runs call {first} before {then}."
            checks.append(check)
    return sorted(checks, key=lambda check: check.id)


def most_called(baseline: Baseline) -> int:
    """How many passed runs call the tool that most of them call."""
    prefix = _fact("called", "")
    return max((passed for fact, (passed, _) in baseline.facts.items() if fact.startswith(prefix)), default=0)


def learned_check(constraint_id: str, first: str, then: str) -> LearnedCheck:
    """The rule behind a violation in a log, whether or not today's baseline still teaches it."""
    kind = OrderIsKept if constraint_id.startswith(OrderIsKept.name) else PreconditionIsMet
    return kind(first, then)
