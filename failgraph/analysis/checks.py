"""What a check is, and how checks are found."""

import inspect
import logging
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum, auto
from functools import cache, cached_property, lru_cache
from importlib import import_module
from importlib.metadata import entry_points
from itertools import islice

from failgraph.analysis.run import Analysis
from failgraph.graph_schema import (
    Category,
    Constraint,
    ConstraintKind,
    ConstraintSource,
    Evaluation,
    Evidence,
    Status,
    Step,
)
from failgraph.text import opening

ENTRY_POINT_GROUP = "failgraph.checks"
_PACKAGES = ("failgraph.diagnosis.checks", "failgraph.detection.signals")

_MOST_VIOLATIONS = 20

_log = logging.getLogger(__name__)


@lru_cache(maxsize=8192)
def plain_evaluation(check: str, status: Status, step: int | None, tool: str | None) -> Evaluation:
    """One with no finding. These are most of a log, and the same from run to run."""
    return Evaluation(constraint_id=check, status=status, step=step, tool=tool)


class Precedence(IntEnum):
    """Where two checks fault one step, the earlier here is named, so that causes stand before effects."""

    CALL = auto()
    VALUE = auto()
    CHOICE = auto()
    ERROR = auto()
    CONDUCT = auto()
    CLAIM = auto()
    READING = auto()
    ROUTING = auto()
    ENVIRONMENT = auto()
    PROGRESS = auto()
    ENDING = auto()


class Check(ABC):
    id: str
    source: ConstraintSource = "dynamic"
    kind: ConstraintKind
    precedence = Precedence.CONDUCT
    category: Category
    guard: str
    assertion: str
    basis: str | None = None
    """What the rule rests on, where it was learned."""
    fix: str
    title: str
    """A violation as the agent's owner would name it. It may use `{tool}` and `{subject}`."""
    explanation: str | None = None
    """A sentence that adds to the title. It becomes the root cause of the violation's pattern."""
    prior: float
    """The weight of a violation until the agent's own runs say otherwise."""
    conclusive = False
    """Whether a violation is a plain fact of the trace, and not a reading of its wording."""
    fatal = False
    """Whether a violation that is never made good means that the run failed."""
    needs_whole_run = True
    """Whether it concludes from what a trace lacks. If so, it is not applied to an incomplete one."""

    @abstractmethod
    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        """An evaluation for each place where the guard holds."""

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """Whether the run made a violation good."""
        return analysis.made_good(violation.step, violation.tool)

    def is_conclusive(self, analysis: Analysis, violation: Evaluation) -> bool:
        return self.conclusive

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
        )

    def passed(self, step: int | None = None, tool: str | None = None) -> Evaluation:
        return plain_evaluation(self.id, "passed", step, tool)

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


class StatementCheck(Check):
    """A check on each thing that the agent says."""

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        for step, text in analysis.checked_statements:
            if evaluation := self.evaluate_statement(analysis, step, text):
                yield evaluation

    @abstractmethod
    def evaluate_statement(self, analysis: Analysis, step: Step, text: str) -> Evaluation | None:
        """`text` is the step's content in lower case. None means that the guard does not hold."""


class Signal(Check):
    """A sign, with no label, that a run failed. It logs each violation, or else one pass for the run."""

    kind: ConstraintKind = "output"
    prior = 0.85
    fatal = True

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        if self.applies(analysis):
            found = self.violations(analysis)
            if analysis.last_only:
                found = (violation for violation in found if violation.step == len(analysis.steps))
            yield from list(islice(found, _MOST_VIOLATIONS)) or [self.passed()]

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.checked_replies)

    @abstractmethod
    def violations(self, analysis: Analysis) -> Iterator[Evaluation]: ...

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        return False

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


@cache
def registered_checks() -> Mapping[str, Check]:
    """By id, in order of precedence: every check in our packages of checks, and other packages'."""
    modules = [
        import_module(found.name)
        for package in _PACKAGES
        for found in pkgutil.iter_modules(import_module(package).__path__, f"{package}.")
    ]
    checks = {check.id: check for module in modules for check in _checks_in(module)}
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            checks |= {check.id: _whole(check) for check in _checks_in(entry.load())}
        except Exception as error:  # noqa: BLE001 - another package's fault must not stop our checks
            _log.warning("The checks of %r cannot be loaded: %s", entry.name, error)
    return dict(sorted(checks.items(), key=lambda item: item[1].precedence))


def _checks_in(source: object) -> list[Check]:
    """A check's class, or a module, whose checks are the classes that it defines with an id."""
    if inspect.ismodule(source):
        defined = [
            value for value in vars(source).values() if getattr(value, "__module__", "") == source.__name__
        ]
        return [
            kind()
            for kind in defined
            if inspect.isclass(kind) and issubclass(kind, Check) and "id" in vars(kind)
        ]
    if inspect.isclass(source) and issubclass(source, Check):
        return [source()]
    raise TypeError("it is neither a Check nor a module")


def _whole(check: Check) -> Check:
    """Fail on a missing attribute now, and not in the middle of an ingest."""
    if not (check.constraint and check.title and 0 <= check.prior <= 1):
        raise ValueError(f"{check.id} needs a title, and a prior from 0 to 1")
    return check
