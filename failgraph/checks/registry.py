"""Which checks a run gets: the built-in ones, other packages', the learned ones and the agent's rules."""

import inspect
import logging
import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points

from failgraph.analysis import Analysis
from failgraph.checks import builtin
from failgraph.checks.cel import CelRule, CelSandbox
from failgraph.checks.learned import learn_checks, learned_check
from failgraph.checks.protocol import Check, Rule, run_checks
from failgraph.graph_schema import Constraint, Evaluation, Knowledge, ValidationLog

ENTRY_POINT_GROUP = "failgraph.checks"

_log = logging.getLogger(__name__)


def check_run(analysis: Analysis, knowledge: Knowledge, sandbox: CelSandbox | None = None) -> ValidationLog:
    """The agent's rules in CEL are checked only with a `sandbox`."""
    return run_checks(analysis, checks_for(analysis, knowledge, sandbox))


def checks_for(analysis: Analysis, knowledge: Knowledge, sandbox: CelSandbox | None = None) -> list[Check]:
    learned = learn_checks(knowledge.baseline, {call.name for call in analysis.calls})
    rules = [CelRule(rule, sandbox) if sandbox else Rule(rule) for rule in knowledge.constraints]
    checks = [*registered_checks().values(), *learned, *rules]
    return [check for check in checks if check.id not in knowledge.disabled]


def check_behind(violation: Evaluation, constraint: Constraint) -> Check:
    """The check that describes a violation in a log, even if it is no longer run."""
    if constraint.source == "learned" and violation.subject and violation.tool:
        return learned_check(constraint.id, violation.subject, violation.tool)
    return registered_checks().get(constraint.id) or Rule(constraint)


@cache
def registered_checks() -> Mapping[str, Check]:
    """By id, in order of precedence: the built-in checks, and other packages'."""
    found = pkgutil.iter_modules(builtin.__path__, f"{builtin.__name__}.")
    checks = {check.id: check for module in found for check in _checks_in(import_module(module.name))}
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
    check.proves = getattr(check, "fatal", check.proves)  # the documented name in earlier releases
    if not (check.constraint and check.title and 0 <= check.prior <= 1):
        raise ValueError(f"{check.id} needs a title, and a prior from 0 to 1")
    return check
