"""Gather the past runs that bear on a candidate: its agent's own, and those of similar agents."""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from functools import cache, cached_property

from failgraph.graph_schema import NotFound, name_words, tool_effect
from failgraph.graph_schema.nodes import Agent, Pattern, Tally
from failgraph.memory.prompts import Prompt
from failgraph.releases.change import Change
from failgraph.releases.configs import Setup, Setups
from failgraph.releases.counts import Counts, Pool
from failgraph.releases.history import MOST_TASKS, History, load_history, recent, summed
from failgraph.releases.risk.report import Candidate
from failgraph.storage.protocol import Reader

OWN_RELEASES = 30
BORROWED_RELEASES = 10
ANY_CHANGE = 0.5
"""One line of a prompt or one tool can decide a failure, so a small change is never near zero."""
OTHER_DOMAIN = 3.0
OTHER_AGENT = 1.0
SIMILAR_TOOLS = 0.3
SIMILAR_DOMAIN = 0.5
KEPT_WORDS = 0.5
"""A prompt is like an earlier one if it keeps more of its words, and more of its own are from there."""
KNOWN_WORDS = 0.25
_LONG_WORD = re.compile(r"\w{4,}")


@dataclass(frozen=True)
class Sample:
    """The runs of one release that are equally like the candidate."""

    team: str
    agent: str
    counts: Counts
    distance: float
    age: int
    """How many releases have come since."""
    has_rates: bool
    hides_failures: bool = False

    @cached_property
    def pool(self) -> Pool:
        return Pool([self.counts])

    @cached_property
    def configs(self) -> frozenset[tuple[str, str | None]]:
        return frozenset((tally.config_id, tally.domain) for tally in self.counts.tallies)

    @property
    def has_outcomes(self) -> bool:
        return self.has_rates and not self.hides_failures and self.pool.estimate is not None


@dataclass
class AgentPast:
    """One agent's history and configs."""

    history: History
    setups: Setups
    trial_release: str | None = None
    """The release that holds the candidate's own first runs."""

    @cached_property
    def lineage(self) -> list[Counts]:
        return self.history.lineage(self.trial_release)

    @property
    def latest(self) -> Counts:
        """What the candidate would replace."""
        shipped = [counts for counts in self.lineage if counts.release != self.trial_release]
        return shipped[-1] if shipped else self.history.unreleased

    @property
    def with_runs(self) -> list[Counts]:
        return [counts for counts in (*self.history.with_runs, self.history.unreleased) if counts.runs]

    def setup(self, counts: Counts) -> Setup:
        return self.setups.of(counts.tallies)


@dataclass
class Evidence:
    setup: Setup
    """The candidate, completed from the latest release."""
    own: AgentPast
    lenders: list[AgentPast]
    samples: list[Sample]
    """The agent's own first, and within each the closest first."""

    @property
    def own_samples(self) -> list[Sample]:
        history = self.own.history
        return [each for each in self.samples if (each.team, each.agent) == (history.team, history.agent)]

    @property
    def usual_runs(self) -> int:
        pool = recent(self.own.lineage)
        return sum(counts.runs for counts in pool) // len(pool) if pool else 100


def gather(tx: Reader, team: str, candidate: Candidate) -> Evidence:
    agents = [agent.name for agent in tx.find(Agent, team=team)]
    history = History(team, candidate.agent, [])
    if candidate.agent in agents:
        history = load_history(
            tx, team, candidate.agent, until=candidate.release, window=OWN_RELEASES, tasks=MOST_TASKS
        )
        history = history.within(candidate.environment or history.busiest_environment)
    if candidate.release and not history.counts(candidate.release).runs:
        raise NotFound(f"agent {candidate.agent!r} has no runs of a release named {candidate.release!r}")
    own = AgentPast(history, Setups(tx, [*history.with_runs, history.unreleased]), candidate.release)
    given = history.counts(candidate.release) if candidate.release else own.latest
    setup = _completed(candidate, own.setup(given))
    domains = {candidate.domain} if candidate.domain else _domains(given)

    others = []
    if setup.tools or domains:
        owners = [(team, name) for name in agents if name != candidate.agent]
        for sharer in sorted({pattern.team for pattern in tx.find(Pattern, shared=True)} - {team}):
            owners += [(sharer, agent.name) for agent in tx.find(Agent, team=sharer)]
        others = [load_history(tx, *owner, window=BORROWED_RELEASES, tasks=0) for owner in owners]
    setups = Setups(tx, [counts for other in others for counts in (*other.with_runs, other.unreleased)])

    lenders, borrowed = [], []
    for other in others:
        lender = AgentPast(other, setups)
        if samples := _samples(lender, setup, domains, own):
            lenders.append(lender)
            borrowed += samples
    samples = _samples(own, setup, domains, own)
    return Evidence(setup, own, lenders, [*sorted(samples, key=_rank), *sorted(borrowed, key=_rank)])


def novelties(evidence: Evidence, candidate: Candidate) -> Iterator[str]:
    """Each way in which the candidate is far from anything that the agent has run."""
    own = evidence.own
    tallies = Pool(own.with_runs).tallies
    if not tallies:
        yield f"The agent {candidate.agent} has no runs of its own."
        return
    if candidate.model and candidate.model not in {tally.model for tally in tallies}:
        yield f"The agent has never run on {candidate.model}, so the rates come from other models."
    if candidate.domain and candidate.domain not in {tally.domain for tally in tallies}:
        yield f"The agent has no runs in the domain {candidate.domain}."
    configs = own.setups.configs.values()
    if candidate.system_prompt is not None:
        prompts = {config.system_prompt for config in configs}
        if not any(_prompts_alike(prompt, candidate.system_prompt) for prompt in prompts):
            known = any(prompt.strip() for prompt in prompts)
            yield "The prompt is unlike any that the agent has run." if known else "No run shows its prompt."
    if candidate.tools:
        names = evidence.setup.tool_names
        offered = [{tool.name for tool in config.tools} for config in configs if config.tools]
        called = {name for tally in tallies for name in tally.tools}
        if not any(2 * len(names & tools) >= len(names | tools) for tools in offered or [called]):
            yield "Most of the tools differ from any set that the agent has run with."


def _prompts_alike(old: str, new: str) -> bool:
    before, after = (set(_LONG_WORD.findall(text.casefold())) or {text.strip()} for text in (old, new))
    return len(before & after) > max(KEPT_WORDS * len(before), KNOWN_WORDS * len(after))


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


def _samples(past: AgentPast, setup: Setup, domains: set[str], own: AgentPast) -> list[Sample]:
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
    best_known: list[Counts] = []
    for release in past.with_runs:
        change = Change(Pool(best_known), Pool([release]))
        if release.has_rates and change.after.estimate and not change.hides_failures:
            best_known = [release]
        groups: dict[float, list[Tally]] = {}
        whole = past.setup(release)
        for tally in release.tallies:
            used = past.setups.of([tally]) if tally.config_id in past.setups.configs else whole
            if (gap := gap_to(used, tally.domain)) is not None:
                if past.trial_release:
                    # The code may have changed too, which no config shows.
                    gap = gap if release.release == past.trial_release else max(gap, ANY_CHANGE)
                groups.setdefault(gap, []).append(tally)
        parts = {
            gap: release
            if len(tallies) == len(release.counters)
            else summed(release.release, tallies, history.pattern_of_cause)
            for gap, tallies in groups.items()
        }
        age = last - history.place.get(release.release, last)
        samples += [
            Sample(history.team, history.agent, counts, gap, age, change.has_whole, change.hides_failures)
            for gap, counts in parts.items()
        ]
    return samples


def distance(candidate: Setup, past: Setup) -> float:
    """A part that is unknown on either side is no difference."""
    total = 0.0
    if candidate.models and past.models:
        total += 1 - len(candidate.models & past.models) / len(past.models)
    if changed := len(candidate.prompt.beyond(past.prompt)) + len(past.prompt.beyond(candidate.prompt)):
        total += _change(changed / (len(candidate.prompt.sentences) + len(past.prompt.sentences)))
    if candidate.tools and past.tools:
        same = {tool.name for tool in candidate.tools if past.has_tool(tool)}
        if unlike := 1 - len(same) / len(candidate.tool_names | past.tool_names):
            total += _change(unlike)
    return total


def _change(share: float) -> float:
    return ANY_CHANGE + (1 - ANY_CHANGE) * share


def tools_alike(one: Set[str], other: Set[str]) -> bool:
    """By the words of their names, so that `getOrder` is `get_order` and near `fetch_order`."""
    if not one or not other:
        return False
    fewer, more = sorted((_subjects(one), _subjects(other)), key=len)
    return len(fewer & more) >= max(SIMILAR_TOOLS * len(more), 1)


def _subjects(names: Set[str]) -> set[str]:
    """What the tools act on. Every agent has a tool that gets or lists something."""
    subjects = set()
    for name in names:
        words = [word.removesuffix("s") for word in name_words(name) if len(word) > 2]
        subjects.update([word for word in words if tool_effect(word) != "read"] or [name])
    return subjects


def domains_alike(one: str, other: str) -> bool:
    words, others = set(name_words(one)) or {one}, set(name_words(other)) or {other}
    return len(words & others) >= SIMILAR_DOMAIN * len(words | others)
