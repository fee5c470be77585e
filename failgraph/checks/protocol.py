"""What a check is, and how checks are run."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum, auto
from functools import cached_property
from itertools import islice

from failgraph.analysis import Analysis
from failgraph.graph_schema import (
    Category,
    Constraint,
    ConstraintKind,
    ConstraintSource,
    Evaluation,
    Evidence,
    ValidationLog,
    one_line,
)
from failgraph.text import opening

_MOST_VIOLATIONS = 50
_RULE_PRIORS: dict[ConstraintSource, float] = {"user": 0.9, "policy": 0.7}


class Precedence(IntEnum):
    """Where two checks fault one step, the earlier here is named, so that causes stand before effects."""

    CALL = auto()
    VALUE = auto()
    CHOICE = auto()
    ERROR = auto()
    CONDUCT = auto()
    CLAIM = auto()
    ENVIRONMENT = auto()
    PROGRESS = auto()
    ENDING = auto()


class Check(ABC):
    """Anything that reads an analysis and says where a rule held and where it did not."""

    id: str
    source: ConstraintSource = "dynamic"
    kind: ConstraintKind = "output"
    precedence = Precedence.CONDUCT
    category: Category
    guard: str
    assertion: str
    basis: str | None = None
    """What the rule rests on, where it was learned."""
    title: str
    """A violation as the agent's owner would name it. It may use `{tool}` and `{subject}`."""
    mechanism: str | None = None
    """A violation in a few words that fit any agent. Memory finds the same failure elsewhere by it."""
    explanation: str | None = None
    """A sentence that adds to the title. It becomes the root cause of the violation's pattern."""
    fix: str | None = None
    prior = 0.8
    """The weight of a violation until the agent's own runs say otherwise."""
    proves = False
    """Whether a violation that is never made good can prove a failure. Otherwise the check is a hint."""
    conclusive = False
    """Whether a violation is a plain fact of the trace, and rests on no wording."""
    needs_whole_run = True
    """Whether it concludes from what a trace lacks. If so, it is not applied to an incomplete one."""

    @abstractmethod
    def evaluate(self, analysis: Analysis) -> Iterable[Evaluation]:
        """An evaluation for each place where the guard holds."""

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """Whether the run made a violation good."""
        return analysis.made_good(violation.step, violation.tool)

    def is_proof(self, analysis: Analysis, violation: Evaluation) -> bool:
        """For a check that `proves`: False where a healthy run could look the same."""
        return True

    def title_of(self, violation: Evaluation) -> str:
        return self.title.format(tool=violation.tool or "the model", subject=violation.subject)

    @cached_property
    def constraint(self) -> Constraint:
        return Constraint(
            id=self.id,
            source=self.source,
            kind=self.kind,
            category=self.category,
            guard=self.guard,
            assertion=self.assertion,
            evidence=self.basis,
            suggested_fix=self.fix,
            proves=self.proves,
        )

    def passed(self) -> Evaluation:
        return Evaluation(constraint_id=self.id, status="passed")

    def violated(
        self,
        step: int,
        detail: str,
        evidence: Sequence[Evidence],
        *,
        tool: str | None = None,
        subject: str | None = None,
    ) -> Evaluation:
        return Evaluation(
            constraint_id=self.id,
            status="violated",
            step=step,
            detail=detail,
            tool=tool,
            subject=subject,
            evidence=[entry for entry in evidence if entry.quote],
        )


class Signal(Check):
    """The short way to write a check: name its violations. A run that it applies to and has none passes."""

    def evaluate(self, analysis: Analysis) -> Iterable[Evaluation]:
        if not self.applies(analysis):
            return []
        found = self.violations(analysis)
        if analysis.last_only:
            found = (violation for violation in found if violation.step == len(analysis.steps))
        return list(islice(found, _MOST_VIOLATIONS)) or [self.passed()]

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.checked_replies)

    @abstractmethod
    def violations(self, analysis: Analysis) -> Iterable[Evaluation]: ...

    def shown(
        self,
        step: int,
        quote: str,
        detail: str,
        *more: Evidence,
        tool: str | None = None,
        subject: str | None = None,
    ) -> Evaluation:
        """A violation, with the words of its step that show it."""
        evidence = [Evidence(step=step, quote=opening(quote)), *more]
        return self.violated(step, detail, evidence, tool=tool, subject=subject)


class Rule(Check):
    """A check that is data: an owner's rule, a guard rule, or one that an LLM drew from the prompt.

    A subclass evaluates it, in CEL or by asking a model. As it stands, it only describes violations.
    """

    needs_whole_run = False

    def __init__(self, constraint: Constraint) -> None:
        self.constraint = constraint
        self.id, self.source, self.kind = constraint.id, constraint.source, constraint.kind
        self.category, self.fix = constraint.category, constraint.suggested_fix
        self.guard, self.assertion = constraint.guard, constraint.assertion
        self.title = constraint.title or f"Breaks the rule: {one_line(constraint.assertion, 120).rstrip('.')}"
        self.prior = _RULE_PRIORS.get(constraint.source, 0.55)
        self.proves, self.conclusive = constraint.proves, constraint.source == "user"

    def evaluate(self, analysis: Analysis) -> Iterable[Evaluation]:
        return []

    def title_of(self, violation: Evaluation) -> str:
        return self.title


def run_checks(analysis: Analysis, checks: Sequence[Check]) -> ValidationLog:
    return ValidationLog(
        evaluations=[evaluation for check in checks for evaluation in _evaluate(check, analysis)],
        constraints={check.id: check.constraint for check in checks},
    )


def _evaluate(check: Check, analysis: Analysis) -> list[Evaluation]:
    if analysis.incomplete and check.needs_whole_run:
        return []
    try:
        found = check.evaluate(analysis)
        # The guard needs a rule's answer on every call.
        return [
            _judged(check, analysis, one) for one in (found if isinstance(check, Rule) else _thinned(found))
        ]
    except Exception as crash:  # noqa: BLE001 - one check's fault must neither pass as success nor stop the rest
        detail = one_line(f"The check crashed: {type(crash).__name__}: {crash}", 300)
        return [Evaluation(constraint_id=check.id, status="error", detail=detail)]


def _thinned(evaluations: Iterable[Evaluation]) -> Iterator[Evaluation]:
    """Judging a violation looks at all the calls of its step, and a runaway message has thousands."""
    seen = Counter[int | None]()
    for evaluation in evaluations:
        seen[evaluation.step] += 1
        if evaluation.status == "passed" or seen[evaluation.step] <= _MOST_VIOLATIONS:
            yield evaluation


def _judged(check: Check, analysis: Analysis, evaluation: Evaluation) -> Evaluation:
    if evaluation.status != "violated":
        return evaluation
    recovered = check.recovered(analysis, evaluation)
    # A run that is still going may yet make it good.
    proves = check.proves and not (recovered or analysis.partial) and check.is_proof(analysis, evaluation)
    return evaluation.model_copy(update={"recovered": recovered, "proves": proves})
