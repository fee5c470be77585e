"""Verdicts that do not come from a judge: a caller's, a person's and memory's."""

from failgraph.graph_schema import Category, Fingerprint, GivenDiagnosis, InvalidInput, Run, Source, Verdict
from failgraph.storage.models import Pattern, RootCause
from failgraph.text import mask_values

_MAX_WORDING = 500


def imported_verdict(run: Run, given: GivenDiagnosis, found: Verdict) -> Verdict:
    fingerprint = Fingerprint(key=given.key) if given.key else described(given.mechanism or given.root_cause)
    verdict = restate(run, found, "imported", given.step, given.root_cause, given.category, fingerprint)
    verdict.mechanism = given.mechanism
    return verdict


def remembered_verdict(
    run: Run, found: Verdict, cause: RootCause, pattern: Pattern, step: int | None, confidence: float
) -> Verdict:
    """The cause is memory's. The step is always one of this run."""
    category = None if pattern.category is Category.INCONCLUSIVE else pattern.category
    verdict = restate(run, found, "memory", step, cause.description, category, cause.fingerprint)
    verdict.title, verdict.mechanism, verdict.confidence = cause.title, cause.mechanism, confidence
    verdict.suspects = found.suspects if step == found.step else []
    verdict.certainty, verdict.suggested_fix = cause.votes.certainty, cause.suggested_fix
    return verdict


def described(root_cause: str) -> Fingerprint:
    return Fingerprint(error=mask_values(root_cause).lower()[:_MAX_WORDING])


def restate(
    run: Run,
    found: Verdict,
    source: Source,
    step: int | None,
    root_cause: str,
    category: Category | None,
    fingerprint: Fingerprint | None,
) -> Verdict:
    """Someone else's conclusion. It keeps the evidence of `found` only where both blame the same step."""
    if step is not None and not 1 <= step <= len(run.steps):
        raise InvalidInput(f"step {step} is outside the run, which has {len(run.steps)} steps")
    verdict = Verdict(
        source=source,
        step=step,
        agent_at_fault=run.steps[step - 1].agent if step else None,
        category=category or Category.INCONCLUSIVE,
        root_cause=root_cause,
        fingerprint=fingerprint,
        ending=found.ending,
    )
    if root_cause == found.root_cause and found.certainty != "explained":
        verdict.certainty = found.certainty  # naming the step or the category does not explain it
    if step is not None and step == found.step:
        verdict.category = category or found.category
        verdict.agent_at_fault, verdict.evidence = found.agent_at_fault, found.evidence
        verdict.symptom_step, verdict.path = found.symptom_step, found.path
        verdict.constraint_ids = found.constraint_ids
    if step is None or step == found.step:
        verdict.contrast = found.contrast
    return verdict
