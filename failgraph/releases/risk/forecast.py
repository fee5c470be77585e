"""Choose the past runs that tell how often the candidate will fail, and weigh them into a rate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from failgraph.releases.counts import ALL, FEWEST_OUTCOMES, Counts, Failures
from failgraph.releases.effects import FixEvidence, weigh_fixes, working
from failgraph.releases.rates import Share, z_score
from failgraph.releases.risk.evidence import AgentPast, Evidence, Sample
from failgraph.releases.risk.reverts import FixChange, Rewordings

MOST_SAMPLES = 12
PATTERN_SPREAD = 0.007
"""How far a rate moves between configs at distance one, as a share of its greatest possible variance."""
OVERALL_SPREAD = 0.1
"""The same for the failure rate, since a config makes all its patterns more or less common together."""
RELEASE_SPREAD = 0.002
"""The same between releases of one config, since code and traffic change too."""
NEAR = 0.1
"""A config at this distance counts half as much as the same config does."""
DECAY = 0.85
SHIFT_ERRORS = 3.0
COVERAGE = 0.9
RARE_CASES = 5
DISCOUNT = 0.5
"""Taken off a rare pattern's cases, as in a language model: we know of it because it was lucky to show."""


@dataclass(frozen=True)
class Expectation:
    rate: float
    worth: float
    """As so many runs of the candidate."""
    shares: list[float]
    """Each sample's."""

    def interval(self, runs: int) -> tuple[float, float]:
        """Where the rate of the next `runs` runs should fall: the likeliest counts of a beta-binomial."""
        from scipy.special import betaln

        # Jeffreys' prior keeps room for a pattern never seen.
        hits, misses = self.rate * self.worth + 0.5, (1 - self.rate) * self.worth + 0.5
        counts = np.arange(runs + 1)
        logs = betaln(counts + hits, runs - counts + misses) - betaln(counts + 1, runs - counts + 1)
        likeliest = np.argsort(-logs, kind="stable")
        held = np.cumsum(np.exp(logs - logs.max())[likeliest])
        # Counts come in steps, and rounding each interval up would make them hold nearly always.
        chosen = likeliest[: np.abs(held / held[-1] - COVERAGE).argmin() + 1]
        return min(float(chosen.min() / runs), self.rate), max(float(chosen.max() / runs), self.rate)


def expectation(failures: Failures, samples: Sequence[Sample]) -> Expectation:
    """`samples` are the closest first. Each counts for less, so that many distant ones cannot outvote it."""
    spread = PATTERN_SPREAD if isinstance(failures, str) else OVERALL_SPREAD
    nearest = min(sample.distance for sample in samples)
    seen = [_observed(failures, sample) for sample in samples]
    # Runs of another config are worth only so much, however many they are.
    weights = [
        DECAY**rank
        * (nearest + NEAR)
        / (sample.distance + NEAR)
        / (1 / share.runs + RELEASE_SPREAD + spread * sample.distance)
        for rank, (sample, share) in enumerate(zip(samples, seen, strict=True))
    ]
    for rank in _outdated(samples, seen):
        weights[rank] = 0.0
    worth = sum(weights)
    shares = [weight / worth for weight in weights]
    rate = sum(weight * share.rate for weight, share in zip(shares, seen, strict=True))
    cases = sum(sample.pool.seen(failures) for sample in samples)
    if isinstance(failures, str) and 0 < cases <= RARE_CASES and samples[0].has_outcomes:
        rate *= 1 - DISCOUNT / cases
    return Expectation(min(rate, 1.0), 1 / (1 / worth + spread * nearest), shares)


def _outdated(samples: Sequence[Sample], seen: Sequence[Share]) -> Iterator[int]:
    """The ranks of a config's releases from before its rate clearly moved, as it does when code changes."""
    since: dict[object, Share | None] = {}
    for rank, (sample, share) in enumerate(zip(samples, seen, strict=True)):
        later = since.get(sample.configs, Share(0, 0))
        if later is None or (later.runs >= FEWEST_OUTCOMES and abs(z_score(later, share)) >= SHIFT_ERRORS):
            since[sample.configs] = None
            yield rank
        else:
            since[sample.configs] = Share(later.cases + share.cases, later.runs + share.runs)


def _observed(failures: Failures, sample: Sample) -> Share:
    pool = sample.pool
    seen = pool.share(pool.seen(failures))
    if pool.estimate is None or sample.hides_failures:
        return seen
    estimated = pool.estimated(failures, pool.estimate)
    return (
        estimated
        if pool.confirmed(failures) or failures == ALL
        else Share(seen.rate * estimated.runs, estimated.runs)
    )


def overall_expectation(evidence: Evidence, found: Sequence["Forecast"]) -> Expectation | None:
    """Of the failure rate, from the agent's own runs with outcomes, less or plus what its fixes decide."""
    samples = [sample for sample in evidence.own_samples if sample.has_outcomes][:MOST_SAMPLES]
    if not samples:
        return None
    overall = expectation(ALL, samples)
    rate = overall.rate
    for forecast in found:
        if (
            (forecast.undone or forecast.helped)
            and forecast.past is evidence.own
            and all(sample.has_outcomes for sample in forecast.samples)
        ):
            shares = zip(overall.shares, samples, strict=True)
            counted = sum(share * _observed(forecast.pattern_id, sample).rate for share, sample in shares)
            rate += (max if forecast.undone else min)(forecast.estimate.rate - counted, 0.0)
    return replace(overall, rate=min(max(rate, 0.0), 1.0))


@dataclass
class Forecast:
    pattern_id: str
    past: AgentPast
    """The agent whose history has the pattern: the candidate's own, or else one that lends it."""
    samples: list[Sample] = field(default_factory=list)
    helped: FixEvidence | None = None
    undone: FixEvidence | None = None
    reverts: list[str] = field(default_factory=list)

    @cached_property
    def estimate(self) -> Expectation:
        return expectation(self.pattern_id, self.samples)

    @property
    def showing(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.counts.patterns[self.pattern_id]]

    @property
    def sources(self) -> list[Counts]:
        """Where its runs are, the closest first. For a pattern that stays fixed, before the fix."""
        return [sample.counts for sample in self.showing] or (self.helped.prior if self.helped else [])


def forecasts(evidence: Evidence, rewordings: Rewordings) -> Iterator[Forecast]:
    by_agent: dict[tuple[str, str], list[Sample]] = {}
    for sample in evidence.samples:
        by_agent.setdefault((sample.team, sample.agent), []).append(sample)
    team = evidence.own.history.team
    own = evidence.own_samples
    known = {pattern_id for sample in own for pattern_id in sample.counts.patterns}
    for pattern_id in sorted(known):
        forecast = _own(pattern_id, evidence, own, rewordings)
        if forecast.showing or (forecast.samples and forecast.helped):
            yield forecast

    for lender in evidence.lenders:
        history = lender.history
        lent = [sample for sample in evidence.samples[len(own) :] if sample.team == history.team]
        seen = {name for sample in by_agent[history.team, history.agent] for name in sample.counts.patterns}
        for pattern_id in sorted(seen - known):
            if history.team == team or history.patterns[pattern_id].shared:
                forecast = _borrowed(pattern_id, lender, lent, evidence, rewordings)
                if forecast.showing:
                    known.add(pattern_id)
                    # The agent's own runs never had it, which counts too.
                    alike = [
                        sample for sample in own if sample.has_outcomes and forecast.samples[0].has_rates
                    ]
                    forecast.samples[:0] = alike[:MOST_SAMPLES]
                    yield forecast


def _own(pattern_id: str, evidence: Evidence, samples: list[Sample], rewordings: Rewordings) -> Forecast:
    past = evidence.own
    found = weigh_fixes(past.history, pattern_id, past.lineage) if pattern_id in past.history.fixed else []
    forecast = Forecast(pattern_id, past, helped=working(found))
    for weighed in reversed(found):
        changed = _fix_change(past, weighed, rewordings) if weighed.state != "did_not_work" else None
        if changed and (reverts := changed.undone_by(evidence.setup)):
            forecast.undone, forecast.reverts = weighed, reverts
            break

    releases: list[Counts] = []
    if undone := forecast.undone:
        releases = [*(undone.prior or filter(None, [undone.previous])), *undone.returns]
    elif helped := forecast.helped:
        changed = _fix_change(past, helped, rewordings)
        # A return says nothing against the fix if that release had dropped it.
        in_spite = [
            counts for counts in helped.returns if not (changed and changed.undone_by(past.setup(counts)))
        ]
        releases = [*helped.good, *in_spite]
    names = {counts.release for counts in releases}
    forecast.samples = _closest(pattern_id, [s for s in samples if s.counts.release in names] or samples)
    return forecast


def _borrowed(
    pattern_id: str, lender: AgentPast, samples: list[Sample], evidence: Evidence, rewordings: Rewordings
) -> Forecast:
    """The lender's fix protects the candidate only if the candidate has what the fix changed."""
    history = lender.history
    helped = working(weigh_fixes(history, pattern_id, lender.lineage))
    if helped:
        changed = (
            _fix_change(lender, helped, rewordings) if history.team == evidence.own.history.team else None
        )
        copied = changed is not None and changed.is_in(evidence.setup)
        fixed = {counts.release for counts in helped.good}
        samples = [
            sample
            for sample in samples
            if sample.agent != history.agent or (sample.counts.release in fixed) == copied
        ]
    return Forecast(pattern_id, lender, _closest(pattern_id, samples), helped)


def _fix_change(past: AgentPast, weighed: FixEvidence, rewordings: Rewordings) -> FixChange | None:
    proven = weighed.proven_in
    if weighed.previous is None or weighed.first is None or proven is None:
        return None
    without, shipped = past.setup(weighed.previous), past.setup(weighed.first)
    return FixChange(without, shipped, past.setup(proven), weighed.fix.description, rewordings)


def _closest(pattern_id: str, samples: list[Sample]) -> list[Sample]:
    """Runs without outcomes, and failures alone, stand in only where nothing better has the pattern."""
    groups = [
        [sample for sample in samples if sample.has_outcomes][:MOST_SAMPLES],
        [sample for sample in samples if sample.has_rates and not sample.has_outcomes][:MOST_SAMPLES],
        [sample for sample in samples[:MOST_SAMPLES] if not sample.has_rates],
    ]
    having = (group for group in groups if any(each.counts.patterns[pattern_id] for each in group))
    return next(having, None) or next(filter(None, groups), [])
