"""What a replay found, and whether that is enough to ship on."""

from collections.abc import Iterator, Sequence
from typing import Literal
from xml.etree.ElementTree import Element, SubElement

from pydantic import Field

from failgraph.graph_schema import Record, counted, one_line, printable
from failgraph.releases.rendering import junit_document
from failgraph.service.act.replay.shares import Share, Trials, chance_of_so_few

ReplayVerdict = Literal["pass", "fail", "insufficient_data"]

FEWEST_CASES = 3
_LUCK = 0.05
_MOST_ERRORS = 0.2


class Answers(Record):
    """One config's trials of one case."""

    bad: int = 0
    """The failure again or, for a passed run, another step than the recorded one."""
    good: int = 0
    unclear: int = 0
    errors: int = 0
    steps: dict[str, int] = Field(default_factory=dict)
    """Each different next step, and how often it came."""

    @property
    def surely(self) -> Trials:
        return Trials(self.bad, self.bad + self.good + self.unclear)

    @property
    def at_worst(self) -> Trials:
        return Trials(self.bad + self.unclear, self.bad + self.good + self.unclear)


class CaseResult(Record):
    run_id: str
    name: str
    step: int
    recorded: str
    old: Answers = Field(default_factory=Answers)
    candidate: Answers = Field(default_factory=Answers)


class Comparison(Record):
    cases: list[CaseResult]
    old: Share
    candidate: Share

    @classmethod
    def of(cls, cases: list[CaseResult]) -> "Comparison":
        old, candidate = [case.old.surely for case in cases], [case.candidate.surely for case in cases]
        return cls(cases=cases, old=Share.of(old), candidate=Share.of(candidate))

    @property
    def answered(self) -> list[CaseResult]:
        return [case for case in self.cases if case.old.surely.total and case.candidate.surely.total]


class Cost(Record):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    estimated: bool = False
    """Some replies did not state their tokens."""
    amount: float | None = None
    """At the prices given."""

    def __str__(self) -> str:
        tokens = f"{self.input_tokens:,} tokens in and {self.output_tokens:,} out"
        amount = "" if self.amount is None else f", costing {self.amount:.4f}"
        return f"{counted(self.calls, 'call')}, {'about ' * self.estimated}{tokens}{amount}"


class Limits(Record):
    max_rate: float
    tolerance: float


class ReplayReport(Record):
    pattern_id: str
    title: str
    verdict: ReplayVerdict
    summary: str
    failed: Comparison
    """How often the failure repeats."""
    passed: Comparison
    """How often a passed run takes another step."""
    limits: Limits
    cost: Cost
    notes: list[str]

    def lines(self) -> Iterator[str]:
        yield self.summary
        for label, part in (("The failure repeats", self.failed), ("Passed runs change course", self.passed)):
            if part.cases:
                yield f"{label}, in {counted(len(part.cases), 'run')}:"
                yield f"  old config  {part.old}"
                yield f"  candidate   {part.candidate}"
        yield f"Cost: {self.cost}."
        yield from self.notes

    def assert_passed(self) -> None:
        """For a test. A replay that cannot tell fails it too."""
        __tracebackhide__ = True
        if self.verdict != "pass":
            raise AssertionError(printable("\n".join([f"{self.verdict}: {self.title}", *self.lines()])))

    def junit(self) -> str:
        """The verdict is one test. Each run is another, which fails only when the verdict does."""
        suite = Element("testsuite", name=printable(f"failgraph replay {self.pattern_id}"))
        classname = printable(f"failgraph.replay.{self.pattern_id}")
        test = SubElement(suite, "testcase", classname=classname, name=printable(one_line(self.title)))
        if self.verdict != "pass":
            tag = "failure" if self.verdict == "fail" else "skipped"
            SubElement(test, tag, message=printable(self.summary))
        SubElement(test, "system-out").text = printable("\n".join(self.lines()))
        for kind, part in (("failed", self.failed), ("passed", self.passed)):
            for case in part.cases:
                name = printable(f"{kind} run {case.name} ({case.run_id})")
                test = SubElement(suite, "testcase", classname=classname, name=name)
                new, old = case.candidate.surely, case.old.surely
                counts = f"{new.count} of {new.total} wrong, against {old.count} of {old.total}"
                if self.verdict == "fail" and new.count > (old.count if kind == "passed" else 0):
                    SubElement(test, "failure", message=counts)
                elif not case.candidate.good:
                    SubElement(test, "skipped", message=counts)
                steps = [f"{times} x {step}" for step, times in case.candidate.steps.items()]
                text = "\n".join([counts, f"recorded: {case.recorded}", *steps])
                SubElement(test, "system-out").text = printable(text)
        return junit_document(suite)


def decide(failed: Comparison, passed: Comparison, limits: Limits) -> tuple[ReplayVerdict, str]:
    """An unclear answer counts against a pass, and never towards a failure."""
    if not failed.cases:
        return "insufficient_data", "Cannot tell: no run of this pattern can be replayed."
    if failed.candidate.low > limits.max_rate:
        return "fail", f"The failure repeats in {failed.candidate.rate:.0%} of the candidate's answers."
    rise = passed.candidate.rate - passed.old.rate
    old, new = [case.old.surely for case in passed.cases], [case.candidate.surely for case in passed.cases]
    disturbed = round(rise, 9) > limits.tolerance
    if disturbed and chance_of_so_few(old, new) <= _LUCK:
        rates = f"{passed.candidate.rate:.0%} of its answers, against {passed.old.rate:.0%}"
        return "fail", f"The candidate leaves the path of passed runs in {rates}."
    if doubt := next(_doubts(failed, passed, limits, disturbed), None):
        return "insufficient_data", f"Cannot tell: {doubt}."
    rates = f"{failed.old.rate:.0%} to {failed.candidate.rate:.0%}"
    return "pass", f"The failure falls from {rates}, and passed runs keep their course."


def _doubts(failed: Comparison, passed: Comparison, limits: Limits, disturbed: bool) -> Iterator[str]:
    for part in (failed, passed):
        for answers in ([case.old for case in part.cases], [case.candidate for case in part.cases]):
            if _share_of_errors(answers) > _MOST_ERRORS:
                yield "too many calls to the model gave no answer"
    if len(failed.answered) < FEWEST_CASES:
        yield f"it takes {FEWEST_CASES} failed runs, and there are {len(failed.answered)}"
    if len(passed.answered) < FEWEST_CASES:
        yield (
            f"it takes {FEWEST_CASES} passed runs to see whether the fix does harm, "
            f"and there are {len(passed.answered)}"
        )
    if not any(case.old.at_worst.count for case in failed.cases):
        yield "the old config does not repeat the failure either, so there is nothing to cure"
    at_worst = [case.candidate.at_worst for case in failed.cases]
    if not failed.old.count or failed.candidate.rate <= limits.max_rate < Share.of(at_worst).rate:
        yield "too many answers are neither the failure nor clearly right; read them, or give a judge"
    if failed.candidate.rate > limits.max_rate:
        yield f"it repeats in over {limits.max_rate:.0%}, which may be chance; use more runs or trials"
    if chance_of_so_few(at_worst, [case.old.surely for case in failed.cases]) > _LUCK:
        yield "the fall from the old config may be chance; use more runs or trials"
    if disturbed:
        yield "passed runs change course more often, which may be chance; use more runs or trials"


def _share_of_errors(answers: Sequence[Answers]) -> float:
    errors = sum(each.errors for each in answers)
    return errors / max(1, errors + sum(each.surely.total for each in answers))
