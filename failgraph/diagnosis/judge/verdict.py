"""Find the first failure that a run never recovered from, or else the steps most likely to be it."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod

from failgraph.analysis import Analysis
from failgraph.diagnosis.judge.contrast import against_expected, against_habit, against_twins
from failgraph.diagnosis.judge.evaluation import against_expected_answer, evidence_leads
from failgraph.diagnosis.judge.findings import SMALL_RUN, STRONG, Finding, traced_back, violation_findings
from failgraph.diagnosis.judge.flow import Flow, actor_at
from failgraph.diagnosis.judge.leads import find_leads
from failgraph.diagnosis.judge.outline import Twin, outline_of
from failgraph.graph_schema import (
    SURE,
    Category,
    Certainty,
    Evidence,
    Knowledge,
    Suspect,
    ValidationLog,
    Verdict,
)

_MOST_SUSPECTS = 3
_OPEN_TO_DOUBT = SURE - 0.05
_MOST_FOR_A_LEAD = 0.59
_EARLIER_LEAD = 0.6
_LIKELY = 0.28
_LEAST_CHANCE = 0.02
_BLAMES_THE_REQUEST = (Category.UNDERSPECIFIED_INTENT, Category.UNSUPPORTED_INTENT)
_FEEDS_A_CALL = (Category.INVENTED_INFORMATION, Category.MISREAD_TOOL_OUTPUT)


def judge_by_evidence(
    analysis: Analysis, log: ValidationLog, knowledge: Knowledge, twins: Sequence[Twin] = ()
) -> Verdict:
    """The verdict on a failed run. `twins` are passed runs of its task, or of the nearest requests."""
    outline = outline_of(analysis)
    violations = violation_findings(analysis, log, knowledge, outline)
    difference = None
    # A run that is still going has not yet missed anything.
    if analysis.steps and not analysis.partial:
        difference = against_expected(analysis, outline) or against_expected_answer(analysis, outline)
        if difference is None or not difference.explains:
            of_twins = against_twins(analysis, outline, twins)
            difference = of_twins if of_twins and (of_twins.explains or not difference) else difference
    if difference and difference.basis == "contrast":
        # That passed runs managed the same request shows that the request was not at fault.
        violations = [v for v in violations if not (v.cause and v.cause.category in _BLAMES_THE_REQUEST)]
    findings = [*violations, *filter(None, [difference]), *evidence_leads(analysis)]
    critical = _critical(analysis, findings, difference)
    if critical is None and not analysis.partial and not violations:
        critical = against_habit(analysis, knowledge.baseline, twins)
    findings += find_leads(analysis, outline, knowledge, twins)
    found = critical or _likeliest(findings)
    if found is None:
        return _unknown(analysis)
    traced = traced_back(analysis, found)
    suspects = _suspects(analysis, traced, [finding for finding in findings if finding is not found])
    contrast = next((finding.contrast for finding in (found, *findings) if finding.contrast), None)
    verdict = _verdict(
        analysis, traced, [v for v in violations if v is not found and v.weight >= STRONG], suspects
    )
    nearest = max((twin.similarity or 1.0 for twin in twins), default=0.0)
    return verdict.model_copy(update={"contrast": contrast, "twin_similarity": nearest})


def _critical(analysis: Analysis, findings: Sequence[Finding], difference: Finding | None) -> Finding | None:
    """The first failure, where the evidence is strong enough that priors have no say."""
    explaining = [finding for finding in findings if finding.explains]
    if difference and difference.explains:
        # A run that ends in the wrong state failed for that reason, or for a violation that led to it.
        leading = (v for v in explaining if v.basis == "violation" and _leads_to(analysis, v, difference))
        return next(leading, difference)
    if any(f.fatal for f in explaining):
        # Commands fail all the time. A fault that no run survives says more than one of them.
        explaining = [f for f in explaining if f.fatal or not _is_failed_command(analysis, f)]
    first = next((f for f in explaining if not _is_covered_up(analysis, f, explaining)), None)
    if first is None or first.step is None:
        return first
    changed_earlier = difference and difference.chance > STRONG and first.step > (difference.step or 0)
    if changed_earlier and (first.of_form or not first.fatal):
        return difference
    if first.step == analysis.ending.step and len(analysis.steps) > SMALL_RUN:
        # What stopped a long run is seldom the first thing that went wrong in it.
        return next((f for f in findings if f.weight >= _EARLIER_LEAD and f.chance >= _LIKELY), first)
    return first


def _is_failed_command(analysis: Analysis, finding: Finding) -> bool:
    return any(call.failed and call.command for call in analysis.calls_at(finding.step))


def _is_covered_up(analysis: Analysis, error: Finding, findings: Sequence[Finding]) -> bool:
    """A sound run can meet an error and say so. Where the agent reports success, that report is the fault."""
    results = {call.result.index for call in analysis.calls_at(error.step) if call.result and call.failed}
    lies = (f for f in findings if f.fatal and not f.conclusive and (f.step or 0) > (error.step or 0))
    return not error.fatal and any(entry.step in results for lie in lies for entry in lie.evidence)


def _leads_to(analysis: Analysis, violation: Finding, difference: Finding) -> bool:
    assert violation.cause and difference.contrast
    kind, category = difference.contrast.kind, violation.cause.category
    feeds = category in _FEEDS_A_CALL
    if kind == "other_answer":
        return violation.fatal or feeds
    if kind == "missing_call":
        tried = any(call.failed for call in analysis.calls_at(violation.step, difference.tool))
        if category is Category.INTENT_PLAN_MISALIGNMENT:
            return not violation.of_form  # a user's protest follows from the fault
        return violation.fatal or tried
    if violation.step is None or difference.step is None or violation.step > difference.step:
        return False
    if violation.step == difference.step:
        return violation.fatal or feeds
    passed_on = {value for call in analysis.calls_at(difference.step) for _, value in call.values}
    return feeds and any(entry.quote in passed_on for entry in violation.evidence)


def _chances(findings: Sequence[Finding]) -> dict[int, tuple[float, Finding]]:
    """By step, the chance that any kind of evidence is right about it, and the finding that weighs most."""
    by_step: dict[int, dict[str, Finding]] = defaultdict(dict)
    for finding in sorted(findings, key=lambda finding: -finding.chance):
        known = by_step.get(finding.step or 0, {}).values()
        # That a run stopped at a step adds nothing to other evidence against it.
        if finding.step and not (known and any(other.symptom for other in (finding, *known))):
            kind = finding.detail if finding.basis == "flow" else finding.basis
            by_step[finding.step].setdefault(kind, finding)
    return {
        step: (1 - prod(1 - finding.chance for finding in kinds.values()), _foremost(list(kinds.values())))
        for step, kinds in sorted(by_step.items())
    }


def _foremost(findings: Sequence[Finding]) -> Finding:
    """Of those at one step, one that suggests a cause says more than one that does not."""
    return max(findings, key=lambda finding: (finding.cause is not None, finding.chance))


def _likeliest(findings: Sequence[Finding]) -> Finding | None:
    return max(_chances(findings).values(), key=lambda entry: entry[0], default=(0, None))[1]


def _suspects(analysis: Analysis, first: Finding, rest: Sequence[Finding]) -> list[Suspect]:
    """Each suspect gets its share of the chance that those before it leave."""
    if first.step is None:
        return []
    chances = _chances([first, *rest])
    chance = chances.pop(first.step)[0]
    # With few turns to choose from, even a guess is often right.
    guess = _MOST_FOR_A_LEAD / max(1, sum(step.role == "assistant" for step in analysis.steps))
    chance = first.chance if first.explains else min(max(chance * 0.8, guess), _MOST_FOR_A_LEAD)
    ranked, left = [(chance, first)], 1 - chance
    for share, finding in sorted(chances.values(), key=lambda entry: -entry[0])[: _MOST_SUSPECTS - 1]:
        chance = min(left * min(share * 0.7, 0.5), chance)
        left -= chance
        if chance >= _LEAST_CHANCE:
            ranked.append((chance, finding))
    return [
        Suspect(
            step=finding.step,
            agent=actor_at(analysis, finding.step),
            reason=finding.detail,
            basis=finding.basis,
            evidence=finding.evidence,
            confidence=round(chance, 2),
        )
        for chance, finding in ranked
        if finding.step
    ]


def _verdict(
    analysis: Analysis, found: Finding, others: Sequence[Finding], suspects: list[Suspect]
) -> Verdict:
    step = found.step
    flow = Flow(analysis, step) if step else None
    effects = [other for other in others if flow and flow.reaches(other.step)]
    symptom = _symptom(analysis, step, [found, *effects])
    certainty = _certainty(found)
    category = found.cause.category if found.cause else found.hint
    cause = None if certainty == "likely_step" else found.cause
    return Verdict(
        source="rules",
        certainty=certainty,
        step=step,
        agent_at_fault=actor_at(analysis, step) if step else analysis.run.agent,
        category=category,
        root_cause=found.detail if cause else f"The cause is unknown. The likeliest step: {found.detail}",
        title=cause and cause.title,
        explanation=cause and cause.explanation,
        evidence=_distinct_quotes([found, *effects[-1:]]),
        suggested_fix=cause and cause.fix,
        ending=analysis.ending,
        symptom_step=symptom,
        path=flow.path(symptom) if flow and symptom else [],
        constraint_ids=list(dict.fromkeys(f.constraint_id for f in (found, *effects) if f.constraint_id)),
        fingerprint=cause and cause.fingerprint,
        confidence=_confidence(found, others) if found.explains else suspects[0].confidence,
        suspects=suspects,
    )


def _certainty(found: Finding) -> Certainty:
    if found.basis == "violation":
        return "explained" if found.explains else "likely_step"
    return "symptom" if found.cause else "likely_step"


def _symptom(analysis: Analysis, step: int | None, chain: Sequence[Finding]) -> int | None:
    """Where the failure showed: an abnormal end, or else the last step that the evidence reaches."""
    if analysis.ending.kind != "completed" or step is None:
        return max(analysis.ending.step or 0, step or 0) or None
    quoted = [entry.step for finding in chain for entry in finding.evidence if analysis.has_step(entry.step)]
    last = max([step, *quoted])
    errors = [call.result.index for call in analysis.calls_at(last) if call.result and call.failed]
    return max([last, *errors])


def _distinct_quotes(findings: Sequence[Finding]) -> list[Evidence]:
    return list({(entry.step, entry.quote): entry for f in findings for entry in f.evidence}.values())


def _confidence(found: Finding, others: Sequence[Finding]) -> float:
    """Sure takes a plain fact, a high weight, and no fault with another tool that could be the real cause."""
    if found.basis != "violation":
        return _OPEN_TO_DOUBT if found.tool else 0.7
    # How the run then ended follows from the fault.
    rivals = [other for other in others if other.tool != found.tool and (other.tool or not other.of_form)]
    if found.conclusive and not rivals:
        return found.weight
    return round(min(found.weight, _OPEN_TO_DOUBT) * (0.85 if rivals else 1), 3)


def _unknown(analysis: Analysis) -> Verdict:
    ending = analysis.ending
    return Verdict(
        source="rules",
        category=Category.INCONCLUSIVE,
        root_cause="The cause is unknown. The trace holds no step that the agent took.",
        ending=ending,
        symptom_step=None if ending.kind == "completed" else ending.step,
        confidence=0.0,
    )
