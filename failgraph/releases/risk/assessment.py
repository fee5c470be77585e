"""Put the forecasts for a candidate into a report."""

from collections.abc import Iterator

from failgraph.graph_schema import Run, counted
from failgraph.graph_schema.nodes import DiagnosisNode, RunNode
from failgraph.memory.embeddings import Embedder
from failgraph.memory.patterns import text_to_share
from failgraph.memory.transcripts import load_runs
from failgraph.releases.configs import busiest_configs, difference
from failgraph.releases.counts import Pool
from failgraph.releases.ledger import fix_view
from failgraph.releases.rates import percent
from failgraph.releases.risk.evidence import Evidence, gather, novelties
from failgraph.releases.risk.forecast import (
    MOST_SAMPLES,
    Expectation,
    Forecast,
    forecasts,
    overall_expectation,
)
from failgraph.releases.risk.impact import Impacts
from failgraph.releases.risk.report import Candidate, PastConfig, Risk, RiskReport, UndoneFix
from failgraph.releases.risk.reverts import Rewordings
from failgraph.storage.protocol import Reader

RISKS_WITH_EXAMPLES = 25
EXAMPLES = 3
MOST_REVERTS = 5
MOST_NAMED = 20
SMALLEST_RELEASE = 20
LARGEST_RELEASE = 500


def assess_risk(tx: Reader, embedder: Embedder, team: str, candidate: Candidate) -> RiskReport:
    evidence = gather(tx, team, candidate)
    risks, notes = [], []
    rewordings = Rewordings(embedder)
    ranked = sorted(forecasts(evidence, rewordings), key=lambda each: _urgency(each, team))
    for rank, forecast in enumerate(ranked):
        is_ours = forecast.past.history.team == team
        examples = example_runs(tx, forecast) if is_ours and rank < RISKS_WITH_EXAMPLES else []
        if gone := _tools_gone(tx, evidence, forecast, examples):
            if forecast.past is evidence.own:
                title = forecast.past.history.patterns[forecast.pattern_id].title
                notes.append(f'"{title}" is left out, since the candidate has no tool {", ".join(gone)}.')
        else:
            risks.append(_risk(evidence, forecast, examples))

    own = evidence.own
    overall = overall_expectation(evidence, ranked)
    impacts = Impacts(evidence, ranked, rewordings)
    unfamiliar = list(novelties(evidence, candidate))
    report = RiskReport(
        agent=candidate.agent,
        has_history=bool(risks) or any(sample.team == team for sample in evidence.samples),
        summary="",
        failure_rate=overall.rate if overall else None,
        failure_interval=list(overall.interval(_release_size(evidence))) if overall else None,
        unexplained_rate=_unexplained(evidence, overall) if overall else None,
        coverage=Pool(each.counts for each in evidence.own_samples[:MOST_SAMPLES]).coverage
        if own.with_runs
        else None,
        familiar=not unfamiliar,
        unfamiliar_because=unfamiliar,
        candidate_runs=sum(sample.counts.runs for sample in evidence.own_samples if not sample.distance),
        latest_release=own.latest.release or None,
        changes=difference(own.setup(own.latest), evidence.setup) if own.latest.runs else None,
        impacts=impacts.changes,
        warnings=list(impacts.warnings()),
        smoke_test=impacts.smoke_test(),
        risks=risks,
        notes=[*unfamiliar, *_caveats(evidence, candidate), *notes],
    )
    report.summary = _summary(report)
    return report


def _release_size(evidence: Evidence) -> int:
    return min(max(evidence.usual_runs, SMALLEST_RELEASE), LARGEST_RELEASE)


def _unexplained(evidence: Evidence, overall: Expectation) -> float:
    counted = [sample.counts for sample in evidence.own_samples if sample.has_outcomes][:MOST_SAMPLES]
    shares = zip(overall.shares, counted, strict=True)
    parts = [
        (share * each.unexplained / each.runs, share * each.failed / each.runs) for share, each in shares
    ]
    unexplained, failed = map(sum, zip(*parts, strict=True))
    return float(overall.rate * unexplained / failed) if failed else 0.0


def _urgency(forecast: Forecast, team: str) -> tuple[bool, bool, float]:
    pattern = forecast.past.history.patterns[forecast.pattern_id]
    return pattern.muted and pattern.team == team, forecast.undone is None, -forecast.estimate.rate


def _tools_gone(tx: Reader, evidence: Evidence, forecast: Forecast, examples: list[RunNode]) -> list[str]:
    """The tools that every case of the pattern needed, if the candidate has none of them."""
    offered, past = evidence.setup.tool_names, forecast.past
    if not offered:
        return []
    had = {name for counts in forecast.sources for name in past.setup(counts).tool_names}
    if had and had <= offered:
        return []
    named = [cause.fingerprint.tool for cause in past.history.causes[forecast.pattern_id]]
    cases = [{name} for name in named if name]
    if not all(named):
        cases += tools_at_fault(tx, examples) or [set()]
    needed = set().union(*cases)
    # A call to a tool that never existed can happen with any tool set.
    if not all(cases) or needed & offered or (had and not needed <= had):
        return []
    return sorted(needed)


def _risk(evidence: Evidence, forecast: Forecast, examples: list[RunNode]) -> Risk:
    past, pattern_id = forecast.past, forecast.pattern_id
    history = past.history
    pattern = history.patterns[pattern_id]
    is_ours = history.team == evidence.own.history.team
    causes = history.causes[pattern_id]
    title, root_cause = pattern.title, causes[0].description
    if not is_ours:
        title = root_cause = text_to_share(pattern, causes)
    guess = forecast.estimate
    low, high = guess.interval(_release_size(evidence))
    if forecast.undone and all(sample.distance for sample in forecast.samples):
        # No release has tried this way of undoing the fix, and it may do no harm.
        low = min(low, forecast.undone.after.rate(pattern_id).rate)
    rate_known = all(sample.has_rates for sample in forecast.samples)
    if rate_known and not any(sample.has_outcomes for sample in forecast.samples):
        high = 1.0
    fix = fix_view(history, forecast.helped, past.setups) if forecast.helped else None
    undone = forecast.undone and UndoneFix(
        fix=fix_view(history, forecast.undone, past.setups), changes=forecast.reverts
    )
    return Risk(
        pattern_id=pattern_id,
        key=history.key_of(pattern_id),
        title=title,
        root_cause=root_cause,
        category=pattern.category,
        muted=pattern.muted and is_ours,
        expected_rate=guess.rate,
        interval=[low if rate_known else 0.0, high],
        rate_known=rate_known,
        reasons=[*_fix_reasons(evidence, forecast), *_rate_reasons(evidence, forecast, rate_known)],
        undone_fix=undone,
        fix=fix.for_other_teams() if fix and not is_ours else fix,
        configs=list(_configs(forecast)) if is_ours else [],
        example_runs=[run.id for run in examples],
        shared_by=None if is_ours else history.team,
    )


def _configs(forecast: Forecast) -> Iterator[PastConfig]:
    for sample, share in zip(forecast.samples, forecast.estimate.shares, strict=True):
        counts = sample.counts
        config_id = next(iter(busiest_configs(counts.tallies)))
        yield PastConfig(
            config_id=config_id,
            agent=sample.agent,
            release=counts.release or None,
            model=next(tally.model for tally in counts.tallies if tally.config_id == config_id),
            runs=counts.runs,
            pattern_runs=counts.patterns[forecast.pattern_id],
            weight=share,
        )


def _fix_reasons(evidence: Evidence, forecast: Forecast) -> Iterator[str]:
    if undone := forecast.undone:
        for change in forecast.reverts[:MOST_REVERTS]:
            yield f"Undoes the fix from {undone.fix.release}: the candidate {change}."
    elif helped := forecast.helped:
        if forecast.past is not evidence.own:
            yield f"What helped there: {helped.fix.description}"
        else:
            yield f"The candidate keeps the fix from {helped.fix.release}: {helped.fix.description}"


def _rate_reasons(evidence: Evidence, forecast: Forecast, rate_known: bool) -> Iterator[str]:
    history = forecast.past.history
    if history.team != evidence.own.history.team:
        yield f"Shared by the team {history.team}, which saw it with similar tools or a similar domain."
    elif forecast.past is not evidence.own:
        yield f"Borrowed from the agent {history.agent}, which has similar tools or a similar domain."
    else:
        same = [sample.counts for sample in forecast.samples if not sample.distance]
        others = [sample.counts for sample in forecast.samples if sample.distance]
        which = " without the fix" if forecast.undone else " with the fix" if forecast.helped else ""
        for releases, configs in ((same, "this very config"), (others, "other configs")):
            if releases:
                yield f"In {Pool(releases).rate(forecast.pattern_id)} of the runs of {configs}{which}."
    if not rate_known:
        yield "Only failures were sent, so this is its share of the failures and the true rate is lower."
    elif not any(sample.has_outcomes for sample in forecast.samples):
        yield "Too few of those runs have an outcome, so the true rate may be higher."


def _summary(report: RiskReport) -> str:
    if not report.has_history:
        return "No relevant history, so the risk is unknown: no past run has this agent, tools or domain."
    watched = [risk for risk in report.risks if not risk.muted]
    parts = []
    if undone := sum(risk.undone_fix is not None for risk in watched):
        parts.append(f"The candidate undoes the fix of {counted(undone, 'pattern')}.")
    if not report.familiar:
        parts.append("It is far from anything that ran, so the rates may not hold for it.")
    if report.failure_rate is None or report.failure_interval is None:
        parts.append(
            "The failure rate is unknown, since too few runs have an outcome or only failures were sent."
        )
    else:
        low, high = map(percent, report.failure_interval)
        parts.append(f"Expect {percent(report.failure_rate)} of runs to fail ({low} to {high}).")
    if expected := [risk.expected_rate for risk in watched if risk.expected_rate]:
        parts.append(
            f"Of {counted(len(expected), 'known pattern')}, the most common is in {percent(max(expected))}."
        )
    else:
        parts.append("No known pattern is expected. Failures that were never seen cannot be foreseen.")
    return " ".join(parts)


def _caveats(evidence: Evidence, candidate: Candidate) -> Iterator[str]:
    if candidate.tools == []:
        yield "The list of tools is empty, and was taken as unchanged."
    own = evidence.own_samples
    latest = [each for each in own if each.counts.release == evidence.own.latest.release]
    if any(each.has_outcomes for each in own) and latest and not any(each.has_outcomes for each in latest):
        lack = "too few or one-sided outcomes" if latest[0].has_rates else "only failures"
        yield f"The latest runs have {lack}, so the failure rate is that of earlier ones."
    tried = {tool.name for config in evidence.own.setups.configs.values() for tool in config.tools}
    if tried and (untried := sorted(evidence.setup.tool_names - tried)):
        more = f" and {len(untried) - MOST_NAMED:,} more" * (len(untried) > MOST_NAMED)
        yield f"Nothing is known of the new tools: {', '.join(untried[:MOST_NAMED])}{more}."


def example_runs(tx: Reader, forecast: Forecast) -> list[RunNode]:
    """The newest runs of the closest config that had the pattern, unless they were pruned."""
    history = forecast.past.history
    causes = [cause.id for cause in history.causes[forecast.pattern_id]]
    tallies = (tally for counts in forecast.sources for tally in counts.tallies)
    for tally in tallies:
        if had := [cause_id for cause_id in causes if cause_id in tally.causes]:
            return tx.find(
                RunNode,
                root_cause_id=max(had, key=lambda cause_id: tally.causes[cause_id].runs),
                tally_id=tally.id,
                order_by="received_at",
                descending=True,
                limit=EXAMPLES,
            )
    return []


def tools_at_fault(tx: Reader, runs: list[RunNode]) -> list[set[str]]:
    """For each run, the tools at its critical step. A cause given in words names no tool of its own."""
    diagnoses = tx.get_many(DiagnosisNode, filter(None, (run.diagnosis_id for run in runs)))
    loaded = load_runs(tx, [run.id for run in runs])
    return [_tools_at(loaded[found.run_id], found.step) for found in diagnoses.values()]


def _tools_at(run: Run, index: int | None) -> set[str]:
    steps = [step for step in run.steps if step.index == index]
    return {
        name for step in steps for name in (step.tool_name, *(call.name for call in step.tool_calls)) if name
    }
