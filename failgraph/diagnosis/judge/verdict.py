"""Find the first failure that a run never recovered from, or else the steps most likely to be it."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod

from failgraph.analysis import Analysis
from failgraph.checks import Precedence
from failgraph.diagnosis.judge.contrast import against_expected, against_habit, against_twins
from failgraph.diagnosis.judge.evaluation import against_expected_answer, named_by_evidence
from failgraph.diagnosis.judge.findings import Finding
from failgraph.diagnosis.judge.flow import Flow, actor_at
from failgraph.diagnosis.judge.outline import Outline, Twin, outline_of
from failgraph.diagnosis.judge.suspects import find_suspects
from failgraph.diagnosis.judge.violations import STRONG, Breach, find_breaches, traced_back
from failgraph.graph_schema import (
    SURE,
    Category,
    Evidence,
    Knowledge,
    Suspect,
    ValidationLog,
    Verdict,
)

_MOST_SUSPECTS = 3
_OPEN_TO_DOUBT = SURE - 0.05
_MOST_FOR_A_GUESS = 0.59
_LEAST_CHANCE = 0.02
_BLAMES_THE_REQUEST = (Category.UNDERSPECIFIED_INTENT, Category.UNSUPPORTED_INTENT)
_FEEDS_A_CALL = (Category.INVENTED_INFORMATION, Category.MISREAD_TOOL_OUTPUT)


def judge_by_evidence(
    analysis: Analysis, log: ValidationLog, knowledge: Knowledge, twins: Sequence[Twin] = ()
) -> Verdict:
    """The verdict on a failed run. `twins` are passed runs of its task, or of the nearest requests."""
    outline, turn = outline_of(analysis), analysis.run.failed_turn
    breaches = find_breaches(analysis, log, knowledge, open_ended=outline.is_open_ended)
    difference = _difference(analysis, outline, twins)
    if turn:  # a thumb says which turn went wrong
        breaches = [breach for breach in breaches if breach.step in turn]
        difference = difference if difference and difference.step in turn else None
    if difference and difference.basis == "contrast":
        # That passed runs managed the same request shows that the request was not at fault.
        breaches = [breach for breach in breaches if breach.cause.category not in _BLAMES_THE_REQUEST]
    evaluated = list(named_by_evidence(analysis))
    critical = _critical(analysis, breaches, difference) or next((f for f in evaluated if f.decisive), None)
    if critical is None and not analysis.partial and not breaches:
        critical = against_habit(analysis, knowledge.baseline, twins)
    findings = [*breaches, *filter(None, [difference]), *evaluated]
    findings += find_suspects(analysis, outline, twins)
    findings = [finding for finding in findings if turn and finding.step in turn] or findings
    found = critical or _likeliest(findings)
    if found is None:
        return _unknown(analysis)
    traced = traced_back(analysis, found) if isinstance(found, Breach) else found
    suspects = _suspects(analysis, traced, [finding for finding in findings if finding is not found])
    others = [breach for breach in breaches if breach is not found and breach.weight >= STRONG]
    verdict = _verdict(analysis, traced, others, suspects)
    verdict.contrast = next((finding.contrast for finding in (found, *findings) if finding.contrast), None)
    verdict.twin_similarity = max((twin.similarity or 1.0 for twin in twins), default=0.0)
    return verdict


def _difference(analysis: Analysis, outline: Outline, twins: Sequence[Twin]) -> Finding | None:
    if analysis.partial or not analysis.steps:  # a run that is still going has not yet missed anything
        return None
    of_key = against_expected(analysis, outline) or against_expected_answer(analysis, outline)
    if of_key and of_key.decisive:
        return of_key
    of_twins = against_twins(analysis, outline, twins)
    return of_twins if of_twins and (of_twins.decisive or not of_key) else of_key


def _critical(analysis: Analysis, breaches: Sequence[Breach], difference: Finding | None) -> Finding | None:
    """The first failure, where the evidence is strong enough that priors have no say."""
    decisive = [breach for breach in breaches if breach.decisive]
    if difference and difference.decisive:
        # A run that ends in the wrong state failed for that reason, or for a violation that led to it.
        return next((breach for breach in decisive if _leads_to(analysis, breach, difference)), difference)
    if proofs := [breach for breach in decisive if breach.proves]:
        decisive = [
            breach for breach in decisive if breach.proves or not _is_outranked(analysis, breach, proofs)
        ]
    first = next(iter(decisive), None)
    if first is None or first.step is None:
        return first
    changed_earlier = difference and difference.chance > STRONG and first.step > (difference.step or 0)
    if changed_earlier and (first.is_about_form or not first.proves):
        return difference
    return first


def _is_outranked(analysis: Analysis, hint: Breach, proofs: Sequence[Breach]) -> bool:
    """A sound run can meet an error. A proof says more, above all that the agent then reported success."""
    failed = [call for call in analysis.calls_at(hint.step) if call.failed]
    results = {call.result.index for call in failed if call.result}
    claims = (proof for proof in proofs if proof.check.precedence is Precedence.CLAIM)
    is_covered_up = any(entry.step in results for claim in claims for entry in claim.evidence)
    return is_covered_up or any(call.command for call in failed)


def _leads_to(analysis: Analysis, breach: Breach, difference: Finding) -> bool:
    assert difference.contrast
    kind, feeds = difference.contrast.kind, breach.cause.category in _FEEDS_A_CALL
    if kind == "missing_call":
        return breach.proves or any(call.failed for call in analysis.calls_at(breach.step, difference.tool))
    if kind == "other_answer" or breach.step == difference.step:
        return breach.proves or feeds
    if breach.step is None or difference.step is None or breach.step > difference.step:
        return False
    passed_on = {value for call in analysis.calls_at(difference.step) for _, value in call.values}
    return feeds and any(entry.quote in passed_on for entry in breach.evidence)


def _chances(findings: Sequence[Finding]) -> dict[int, tuple[float, Finding]]:
    """By step, the chance that any kind of evidence is right about it, and the finding that weighs most."""
    by_step: dict[int, dict[str, Finding]] = defaultdict(dict)
    for finding in sorted(findings, key=lambda finding: -finding.chance):
        if finding.step:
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
    guess = _MOST_FOR_A_GUESS / max(1, sum(step.role == "assistant" for step in analysis.steps))
    chance = first.chance if first.decisive else min(max(chance * 0.8, guess), _MOST_FOR_A_GUESS)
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
    analysis: Analysis, found: Finding, others: Sequence[Breach], suspects: list[Suspect]
) -> Verdict:
    step = found.step
    flow = Flow(analysis, step) if step else None
    effects = [other for other in others if flow and flow.reaches(other.step)]
    symptom = _where_it_showed(analysis, step, [found, *effects])
    certainty = found.certainty if found.cause else "likely_step"
    category = found.cause.category if found.cause else found.category
    cause = None if certainty == "likely_step" else found.cause
    return Verdict(
        source="rules",
        certainty=certainty,
        step=step,
        agent_at_fault=actor_at(analysis, step) if step else analysis.run.agent,
        category=category,
        root_cause=found.detail if cause else f"The cause is unknown. The likeliest step: {found.detail}",
        title=cause and cause.title,
        mechanism=cause and cause.mechanism,
        explanation=cause and cause.explanation,
        evidence=_distinct_quotes([found, *effects[-1:]]),
        suggested_fix=cause.fix if cause and certainty == "explained" else None,
        ending=analysis.ending,
        symptom_step=symptom,
        path=flow.path(symptom) if flow and symptom else [],
        constraint_ids=list(dict.fromkeys(f.check.id for f in (found, *effects) if isinstance(f, Breach))),
        fingerprint=cause and cause.fingerprint,
        confidence=_confidence(found, others) if found.decisive else suspects[0].confidence,
        suspects=suspects,
    )


def _where_it_showed(analysis: Analysis, step: int | None, chain: Sequence[Finding]) -> int | None:
    """An abnormal end, or else the last step that the evidence reaches."""
    if analysis.ending.kind != "completed" or step is None:
        return max(analysis.ending.step or 0, step or 0) or None
    quoted = [entry.step for finding in chain for entry in finding.evidence if analysis.has_step(entry.step)]
    last = max([step, *quoted])
    errors = [call.result.index for call in analysis.calls_at(last) if call.result and call.failed]
    return max([last, *errors])


def _distinct_quotes(findings: Sequence[Finding]) -> list[Evidence]:
    return list({(entry.step, entry.quote): entry for f in findings for entry in f.evidence}.values())


def _confidence(found: Finding, others: Sequence[Breach]) -> float:
    """Sure takes a plain fact, a high weight, and no fault with another tool that could be the real cause."""
    if not isinstance(found, Breach):
        return _OPEN_TO_DOUBT if found.tool else 0.7
    # How the run then ended follows from the fault.
    rivals = [
        other for other in others if other.tool != found.tool and (other.tool or not other.is_about_form)
    ]
    if found.check.conclusive and not rivals:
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
