"""Everything about one pattern: its causes, where it clusters, and runs that show it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime

from failgraph.graph_schema import Category, Record
from failgraph.memory.configs import config_names
from failgraph.memory.patterns.catalogue import causes_of, require_pattern
from failgraph.memory.patterns.impact import BEYOND_CHANCE, count_patterns
from failgraph.memory.patterns.summaries import PatternSummary, summarise
from failgraph.memory.patterns.wording import text_to_share
from failgraph.statistics import Share, z_score
from failgraph.storage import Reader
from failgraph.storage.models import AgentConfig, DiagnosisNode, RootCause, Tally
from failgraph.storage.selection import Selection

EXAMPLES = 5
_FEWEST_RUNS = 3
_LABELLED_CONFIGS = 50


class CauseSummary(Record):
    id: str
    title: str
    description: str
    category: Category
    mechanism: str
    tool: str | None
    key: str | None
    runs: int
    merged_from: str | None
    """The pattern that it was in before a merge."""
    joined_because: str | None = None
    """Why it is in this pattern. None for the cause that founded it."""


class Cluster(Record):
    """How often the pattern shows among the runs with one model, tool, domain or config."""

    name: str
    label: str | None = None
    """For a config, what sets it apart from the one before."""
    runs: int
    total: int
    rate: float
    elevated: bool
    """Whether the rate is higher than in the other runs by more than chance explains."""


class ExampleRun(Record):
    id: str
    external_id: str | None
    agent: str
    release: str | None
    step: int | None
    root_cause: str
    """In this run's own words."""
    root_cause_id: str
    received_at: datetime


class PatternProfile(PatternSummary):
    shared_text: str
    """All that other teams see of its words, or would see if it were shared now."""
    causes: list[CauseSummary]
    """Most runs first."""
    models: list[Cluster]
    """Highest rate first, like the three below. Those without the pattern are there for contrast."""
    tools: list[Cluster]
    """The tools at fault, each out of the runs that had it."""
    domains: list[Cluster]
    configs: list[Cluster]
    examples: list[ExampleRun]
    """The latest runs that are still stored."""


def describe_pattern(
    tx: Reader, team: str, pattern_id: str, within: Selection | None = None
) -> PatternProfile:
    """Its counts, clusters and examples are those of the runs `within`."""
    pattern, within = require_pattern(tx, team, pattern_id), within or Selection(team, {})
    causes, counts = causes_of(tx, pattern), count_patterns(tx, within.without("release"))
    release = within.filters.get("release")
    [summary] = summarise(tx, counts, [pattern], release)
    shared_text = text_to_share(pattern, causes)
    tallies = [t for t in counts.tallies if t.agent in summary.agents and release in (None, t.release)]
    listed = counts.cause_runs(release)
    causes.sort(key=lambda cause: -listed[cause.id])
    tallies = [one for one in tallies if counts.is_rated((one.agent, one.release), release)]
    runs = _cause_runs(tallies, causes)
    configs = tx.get_many(AgentConfig, {tally.config_id for tally in tallies})
    return PatternProfile(
        **dict(summary),
        shared_text=shared_text,
        causes=[_cause_summary(cause, listed[cause.id]) for cause in causes],
        models=_clusters(tallies, runs, lambda tally: tally.model),
        tools=_tool_clusters(tallies, configs, causes, runs),
        domains=_clusters(tallies, runs, lambda tally: tally.domain),
        configs=_config_clusters(tallies, configs, runs),
        examples=_examples(tx, causes, within),
    )


def _cause_runs(tallies: Sequence[Tally], causes: Sequence[RootCause]) -> Counter[str]:
    return Counter(
        {c.id: sum(one.causes[c.id].runs for one in tallies if c.id in one.causes) for c in causes}
    )


def _cause_summary(cause: RootCause, runs: int) -> CauseSummary:
    return CauseSummary(
        id=cause.id,
        title=cause.title,
        description=cause.description,
        category=cause.category,
        mechanism=cause.fingerprint.mechanism,
        tool=cause.fingerprint.tool,
        key=cause.fingerprint.key,
        runs=runs,
        merged_from=cause.merged_from,
        joined_because=cause.joined_because,
    )


def _clusters(
    tallies: Sequence[Tally], cause_runs: Counter[str], name_of: Callable[[Tally], str | None]
) -> list[Cluster]:
    runs: Counter[str | None] = Counter()
    totals: Counter[str | None] = Counter()
    for tally in tallies:
        runs[name_of(tally)] += sum(one.runs for cause, one in tally.causes.items() if cause in cause_runs)
        totals[name_of(tally)] += tally.runs
    everywhere = Share(runs.total(), totals.total())
    return _ranked(_cluster(name, runs[name], total, everywhere) for name, total in totals.items() if name)


def _config_clusters(
    tallies: Sequence[Tally], configs: Mapping[str, AgentConfig], cause_runs: Counter[str]
) -> list[Cluster]:
    clusters = _clusters(tallies, cause_runs, lambda tally: configs[tally.config_id].name or tally.config_id)
    labels = config_names(configs[one.name] for one in clusters[:_LABELLED_CONFIGS] if one.name in configs)
    return [cluster.model_copy(update={"label": labels.get(cluster.name)}) for cluster in clusters]


def _tool_clusters(
    tallies: Sequence[Tally],
    configs: Mapping[str, AgentConfig],
    causes: Sequence[RootCause],
    cause_runs: Counter[str],
) -> list[Cluster]:
    offered = {config.id: {tool.name for tool in config.tools} for config in configs.values()}
    known = set().union(*offered.values())
    runs: Counter[str] = Counter()
    for cause in causes:
        # A caller's verdict has no tool of its own, but often names one.
        words = {word.strip(".,;:()`'\"") for word in cause.description.split()}
        named = {name for name in words & known if not (name.isalpha() and name.islower())}
        for tool in [cause.fingerprint.tool] if cause.fingerprint.tool else named:
            runs[tool] += cause_runs[cause.id]
    everywhere = Share(cause_runs.total(), sum(tally.runs for tally in tallies))

    def runs_with(tool: str) -> int:
        having = [t for t in tallies if tool in offered[t.config_id] or not offered[t.config_id]]
        total = sum(tally.runs for tally in having)
        return total if total >= runs[tool] else int(everywhere.runs)  # the agent made the tool up

    return _ranked(_cluster(tool, count, runs_with(tool), everywhere) for tool, count in (+runs).items())


def _cluster(name: str, runs: int, total: int, everywhere: Share) -> Cluster:
    rest = Share(everywhere.cases - runs, everywhere.runs - total)
    elevated = runs >= _FEWEST_RUNS and z_score(rest, Share(runs, total)) > BEYOND_CHANCE
    return Cluster(name=name, runs=runs, total=total, rate=runs / total, elevated=elevated)


def _ranked(clusters: Iterable[Cluster]) -> list[Cluster]:
    return sorted(clusters, key=lambda cluster: (-cluster.rate, -cluster.total, cluster.name))


def _examples(tx: Reader, causes: Sequence[RootCause], within: Selection) -> list[ExampleRun]:
    cause_ids = [cause.id for cause in causes]
    runs = tx.latest_runs(within.where(tx), root_cause_id=cause_ids, limit=EXAMPLES)
    diagnoses = tx.get_many(DiagnosisNode, [run.diagnosis_id for run in runs if run.diagnosis_id])
    return [
        ExampleRun(
            id=run.id,
            external_id=run.external_id,
            agent=run.agent,
            release=run.release,
            step=diagnosis.step,
            root_cause=diagnosis.root_cause,
            root_cause_id=diagnosis.root_cause_id,
            received_at=run.received_at,
        )
        for run in runs
        if (diagnosis := diagnoses.get(run.diagnosis_id or "")) and diagnosis.root_cause_id
    ]
