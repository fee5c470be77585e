"""What each violation says about why a run failed.

A proof explains it. A hint does so only where the agent's passed runs are known to show it seldom.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace

from failgraph.analysis import Analysis, is_reference
from failgraph.checks import Check, Precedence, Rule, check_behind, registered_checks, weigh
from failgraph.checks.weights import firings
from failgraph.diagnosis.judge.findings import Cause, Finding
from failgraph.diagnosis.judge.flow import is_team, origin_of
from failgraph.graph_schema import (
    NOT_INSTALLED,
    Baseline,
    Category,
    Certainty,
    Evaluation,
    Evidence,
    Fingerprint,
    Knowledge,
    ValidationLog,
    one_line,
)
from failgraph.text import language, mask_values

STRONG = 0.5
"""From this weight on, failed runs show a violation at least twice as often as passed ones."""
SMALL_RUN = 20
"""Up to so many steps, little else can have gone wrong before the fault that stopped a run."""
_WEAK = 0.3
_ENOUGH_PASSED = 5
_SELDOM = 0.1
_SAYS_NOTHING = ("error", "no message", "exit code …")
"""Masked errors that commands of every kind share."""
_MOST_OF_ONE_KIND = 50
_MUCH_WORK = 2
_TITLE_LENGTH = 120
_CAPITALS = re.compile(r"\b[A-Za-z]\w{1,40}[A-Z]\w{0,40}")


@dataclass(frozen=True, kw_only=True)
class Breach(Finding):
    """A violation as a finding."""

    cause: Cause
    check: Check
    weight: float
    proves: bool

    @property
    def is_about_form(self) -> bool:
        """Whether it is about how the run went on or ended, and not about what it did or said."""
        return self.check.precedence in (Precedence.PROGRESS, Precedence.ENDING)


def find_breaches(
    analysis: Analysis, log: ValidationLog, knowledge: Knowledge, *, open_ended: bool
) -> list[Breach]:
    """The violations that the run never made good and that passed runs do not share, earliest first."""
    ranks = {check_id: rank for rank, check_id in enumerate(registered_checks())}

    def place(violation: Evaluation) -> tuple[bool, int, int, str]:
        """Within a step the user's own rules come first. Weights play no part, so a cause keeps its name."""
        own = log.constraints[violation.constraint_id].source == "user"
        rank = -1 if own else ranks.get(violation.constraint_id, len(ranks))
        return violation.step is None, violation.step or 0, rank, violation.constraint_id

    breaches, counts = [], Counter[str]()
    for violation in sorted(log.violations, key=place):
        check = check_behind(violation, log.constraints[violation.constraint_id])
        if violation.recovered or check.id in knowledge.disabled or counts[check.id] >= _MOST_OF_ONE_KIND:
            continue
        weight = weigh(check, knowledge.baseline, violation.tool)
        if weight < _WEAK and not violation.proves:
            continue
        counts[check.id] += 1
        breach = Breach(
            step=violation.step if analysis.has_step(violation.step) else None,
            basis="violation",
            chance=weight,
            detail=violation.detail or f"Broke the rule: {check.assertion}",
            evidence=violation.evidence,
            cause=_cause(analysis, violation, check),
            certainty=_certainty(violation, check, weight, knowledge.baseline),
            tool=violation.tool,
            check=check,
            weight=weight,
            proves=violation.proves,
        )
        breaches.append(_rated(analysis, breach, open_ended))
    return breaches


def _certainty(violation: Evaluation, check: Check, weight: float, baseline: Baseline) -> Certainty:
    if violation.proves:
        return "explained"
    if weight < STRONG:
        return "likely_step"
    if check.source == "learned":
        return "symptom"  # it is a difference from passed runs by definition
    if baseline.passed >= _ENOUGH_PASSED and firings(check, baseline)[0] <= _SELDOM * baseline.passed:
        return "explained"
    # Until passed runs speak, a plain fact is still true of the run, while wording may have been misread.
    is_fact = check.conclusive or check.precedence is Precedence.VALUE
    return "symptom" if is_fact else "likely_step"


def _rated(analysis: Analysis, breach: Breach, open_ended: bool) -> Breach:
    if _is_where_it_stopped(analysis, breach):
        certainty: Certainty = "symptom" if breach.proves else "likely_step"
        return replace(breach, chance=breach.weight * 0.3, certainty=certainty)
    if not breach.proves and _is_incidental(analysis, breach, open_ended):
        return replace(breach, chance=breach.weight * 0.35, certainty="likely_step")
    if breach.certainty != "likely_step" and breach.check.source != "learned":
        return replace(breach, chance=breach.weight * 0.85, decisive=True)
    lateness = (breach.step or 0) / max(len(analysis.steps), 1)
    return replace(breach, chance=breach.weight * (0.68 - 0.25 * lateness))


def _is_where_it_stopped(analysis: Analysis, breach: Breach) -> bool:
    """How a long run ends, or that a trace just stops, shows that the work went badly and not why."""
    if breach.step != analysis.ending.step or isinstance(breach.check, Rule):
        return False
    if len(analysis.steps) > SMALL_RUN and (breach.is_about_form or is_team(analysis)):
        return True
    loose = analysis.loose_end
    return breach.is_about_form and not breach.proves and loose is not None and not loose.certain


def _is_incidental(analysis: Analysis, breach: Breach, open_ended: bool) -> bool:
    """Commands fail all the time, and an error or a guess in a lookup is seldom why, if much work follows."""
    calls = analysis.calls_at(breach.step, breach.tool)
    verifies, fingerprint = any(call.verifies for call in calls), breach.cause.fingerprint
    if breach.check.source == "learned":
        return any(call.runs_anything or call.path for call in calls)
    if fingerprint.mechanism == NOT_INSTALLED and verifies:
        return True  # untested work need not be wrong
    tried = [call for call in calls if call.failed or call.effect == "read"]
    if not (tried or breach.step in analysis.faults):
        return False
    if open_ended:
        is_one_of_many = not verifies and len(analysis.unrecovered) > _MUCH_WORK
        if is_one_of_many or fingerprint.error in _SAYS_NOTHING:
            return True
    elif any(call.effect == "write" and not call.runs_anything for call in tried):
        return False
    last = max([breach.step or 0, *(entry.step for entry in breach.evidence)])
    later = (call for call in analysis.calls if call.succeeded and call.step > last)
    return sum(not verifies or call.effect != "read" for call in later) >= _MUCH_WORK


def _cause(analysis: Analysis, violation: Evaluation, check: Check) -> Cause:
    if isinstance(check, Rule):
        return _cause_of_rule(violation, check)
    # A title that does not name the tool describes one problem, whichever tool shows it.
    tool = violation.tool if "{tool}" in check.title else None
    subject = violation.subject if "{subject}" in check.title else None
    spelled = _as_spelled(violation)
    cause = Cause(
        Fingerprint(mechanism=check.id, tool=tool, error=subject),
        check.category,
        one_line(check.title_of(spelled), _TITLE_LENGTH),
        check.mechanism,
        check.explanation or f"It breaks this rule: {check.guard} {check.assertion}",
        check.fix,
    )
    # A shell takes any command, so its errors are a program's and say nothing of the tool's arguments.
    calls = analysis.calls_at(violation.step, violation.tool)
    command = next((call for call in calls if call.command and call.error), None)
    if not (command and check.precedence is Precedence.ERROR and violation.subject):
        return cause
    if language.find("not_installed", violation.subject):
        return Cause(
            Fingerprint(mechanism=NOT_INSTALLED, error=violation.subject),
            Category.SYSTEM_FAILURE,
            "Needs a program or a package that is not installed",
            "Needs something that its environment lacks",
            "The agent's environment lacks it, and the agent neither installs it nor does without.",
            "Add it to the agent's environment, or tell the agent what is there and how to install more.",
        )
    if check.category is Category.SYSTEM_FAILURE or command.verifies or command.is_code:
        return cause
    return replace(
        cause,
        title=one_line(f"Never gets past a failed command: {spelled.subject}", _TITLE_LENGTH),
        mechanism="Never gets past a failed command",
        explanation="No later command achieves what this one was for.",
        fix=None,
    )


def _cause_of_rule(violation: Evaluation, rule: Rule) -> Cause:
    if rule.source == "run":
        # Its id and wording were written for this run alone, so only its kind can recur.
        title = f"Breaks the task's own {rule.kind} requirement"
        title += f" in {violation.tool}" if violation.tool else ""
        fingerprint = Fingerprint(mechanism=f"task_{rule.kind}", tool=violation.tool)
        explanation = "The run breaks a rule that the LLM drew from the user's request and the results."
        return Cause(fingerprint, rule.category, title, None, explanation, rule.fix)
    subject = mask_values(violation.subject) if violation.subject else None
    fingerprint = Fingerprint(mechanism=rule.id, tool=violation.tool, error=subject)
    origin = "your own constraints" if rule.source == "user" else "the agent's prompt"
    explanation = f"The rule comes from {origin}, and the run never made the breach good."
    return Cause(fingerprint, rule.category, rule.title, None, explanation, rule.fix)


def _as_spelled(violation: Evaluation) -> Evaluation:
    """A masked error is in lower case. For a title, names such as KeyError get their capitals back."""
    if not violation.subject:
        return violation
    names = {name.lower(): name for entry in violation.evidence for name in _CAPITALS.findall(entry.quote)}
    subject = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), violation.subject)
    return violation.model_copy(update={"subject": subject})


def traced_back(analysis: Analysis, breach: Breach) -> Breach:
    """Where a call went wrong over one value, the fault lies with the step that brought that value in."""
    value = breach.evidence[0].quote if breach.evidence else ""
    origin = origin_of(analysis, value) if value != breach.tool and is_reference(value) else None
    if origin is None or breach.step is None or origin >= breach.step:
        return breach
    source = analysis.step(origin)
    evidence = [*([Evidence(step=origin, quote=value)] if value in source.content else []), *breach.evidence]
    rejected = any(call.error and call.error.kind == "arguments" for call in analysis.calls_at(breach.step))
    if source.role == "user" and rejected and breach.check.id == "rejected_calls_are_corrected":
        cause = Cause(
            breach.cause.fingerprint.model_copy(update={"mechanism": "user_value_rejected"}),
            Category.UNDERSPECIFIED_INTENT,
            f"The user gives a value that {breach.tool} rejects",
            "Gets a wrong value from the user and finds no other way",
            "The agent passes on what the user said, and finds no other way to the record.",
            "Have the agent read the value back and offer another way to find the record.",
        )
        detail = f"The user gave {value}, which did not work. {breach.detail}"
        return replace(breach, step=origin, cause=cause, detail=detail, evidence=evidence)
    if source.role == "assistant" and breach.cause.category is Category.INVENTED_INFORMATION:
        detail = f"{breach.detail} The value first appears at step {origin}."
        return replace(breach, step=origin, detail=detail, evidence=evidence)
    return breach
