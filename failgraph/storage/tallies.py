"""Count each run by release, day and task. These rollups outlive pruning, and keep pages fast at any size."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC

from failgraph.graph_schema import Run, now, stable_id
from failgraph.storage.models import (
    CauseCount,
    DayTally,
    RateCounter,
    Release,
    RootCause,
    RunCounter,
    RunNode,
    Sums,
    Tally,
    TaskTally,
)
from failgraph.storage.session import Writer

COST_UNITS = {"steps": 1, "tokens": 1, "cost": 1_000_000, "time": 1_000}
"""How many of a tally's units make a step, a token, one of the user's currency and a second."""

_LARGEST_COST = 10**12
_MOST_TOOLS = 50
_LONGEST_TOOL_NAME = 128
_REVIEWS = {"sample": "sampled", "review": "chosen", "person": "chosen"}


def costs_of(run: Run) -> dict[str, int]:
    found: dict[str, float] = {}
    if usage := run.usage:
        if usage.input_tokens is not None or usage.output_tokens is not None:
            found["tokens"] = (usage.input_tokens or 0) + (usage.output_tokens or 0)
        # Tools that lack a model's price report 0.
        if usage.cost or (usage.cost == 0 and not found.get("tokens")):
            found["cost"] = usage.cost
    if run.started_at and run.ended_at and run.started_at < run.ended_at:
        found["time"] = (run.ended_at - run.started_at).total_seconds()
    return {name: round(min(value * COST_UNITS[name], _LARGEST_COST)) for name, value in found.items()}


def tools_called(run: Run) -> list[str]:
    names = dict.fromkeys(call.name[:_LONGEST_TOOL_NAME] for step in run.steps for call in step.tool_calls)
    return list(names)[:_MOST_TOOLS]


def ensure_tally(tx: Writer, team: str, run: Run, config_id: str) -> Tally:
    # Without an environment, the id is the one that format 1 gave.
    labels = (run.release, config_id, run.domain, *filter(None, [run.environment]))
    identity = stable_id("tally", team, run.agent, *labels)
    if (tally := tx.get(Tally, identity)) is None:
        tally = Tally(
            id=identity,
            team=team,
            agent=run.agent,
            release=run.release,
            environment=run.environment,
            config_id=config_id,
            model=run.model,
            domain=run.domain,
        )
        tx.put(tally)
    return tally


@contextmanager
def recounting(tx: Writer, node: RunNode) -> Iterator[None]:
    """Save the changes made to `node` inside the block, and move its counts with them."""
    outcome = node.outcome
    count(tx, node, -1)
    yield
    count(tx, node, 1)
    if node.outcome != outcome:
        note_arrival(tx, node)
    tx.put(node)


def count(tx: Writer, node: RunNode, runs: int) -> None:
    """Add a run to its tallies, or with `runs=-1` take it out."""
    for tally in _tallies_of(tx, node):
        add_run(tally, node, runs)
        tx.put(tally)
    if node.root_cause_id and (cause := tx.get(RootCause, node.root_cause_id)):
        add_to_cause(cause, node.agent, node.release, runs)
        tx.put(cause)


def note_arrival(tx: Writer, node: RunNode) -> None:
    """A run or an outcome has come."""
    for tally in _tallies_of(tx, node):
        if isinstance(tally, RateCounter):
            tally.last_seen = now()


def keep_sampled_reading(tx: Writer, node: RunNode, outcome: str) -> None:
    """Rates count the random sample's readings from their rows. That of a pruned run moves to its tallies."""
    for tally in _tallies_of(tx, node):
        if isinstance(tally, RateCounter):
            _add_each(tally.reviews, [f"read_{outcome}"], 1)
            tx.put(tally)


def drop_empty_tallies(tx: Writer, deleted: Iterable[RunNode]) -> None:
    """Those of the days and tasks that have lost their last run."""
    tallies = {tally.id: tally for node in deleted for tally in _tallies_of(tx, node)}
    for kind in (DayTally, TaskTally):
        tx.delete(kind, [tally.id for tally in tallies.values() if type(tally) is kind and not tally.runs])


def _tallies_of(tx: Writer, node: RunNode) -> Iterator[RunCounter]:
    tally = tx.get(Tally, node.tally_id)
    assert tally is not None, "a run's tally is written with it"
    yield tally
    release = tx.get(Release, node.release_id) if node.release_id else None
    if not (release and release.candidate):
        yield tx.get(DayTally, _day_id(node)) or empty_day(node)
    if node.task:
        identity = stable_id("tasktally", node.team, node.agent, node.environment, node.release, node.task)
        yield tx.get(TaskTally, identity) or TaskTally(
            id=identity,
            team=node.team,
            agent=node.agent,
            environment=node.environment,
            release=node.release,
            task=node.task,
            task_hash=stable_id("task", node.task),
        )


def _day_of(node: RunNode) -> str:
    return node.occurred_at.astimezone(UTC).date().isoformat()


def _day_id(node: RunNode) -> str:
    return stable_id("daytally", node.team, node.agent, node.environment, _day_of(node))


def empty_day(node: RunNode) -> DayTally:
    return DayTally(
        id=_day_id(node), team=node.team, agent=node.agent, environment=node.environment, day=_day_of(node)
    )


def add_run(tally: RunCounter, node: RunNode, runs: int = 1) -> None:
    inferred = node.failed and node.outcome != "failure"
    tally.runs += runs
    tally.passed += runs * (node.outcome == "success" and not node.failed)
    tally.failed += runs * node.failed
    tally.inferred += runs * inferred
    tally.pending += runs * (node.stage != "done")
    if node.root_cause_id:
        cause = tally.causes.setdefault(node.root_cause_id, CauseCount())
        cause.runs += runs
        cause.sure += runs * node.sure
        cause.inferred += runs * inferred
        if not cause.runs:
            del tally.causes[node.root_cause_id]
    if isinstance(tally, RateCounter):
        _add_evidence(tally, node, runs)
    if isinstance(tally, Tally):
        _add_behaviour(tally, node, runs)
    if isinstance(tally, TaskTally):
        _add_each(tally.tools, node.tools_called, runs)


def _add_evidence(tally: RateCounter, node: RunNode, runs: int) -> None:
    tally.unexplained += runs * node.unexplained
    if node.outcome != "unknown" and (review := _REVIEWS.get(node.outcome_source)):
        _add_each(tally.reviews, [f"{review}_{node.outcome}"], runs)


def _add_behaviour(tally: Tally, node: RunNode, runs: int) -> None:
    for measure, value in {"steps": node.step_count, **node.costs}.items():
        _add_value(tally.costs, measure, value, runs)
    if not node.failed:
        _add_each(tally.tools, node.tools_called, runs)


def add_to_cause(cause: RootCause, agent: str, release: str | None, runs: int) -> None:
    _add_each(cause.runs.setdefault(agent, {}), [release or ""], runs)
    if not cause.runs[agent]:
        del cause.runs[agent]


def _add_each(counts: dict[str, int], keys: Iterable[str], runs: int) -> None:
    for key in keys:
        counts[key] = counts.get(key, 0) + runs
        if not counts[key]:
            del counts[key]


def _add_value(groups: dict[str, Sums], group: str, value: int, runs: int) -> None:
    sums = groups.get(group) or groups.setdefault(group, Sums())
    sums.runs += runs
    sums.total += runs * value
    sums.squares += runs * value**2
    if not sums.runs:
        del groups[group]
