"""Gather the past runs that bear on a candidate: its agent's own, and those of similar agents."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

from failgraph.graph_schema.nodes import Agent, Pattern
from failgraph.memory.releases.configs import Setup, Setups
from failgraph.memory.releases.history import Counts, History, recent
from failgraph.memory.releases.loading import load_histories
from failgraph.memory.releases.prompts import Prompt
from failgraph.memory.releases.risk.estimate import Sample
from failgraph.memory.releases.risk.report import Candidate
from failgraph.memory.releases.risk.similarity import (
    OTHER_AGENT,
    OTHER_DOMAIN,
    distance,
    domains_alike,
    tools_alike,
)
from failgraph.memory.stores.protocol import Reader

BORROWED_RELEASES = 10


@dataclass
class Past:
    """One agent's history and configs."""

    history: History
    setups: Setups

    @cached_property
    def lineage(self) -> list[Counts]:
        releases = self.history.releases
        return self.history.lineage(releases[-1].release) if releases else []

    @property
    def latest(self) -> Counts:
        return self.lineage[-1] if self.lineage else self.history.unreleased

    def setup(self, counts: Counts) -> Setup:
        return self.setups.of(counts.tallies)


@dataclass
class Evidence:
    setup: Setup
    """The candidate, completed from the latest release."""
    own: Past
    lenders: list[Past]
    samples: list[Sample]
    """The agent's own first, and within each the closest first."""

    @property
    def usual_runs(self) -> int:
        pool = recent(self.own.lineage)
        return sum(counts.runs for counts in pool) // len(pool) if pool else 100


def gather(tx: Reader, team: str, candidate: Candidate) -> Evidence:
    agents = tx.find(Agent, team=team)
    found = load_histories(tx, team, [agent for agent in agents if agent.name == candidate.agent])
    history = found[0] if found else History(team, candidate.agent, [])
    own = Past(history, Setups(tx, [*history.releases, history.unreleased]))
    setup = _completed(candidate, own.setup(own.latest))
    domains = {candidate.domain} if candidate.domain else _domains(own.latest)

    others = []
    if setup.tools or domains:
        others = load_histories(tx, team, [agent for agent in agents if agent.name != candidate.agent])
        for sharer in sorted({pattern.team for pattern in tx.find(Pattern, shared=True)} - {team}):
            others += load_histories(tx, sharer, tx.find(Agent, team=sharer))
    borrowable = [[*other.releases[-BORROWED_RELEASES:], other.unreleased] for other in others]
    setups = Setups(tx, [counts for releases in borrowable for counts in releases])

    lenders, borrowed = [], []
    for other, releases in zip(others, borrowable, strict=True):
        lender = Past(other, setups)
        if samples := _samples(lender, releases, setup, domains, own):
            lenders.append(lender)
            borrowed += samples
    samples = _samples(own, [*history.releases, history.unreleased], setup, domains, own)
    return Evidence(setup, own, lenders, [*sorted(samples, key=_rank), *sorted(borrowed, key=_rank)])


def _completed(candidate: Candidate, latest: Setup) -> Setup:
    return Setup(
        models=frozenset([candidate.model]) if candidate.model else latest.models,
        prompt=latest.prompt if candidate.system_prompt is None else Prompt([candidate.system_prompt]),
        tools=tuple(candidate.tools or latest.tools),
    )


def _domains(counts: Counts) -> set[str]:
    return {tally.domain for tally in counts.tallies if tally.domain}


def _rank(sample: Sample) -> tuple[float, int]:
    return sample.distance, sample.age


def _samples(past: Past, releases: list[Counts], setup: Setup, domains: set[str], own: Past) -> list[Sample]:
    history = past.history
    if history.team != own.history.team:
        # An estimate that moved with the candidate's prompt or model would give away the other team's.
        setup = replace(setup, models=frozenset(), prompt=Prompt())

    @cache
    def gap_to(used: Setup, domain: str | None) -> float | None:
        same_domain = any(domains_alike(wanted, domain) for wanted in domains if domain)
        gap = OTHER_DOMAIN if domains and domain and not same_domain else 0.0
        if past is not own:
            if not same_domain and not tools_alike(setup.tool_names, used.tool_names):
                return None
            gap += OTHER_AGENT
        return round(gap + distance(setup, used), 1)

    samples = []
    last = len(history.releases) - 1
    for release in releases:
        groups: dict[float, Counts] = {}
        whole = past.setup(release)
        for tally in release.tallies:
            used = past.setups.of([tally]) if tally.config_id in past.setups.configs else whole
            if (gap := gap_to(used, tally.domain)) is not None:
                groups.setdefault(gap, Counts(release.release)).add(tally, history.pattern_of_cause)
        age = last - history.place.get(release.release, last)
        samples += [
            Sample(history.team, history.agent, counts, gap, age, release.has_rates)
            for gap, counts in groups.items()
        ]
    return samples
