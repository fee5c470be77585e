"""The LLM judge: two calls for a run, and no answer is believed until it has been checked against the run."""

from collections.abc import Sequence
from dataclasses import dataclass

from failgraph.analysis import Analysis
from failgraph.checks.cel import CelSandbox
from failgraph.diagnosis.judge import Twin, closest_twins
from failgraph.diagnosis.judge.flow import Flow, actor_at
from failgraph.diagnosis.llm.expectations import expectations_for
from failgraph.diagnosis.llm.judge_prompt import MAX_PATTERNS, JudgePrompt, RuleCheck, VerdictReply
from failgraph.graph_schema import (
    DESCRIBED,
    Category,
    Constraint,
    Evaluation,
    Evidence,
    Fingerprint,
    Knowledge,
    Run,
    Step,
    Suspect,
    ValidationLog,
    Verdict,
    mask_values,
    one_line,
)
from failgraph.llm.errors import LlmError, LlmUnavailable, RejectedReply
from failgraph.llm.quotes import find_evidence
from failgraph.llm.session import Session

CALLS_PER_RUN = 2


# Both are below SURE: a model's word alone never proves that a failure is back.
_CONFIDENCE_ALONE = 0.6
_CONFIDENCE_AGREED = 0.8


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    log: ValidationLog
    """The given log, the per-run constraints, and the judge's evaluations of the rules without CEL."""
    pattern_id: str | None = None
    """The known pattern that the judge says is the same failure."""
    postponed: bool = False
    """The server was down, so the run should be judged again later."""


def judge_with_llm(
    session: Session,
    sandbox: CelSandbox,
    analysis: Analysis,
    log: ValidationLog,
    knowledge: Knowledge,
    fallback: Verdict,
    twins: Sequence[Twin] = (),
) -> Judgement:
    """When the LLM fails, the verdict is `fallback` with the reason in its `llm_error`."""
    try:
        expected = _expectations(session, sandbox, analysis.run)
        expected = [rule for rule in expected if rule.id not in knowledge.disabled]
        checked = _without_earlier_judging(log).joined(sandbox.evaluate(analysis, expected))
        in_words = {
            rule.id: rule
            for rule in [*expected, *knowledge.constraints]
            if not rule.assertion_cel and rule.id not in knowledge.disabled
        }
        # Where not all fit, the policy's rules give way: the judge reads the policy itself anyway.
        open_rules = sorted(in_words.values(), key=lambda rule: rule.source == "policy")
        patterns = knowledge.patterns[:MAX_PATTERNS]
        contrasted = fallback.contrast and fallback.contrast.twin_id
        twin = max(closest_twins(twins), key=lambda twin: twin.id == contrasted, default=None)
        prompt = JudgePrompt(
            analysis, checked, open_rules, patterns, knowledge.baseline, _suspects(fallback), twin
        )
        return session.ask(prompt.question(), lambda reply: _judgement(reply, prompt, fallback))
    except LlmError as error:
        verdict = fallback.model_copy(update={"llm_error": str(error)})
        return Judgement(verdict, log, postponed=isinstance(error, LlmUnavailable))


def _expectations(session: Session, sandbox: CelSandbox, run: Run) -> list[Constraint]:
    """The judge can do without them. A server that is down is not asked a second time."""
    try:
        return expectations_for(session, sandbox, run)
    except RejectedReply:
        return []


def _without_earlier_judging(log: ValidationLog) -> ValidationLog:
    """A run that is judged again brings its stored log, and the judge must not read its own last answer."""
    kept = {
        rule.id: rule
        for rule in log.constraints.values()
        if rule.source != "run" and (rule.assertion_cel or rule.source not in ("policy", "user"))
    }
    evaluations = [evaluation for evaluation in log.evaluations if evaluation.constraint_id in kept]
    return ValidationLog(evaluations=evaluations, constraints=kept)


def _suspects(fallback: Verdict) -> dict[int, str]:
    # A person's or another tool's verdict is an answer key: it may not even shape the prompt.
    if fallback.source != "rules":
        return {}
    suspected = (suspect.step for suspect in fallback.suspects)
    steps = [step for step in (fallback.step, fallback.symptom_step, *suspected) if step]
    return dict.fromkeys(steps, "") | {cited.step: cited.quote for cited in fallback.evidence}


def _judgement(reply: VerdictReply, prompt: JudgePrompt, fallback: Verdict) -> Judgement:
    checks = {check.rule: check for check in reply.checks}
    evaluations = [
        _evaluation(rule, checks.get(number), prompt.analysis.run)
        for number, rule in enumerate(prompt.open_rules, 1)
    ]
    judged = ValidationLog(evaluations=evaluations, constraints={rule.id: rule for rule in prompt.open_rules})
    log = prompt.log.joined(judged)
    verdict = checked_verdict(reply, prompt.analysis, log, fallback)
    recognised = verdict.category != Category.INCONCLUSIVE and 1 <= reply.same_as <= len(prompt.patterns)
    return Judgement(verdict, log, prompt.patterns[reply.same_as - 1].id if recognised else None)


def _evaluation(rule: Constraint, check: RuleCheck | None, run: Run) -> Evaluation:
    if check is None:
        return Evaluation(constraint_id=rule.id, status="error", detail="The judge did not check this rule.")
    if check.status != "violated":
        return Evaluation(constraint_id=rule.id, status=check.status)
    evidence = find_evidence(run, check.step, check.quote)
    if evidence is None or not 0 <= check.step <= len(run.steps):
        detail = "The judge saw a violation, but its step or its quote is not in the run."
        return Evaluation(constraint_id=rule.id, status="error", detail=detail)
    return Evaluation(
        constraint_id=rule.id,
        status="violated",
        step=check.step or evidence.step,
        detail=f"Broke the rule: {rule.assertion}",
        evidence=[evidence],
    )


def checked_verdict(
    reply: VerdictReply, analysis: Analysis, log: ValidationLog, fallback: Verdict
) -> Verdict:
    """Raises `RejectedReply` for a step outside the run or a quote that is not in it."""
    run = analysis.run
    if not reply.root_cause:
        raise RejectedReply("the LLM judge gave no root cause")
    if reply.category == Category.INCONCLUSIVE:
        is_lead = fallback.certainty == "likely_step"
        return Verdict(
            source="llm",
            category=reply.category,
            root_cause=one_line(reply.root_cause),
            step=fallback.step if is_lead else None,
            ending=fallback.ending,
            confidence=0.0,
            suspects=fallback.suspects if is_lead else [],
            contrast=fallback.contrast,
        )
    named = [reply.step, *(citation.step for citation in reply.evidence)]
    if not all(1 <= number <= len(run.steps) for number in named):
        raise RejectedReply("the LLM judge named a step outside the run")
    step = run.steps[reply.step - 1]
    title = one_line(mask_values(reply.title or reply.root_cause), 100).rstrip(".")
    agreed = (fallback.step, fallback.category) == (reply.step, reply.category)
    symptom = reply.symptom_step if reply.step <= reply.symptom_step <= len(run.steps) else reply.step
    described = Fingerprint(mechanism=DESCRIBED, tool=_tool(step), error=title.lower())
    confidence = max(fallback.confidence, _CONFIDENCE_AGREED) if agreed else _CONFIDENCE_ALONE
    return Verdict(
        source="llm",
        step=reply.step,
        agent_at_fault=actor_at(analysis, reply.step),
        category=reply.category,
        root_cause=one_line(reply.root_cause),
        title=title,
        evidence=_evidence(reply, run),
        suggested_fix=one_line(reply.suggested_fix) or (fallback.suggested_fix if agreed else None),
        ending=fallback.ending,
        symptom_step=symptom,
        path=Flow(analysis, reply.step).path(symptom),
        constraint_ids=list(dict.fromkeys(v.constraint_id for v in log.violations if v.step == reply.step)),
        fingerprint=fallback.fingerprint if agreed and fallback.fingerprint else described,
        explanation=fallback.explanation if agreed else None,
        confidence=confidence,
        suspects=_llm_suspects(reply, analysis, fallback, confidence),
        contrast=fallback.contrast,
    )


def _llm_suspects(
    reply: VerdictReply, analysis: Analysis, fallback: Verdict, confidence: float
) -> list[Suspect]:
    """The LLM's step, and then the evidence judge's within the chance that it leaves."""
    named = Suspect(
        step=reply.step,
        agent=actor_at(analysis, reply.step),
        reason=one_line(reply.root_cause),
        basis="llm",
        evidence=_evidence(reply, analysis.run),
        confidence=confidence,
    )
    rest = [
        suspect.model_copy(update={"confidence": round(suspect.confidence * (1 - confidence), 2)})
        for suspect in fallback.suspects
        if suspect.step != reply.step
    ]
    return [named, *rest[:2]]


def _evidence(reply: VerdictReply, run: Run) -> list[Evidence]:
    evidence = []
    for citation in reply.evidence:
        found = find_evidence(run, citation.step, citation.quote)
        if found is None:
            raise RejectedReply("the LLM judge quoted text that is not in the run")
        if found not in evidence:
            evidence.append(found)
    if not evidence:
        raise RejectedReply("the LLM judge gave no evidence")
    return evidence


def _tool(step: Step) -> str | None:
    return step.tool_calls[0].name if step.tool_calls else step.tool_name
