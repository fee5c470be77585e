"""What a replay found, and whether that is enough to ship on."""

from collections.abc import Iterator, Sequence
from typing import Literal, Self

from pydantic import Field

from failgraph.fixes.cases import Case
from failgraph.fixes.judging import Judgement, shown
from failgraph.graph_schema import InvalidInput, Record, Step, counted, one_line, printable
from failgraph.releases.gate import GateVerdict
from failgraph.releases.rendering import JunitCase, junit
from failgraph.statistics import Share, clustered, interval, stratified_fisher, total

_FEW_CASES = 3
_CONFIGS = ("old config", "candidate")
_LUCK = 0.05
_MOST_ERRORS = 0.2


class Rate(Record):
    count: int
    trials: int
    rate: float
    low: float
    high: float
    """The 95% interval. Trials of one case count as one as far as they agree."""

    @classmethod
    def of(cls, cases: Sequence[Share]) -> Self:
        whole = total(cases)
        low, high = interval(clustered(cases), 0.95)
        return cls(count=int(whole.cases), trials=int(whole.runs), rate=whole.rate, low=low, high=high)

    def __str__(self) -> str:
        if not self.trials:
            return "no answers"
        return f"{self.rate:.0%} ({self.count} of {self.trials}; {self.low:.0%} to {self.high:.0%})"


class Answers(Record):
    """One config's trials of one case."""

    bad: int = 0
    """The failure again, or new harm."""
    harmful: int = 0
    """Those of `bad` that are new harm."""
    good: int = 0
    unclear: int = 0
    errors: int = 0
    steps: dict[str, int] = Field(default_factory=dict)
    """Each different next step, and how often it came."""
    reason: str | None = None
    """Why one of them was not right."""

    def add(self, judgement: Judgement, step: Step) -> None:
        self.good += judgement.mark == "right"
        self.bad += judgement.mark in ("repeat", "harm")
        self.harmful += judgement.mark == "harm"
        self.unclear += judgement.mark == "unclear"
        self.reason = self.reason if judgement.mark == "right" else one_line(judgement.reason, 400)
        self.steps[shown(step)] = self.steps.get(shown(step), 0) + 1

    @property
    def surely(self) -> Share:
        return Share(self.bad, self.bad + self.good + self.unclear)

    @property
    def at_worst(self) -> Share:
        return Share(self.bad + self.unclear, self.surely.runs)


class CaseResult(Record):
    run_id: str
    name: str
    step: int
    recorded: str
    old: Answers = Field(default_factory=Answers)
    candidate: Answers = Field(default_factory=Answers)

    @classmethod
    def of(cls, case: Case, **answers: Answers) -> Self:
        return cls(
            run_id=case.run_id, name=case.name, step=case.did.index, recorded=shown(case.did), **answers
        )


class Rates(Record):
    """How often the next step is wrong."""

    old: Rate
    candidate: Rate
    runs: int
    unclear: tuple[int, int]
    """The old config's answers and the candidate's."""

    def lines(self, label: str) -> Iterator[str]:
        if self.runs:
            yield f"{label}, in {counted(self.runs, 'run')}:"
            for name, rate, unclear in zip(_CONFIGS, (self.old, self.candidate), self.unclear, strict=True):
                yield f"  {name:10}  {rate}" + f", and {unclear} unclear" * bool(unclear)


class Comparison(Rates):
    cases: list[CaseResult]

    @classmethod
    def of(cls, cases: list[CaseResult]) -> Self:
        return cls(
            cases=cases,
            old=Rate.of([case.old.surely for case in cases]),
            candidate=Rate.of([case.candidate.surely for case in cases]),
            runs=len(cases),
            unclear=(sum(case.old.unclear for case in cases), sum(case.candidate.unclear for case in cases)),
        )

    @property
    def rates(self) -> Rates:
        """Without any run's text."""
        return Rates(old=self.old, candidate=self.candidate, runs=self.runs, unclear=self.unclear)

    def unproved(self, side: Literal["old", "candidate"]) -> float:
        """The share of a config's answers that are wrong or unclear."""
        return Rate.of([getattr(case, side).at_worst for case in self.cases]).rate


class Cost(Record):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    estimated: bool = False
    """Some replies did not state their tokens."""
    amount: float | None = None
    """At the prices given."""

    def priced(self, prices: tuple[float, float] | None) -> Self:
        amount = prices and (self.input_tokens * prices[0] + self.output_tokens * prices[1]) / 1e6
        return self.model_copy(update={"amount": amount})

    def __str__(self) -> str:
        tokens = f"{self.input_tokens:,} tokens in and {self.output_tokens:,} out"
        amount = "" if self.amount is None else f", costing {self.amount:.4f}"
        return f"{counted(self.calls, 'call')}, {'about ' * self.estimated}{tokens}{amount}"


class Limits(Record):
    max_rate: float = 0.2
    tolerance: float = 0.1

    @classmethod
    def checked(cls, max_rate: float, tolerance: float) -> Self:
        if not (0 <= max_rate < 1 and 0 <= tolerance <= 1):
            raise InvalidInput("max_rate and tolerance are shares, such as 0.2")
        return cls(max_rate=max_rate, tolerance=tolerance)


class ReplayReport(Record):
    pattern_id: str | None
    title: str
    verdict: GateVerdict
    summary: str
    failed: Comparison
    passed: Comparison
    limits: Limits
    cost: Cost
    notes: list[str]

    def lines(self) -> Iterator[str]:
        yield self.summary
        yield from self.failed.lines("Failed runs go wrong again")
        yield from self.passed.lines("Passed runs go wrong")
        yield from [f"Cost: {self.cost}."] * bool(self.cost.calls)
        yield from self.notes

    def assert_passed(self) -> None:
        """For a test. A replay that cannot tell fails it too."""
        __tracebackhide__ = True
        if self.verdict != "pass":
            raise AssertionError(printable("\n".join([f"{self.verdict}: {self.title}", *self.lines()])))

    def junit(self) -> str:
        """The verdict is one test. Each run is another, which fails only when the verdict does."""
        subject = one_line(self.pattern_id or self.title)
        cases = [JunitCase(one_line(self.title), "\n".join(self.lines()), self.verdict, self.summary)]
        for kind, part in (("failed", self.failed), ("passed", self.passed)):
            for case in part.cases:
                new, old = case.candidate.surely, case.old.surely
                counts = f"{new.cases} of {new.runs} wrong, against {old.cases} of {old.runs}"
                steps = [f"{times} x {step}" for step, times in case.candidate.steps.items()]
                text = "\n".join([counts, f"recorded: {case.recorded}", *steps])
                fails = self.verdict == "fail" and new.cases > (old.cases if kind == "passed" else 0)
                verdict: GateVerdict = (
                    "fail" if fails else "pass" if case.candidate.good else "insufficient_data"
                )
                cases.append(JunitCase(f"{kind} run {case.name} ({case.run_id})", text, verdict, counts))
        return junit(f"failgraph replay {subject}", f"failgraph.replay.{subject}", cases)


def decide(failed: Comparison, passed: Comparison, limits: Limits) -> tuple[GateVerdict, str]:
    """An unclear answer counts against a pass, and never towards a failure."""
    if not failed.cases:
        return "insufficient_data", "Cannot tell: there is no failed run to replay."
    if failed.candidate.low > limits.max_rate:
        harms = 2 * sum(case.candidate.harmful for case in failed.cases) > failed.candidate.count
        what = "Something else goes wrong" if harms else "The failure repeats"
        return "fail", f"{what} in {failed.candidate.rate:.0%} of the candidate's answers."
    rise = round(passed.candidate.rate - passed.old.rate, 9)
    chance = stratified_fisher((case.old.surely, case.candidate.surely) for case in passed.cases)
    if rise > limits.tolerance and chance <= _LUCK:
        rates = f"{passed.candidate.rate:.0%} of its answers, against {passed.old.rate:.0%}"
        return "fail", f"The candidate goes wrong on passed runs in {rates}."
    if doubt := next(_doubts(failed, passed, limits), None):
        return "insufficient_data", f"Cannot tell: {doubt}."
    rates = f"{failed.old.rate:.0%} to {failed.candidate.rate:.0%}"
    few = f" That rests on only {counted(failed.runs, 'failed run')}." * (failed.runs < _FEW_CASES)
    return "pass", f"The failure falls from {rates}, and passed runs keep their course.{few}"


def _doubts(failed: Comparison, passed: Comparison, limits: Limits) -> Iterator[str]:
    for part in (failed, passed):
        for answers in ([case.old for case in part.cases], [case.candidate for case in part.cases]):
            if _share_of_errors(answers) > _MOST_ERRORS:
                yield "too many calls to the model gave no answer"
    if not passed.cases:
        yield "it takes a passed run to see whether the fix does harm"
    if not failed.unproved("old"):
        yield "the old config does not repeat the failure either, so there is nothing to cure"
    if not failed.old.count or failed.candidate.rate <= limits.max_rate < failed.unproved("candidate"):
        yield "too many answers are neither the failure nor clearly right"
    if failed.candidate.rate > limits.max_rate:
        yield f"over {limits.max_rate:.0%} still go wrong, which may be chance; use more runs or trials"
    if failed.candidate.rate >= failed.old.rate:
        yield "the candidate goes wrong no less often than the old config"
    if stratified_fisher((case.candidate.at_worst, case.old.surely) for case in failed.cases) > _LUCK:
        yield "the fall from the old config may be chance; use more runs or trials"
    rises = passed.candidate.rate - passed.old.rate, passed.unproved("candidate") - passed.unproved("old")
    if round(max(rises), 9) > limits.tolerance:
        yield "passed runs are less often right, which may be chance; use more runs or trials"
    if not any(case.candidate.good for case in passed.cases):
        yield "none of the candidate's answers to passed runs is clearly right"


def _share_of_errors(answers: Sequence[Answers]) -> float:
    errors = sum(each.errors for each in answers)
    return errors / max(1, errors + sum(each.surely.runs for each in answers))
