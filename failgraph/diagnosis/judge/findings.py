"""The things that may have made a run fail, and those among them that break a constraint."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace

from failgraph import language
from failgraph.analysis import Analysis, is_reference
from failgraph.checks import Check, Precedence, Rule, check_behind, registered_checks, weigh
from failgraph.diagnosis.judge.flow import is_team, origin_of
from failgraph.diagnosis.judge.outline import Outline
from failgraph.graph_schema import (
    NOT_INSTALLED,
    Basis,
    Category,
    Constraint,
    Contrast,
    Evaluation,
    Evidence,
    Fingerprint,
    Knowledge,
    ValidationLog,
    mask_values,
    one_line,
)

STRONG = 0.5
"""From this weight on, failed runs show a violation at least twice as often as passed ones."""
SMALL_RUN = 20
"""Up to so many steps, little else can have gone wrong before the fault that stopped a run."""
_WEAK = 0.3
_TELLING_WORDING = 0.65
_SPOILS_THE_RESULT = (
    Category.INVENTED_INFORMATION,
    Category.MISREAD_TOOL_OUTPUT,
    Category.INVALID_INVOCATION,
    Category.INTENT_PLAN_MISALIGNMENT,
    Category.GUARDRAIL_TRIGGERED,
)
_SAYS_NOTHING = ("error", "no message", "exit code …")
"""Masked errors that commands of every kind share."""
_MOST_OF_ONE_KIND = 50
_MUCH_WORK = 2
_TITLE_LENGTH = 120
_CAPITALS = re.compile(r"\b[A-Za-z]\w+[A-Z]\w*")
_TRIED_ENOUGH = 4
"""After so many turns of work, a hand-off is where a run gives up and not where it went wrong."""


@dataclass(frozen=True)
class Cause:
    """What a finding would mean, in words that hold for every run with it."""

    fingerprint: Fingerprint
    category: Category
    title: str
    explanation: str
    fix: str | None = None


@dataclass(frozen=True)
class Finding:
    step: int | None
    basis: Basis
    chance: float
    """That this is the critical step, before other findings are considered."""
    detail: str
    evidence: list[Evidence] = field(default_factory=list)
    cause: Cause | None = None
    explains: bool = False
    """Whether the evidence is enough to state the cause, and not only to suspect it."""
    contrast: Contrast | None = None
    constraint_id: str | None = None
    weight: float = 0.0
    conclusive: bool = False
    fatal: bool = False
    tool: str | None = None
    symptom: bool = False
    """Whether it only marks where the trouble showed."""
    of_form: bool = False
    """Whether it is about how the run went on or ended, and not about what it did or said."""
    hint: Category = Category.INCONCLUSIVE
    """The category that a lead with no cause would fall in."""


def violation_findings(
    analysis: Analysis, log: ValidationLog, knowledge: Knowledge, outline: Outline
) -> list[Finding]:
    """The violations that the run never made good and that passed runs do not share, earliest first."""
    precedence = {constraint_id: position for position, constraint_id in enumerate(registered_checks())}

    def place(violation: Evaluation) -> tuple[bool, int, int, str]:
        """Within a step the user's own rules come first. Weights play no part, so a cause keeps its name."""
        own = log.constraints[violation.constraint_id].source == "user"
        rank = -1 if own else precedence.get(violation.constraint_id, len(precedence))
        return violation.step is None, violation.step or 0, rank, violation.constraint_id

    findings, counts = [], Counter[str]()
    for violation in sorted(log.violations, key=place):
        constraint = log.constraints[violation.constraint_id]
        check = check_behind(violation, constraint)
        is_wanted = constraint.id not in knowledge.disabled and counts[constraint.id] < _MOST_OF_ONE_KIND
        if is_wanted and not violation.recovered:
            weight = weigh(check, knowledge.baseline, violation.tool)
            if weight >= _WEAK and not _is_beside_the_point(analysis, violation, constraint, check):
                counts[constraint.id] += 1
                findings.append(_finding(analysis, violation, constraint, check, weight))
    # In a run with no outcome, the violations are the very reason to think that it failed.
    is_untaught = not knowledge.baseline.passed and analysis.run.outcome == "failure"
    unproven = is_untaught and (is_team(analysis) or bool(outline.answer and outline.answer.is_marked))
    return [_rated(analysis, finding, unproven, outline.is_open_ended) for finding in findings]


def _is_beside_the_point(
    analysis: Analysis, violation: Evaluation, constraint: Constraint, check: Check
) -> bool:
    """A late hand-off follows from what was not tried before. The usual order of edits is only a habit."""
    if isinstance(check, Rule) or check.proves or violation.step is None:
        return False
    if analysis.ending.kind == "handed_off" and violation.step == analysis.ending.step:
        return sum(step.index < violation.step for step, _ in analysis.statements) >= _TRIED_ENOUGH
    calls = analysis.calls_at(violation.step, violation.tool)
    return constraint.source == "learned" and any(call.runs_anything or call.path for call in calls)


def _finding(
    analysis: Analysis, violation: Evaluation, constraint: Constraint, check: Check, weight: float
) -> Finding:
    return Finding(
        step=violation.step if analysis.has_step(violation.step) else None,
        basis="violation",
        chance=weight,
        detail=violation.detail or f"Broke the rule: {constraint.assertion}",
        evidence=violation.evidence,
        cause=_command_cause(analysis, violation, check) or _cause(violation, constraint, check),
        constraint_id=constraint.id,
        weight=weight,
        conclusive=check.conclusive,
        fatal=check.proves or constraint.source == "user",
        tool=violation.tool,
        of_form=check.precedence in (Precedence.PROGRESS, Precedence.ENDING),
    )


def _as_spelled(violation: Evaluation) -> Evaluation:
    """A masked error is in lower case. For a title, names such as KeyError get their capitals back."""
    if not violation.subject:
        return violation
    names = {name.lower(): name for entry in violation.evidence for name in _CAPITALS.findall(entry.quote)}
    subject = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), violation.subject)
    return violation.model_copy(update={"subject": subject})


def _command_cause(analysis: Analysis, violation: Evaluation, check: Check) -> Cause | None:
    """A shell takes any command, so its errors are a program's and say nothing of the tool's arguments."""
    commands = [c for c in analysis.calls_at(violation.step, violation.tool) if c.command and c.error]
    if not (commands and check.precedence is Precedence.ERROR and violation.subject):
        return None
    if language.find("not_installed", violation.subject):
        return Cause(
            Fingerprint(mechanism=NOT_INSTALLED, error=violation.subject),
            Category.SYSTEM_FAILURE,
            "Needs a program or a package that is not installed",
            "The agent's environment lacks it, and the agent neither installs it nor does without.",
            "Add it to the agent's environment, or tell the agent what is there and how to install more.",
        )
    if check.category is Category.SYSTEM_FAILURE or commands[0].verifies or commands[0].is_code:
        return None
    return replace(
        _cause(violation, check.constraint, check),
        title=one_line(f"Never gets past a failed command: {_as_spelled(violation).subject}", _TITLE_LENGTH),
        explanation="No later command achieves what this one was for.",
        fix="Tell the agent to read the error and try another way before it moves on or stops.",
    )


def _cause(violation: Evaluation, constraint: Constraint, check: Check) -> Cause:
    if not isinstance(check, Rule):
        title = one_line(check.title_of(_as_spelled(violation)), _TITLE_LENGTH)
        # A title that does not name the tool describes one problem, whichever tool shows it.
        tool = violation.tool if "{tool}" in check.title else None
        subject = violation.subject if "{subject}" in check.title else None
        fingerprint = Fingerprint(mechanism=constraint.id, tool=tool, error=subject)
        explanation = check.explanation or f"It breaks this rule: {constraint.guard} {constraint.assertion}"
    elif constraint.source == "run":
        # Its id and wording were written for this run alone, so only its kind can recur.
        title = f"Breaks the task's own {constraint.kind} requirement"
        title += f" in {violation.tool}" if violation.tool else ""
        fingerprint = Fingerprint(mechanism=f"task_{constraint.kind}", tool=violation.tool)
        explanation = "The run breaks a rule that the LLM drew from the user's request and the results."
    else:
        title = f"Breaks the rule: {one_line(constraint.assertion, 120).rstrip('.')}"
        subject = mask_values(violation.subject) if violation.subject else None
        fingerprint = Fingerprint(mechanism=constraint.id, tool=violation.tool, error=subject)
        origin = "your own constraints" if constraint.source == "user" else "the agent's prompt"
        explanation = f"The rule comes from {origin}, and the run never made the breach good."
    return Cause(fingerprint, constraint.category, title, explanation, constraint.suggested_fix)


def _rated(analysis: Analysis, finding: Finding, unproven: bool, open_ended: bool) -> Finding:
    """`unproven` marks a team or a researcher with no passed runs to show which rules its talk just trips."""
    assert finding.cause is not None
    if _is_symptom(analysis, finding):
        # A lone agent that is stopped in the middle of a call had no chance to finish.
        interrupted = (
            not unproven and bool(analysis.calls_at(finding.step)) and analysis.ending.kind != "limit"
        )
        return replace(finding, chance=finding.weight * (0.45 if interrupted else 0.28), symptom=True)
    error = finding.cause.fingerprint.error
    if error in _SAYS_NOTHING and not finding.fatal and open_ended:
        return replace(finding, chance=finding.weight * 0.35, cause=None)
    if unproven and _only_shows_trouble(analysis, finding):
        chance = finding.weight * (0.33 if finding.step in analysis.faults else 0.25)
        return replace(finding, chance=chance, symptom=True)
    if open_ended and not finding.fatal and _is_one_of_many_errors(analysis, finding):
        return replace(finding, chance=finding.weight * 0.4)
    if finding.cause.fingerprint.mechanism == NOT_INSTALLED and any(
        call.verifies for call in analysis.calls_at(finding.step)
    ):
        return replace(finding, chance=finding.weight * 0.35)  # untested work need not be wrong
    is_decisive = finding.fatal and len(analysis.steps) <= SMALL_RUN
    if not is_decisive and _worked_around(analysis, finding, open_ended):
        return replace(finding, chance=finding.weight * 0.35)
    # A breach of conduct that rests on wording may go with failure, and yet change nothing about the result.
    spoils_the_result = finding.cause.category in _SPOILS_THE_RESULT and finding.weight >= _TELLING_WORDING
    by_wording = (finding.fatal or spoils_the_result) and not (
        unproven and len(analysis.steps) > _TRIED_ENOUGH
    )
    if finding.weight >= STRONG and (finding.conclusive or by_wording):
        return replace(finding, explains=True, chance=finding.weight * 0.85)
    lateness = (finding.step or 0) / max(len(analysis.steps), 1)
    doubt = 0.7 if unproven and finding.weight < _TELLING_WORDING else 1
    return replace(finding, chance=doubt * finding.weight * (0.68 - 0.25 * lateness))


def _only_shows_trouble(analysis: Analysis, finding: Finding) -> bool:
    """Where much came before it. A fault that stops a small run is its whole story."""
    if finding.step in analysis.faults:
        return finding.step == len(analysis.steps) > SMALL_RUN
    is_last = finding.step == len(analysis.steps)
    shows = (finding.of_form and finding.fatal) or (is_last and is_team(analysis))
    return shows and len(analysis.steps) > _TRIED_ENOUGH


def _is_symptom(analysis: Analysis, finding: Finding) -> bool:
    """A long run's limit, or a trace that just stops, shows that the work went badly and not why."""
    ending, loose = analysis.ending, analysis.loose_end
    if finding.step is None or finding.step != ending.step:
        return False
    if ending.kind == "limit":
        return len(analysis.steps) > SMALL_RUN
    if finding.fatal:
        return False
    is_the_stop = finding.cause is not None and finding.cause.category is Category.SYSTEM_FAILURE
    return is_the_stop and loose is not None and not loose.certain


def _is_one_of_many_errors(analysis: Analysis, finding: Finding) -> bool:
    """An agent that is stuck tries one command after another, and the last to fail is not why."""
    failed = [call for call in analysis.calls_at(finding.step, finding.tool) if call.failed]
    return bool(failed) and not failed[0].verifies and len(analysis.unrecovered) > _MUCH_WORK


def _worked_around(analysis: Analysis, finding: Finding, open_ended: bool) -> bool:
    """An error, or a guess in a lookup, is seldom the cause when much other work followed it."""
    calls = [
        call for call in analysis.calls_at(finding.step, finding.tool) if call.failed or call.effect == "read"
    ]
    if not (calls or finding.step in analysis.faults):
        return False
    if not open_ended and any(call.effect == "write" and not call.runs_anything for call in calls):
        return False
    last = max([finding.step or 0, *(entry.step for entry in finding.evidence)])
    later = [call for call in analysis.calls if call.succeeded and call.step > last]
    if any(call.verifies for call in calls):
        later = [call for call in later if call.effect != "read"]
    return len(later) >= _MUCH_WORK


def traced_back(analysis: Analysis, found: Finding) -> Finding:
    """Where a call went wrong over one value, the fault lies with the step that brought that value in."""
    value = found.evidence[0].quote if found.evidence and found.basis == "violation" else ""
    origin = origin_of(analysis, value) if value != found.tool and is_reference(value) else None
    if origin is None or found.cause is None or found.step is None or origin >= found.step:
        return found
    source = analysis.step(origin)
    evidence = [*([Evidence(step=origin, quote=value)] if value in source.content else []), *found.evidence]
    rejected = any(call.error and call.error.kind == "arguments" for call in analysis.calls_at(found.step))
    if source.role == "user" and rejected and found.constraint_id == "rejected_calls_are_corrected":
        cause = Cause(
            Fingerprint(
                mechanism="user_value_rejected", tool=found.tool, error=found.cause.fingerprint.error
            ),
            Category.UNDERSPECIFIED_INTENT,
            f"The user gives a value that {found.tool} rejects",
            "The agent passes on what the user said, and finds no other way to the record.",
            "Have the agent read the value back and offer another way to find the record.",
        )
        detail = f"The user gave {value}, which did not work. {found.detail}"
        return replace(found, step=origin, cause=cause, detail=detail, evidence=evidence, conclusive=False)
    if source.role == "assistant" and found.cause.category is Category.INVENTED_INFORMATION:
        detail = f"{found.detail} The value first appears at step {origin}."
        return replace(found, step=origin, detail=detail, evidence=evidence)
    return found
