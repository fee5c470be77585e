"""A `RunFilter` as SQL. Every list, count and deletion of runs goes through here, so they all agree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from sqlalchemy import ColumnElement, and_, func, select, union

from failgraph.graph_schema import Conflict, NotFound
from failgraph.graph_schema.filters import RunFilter
from failgraph.storage.columns import one_of
from failgraph.storage.models import (
    AnswerNode,
    DayTally,
    MonitorNode,
    PrunedRun,
    Release,
    RootCause,
    RunNode,
    RunTag,
    Tally,
)
from failgraph.storage.search import runs_with_words
from failgraph.storage.session import Reader
from failgraph.storage.tallies import add_run, empty_day
from failgraph.traces import Redactor

_TALLIED = {"agent", "release", "environment"}
_LABELS = ("id", "team", "agent", "release", "environment", "config_id", "model", "domain", "last_seen")
_COUNTED = ("outcome", "outcome_source", "inferred_failure", "stage", "root_cause_id", "sure", "unexplained")


def shipped(team: str, but: str | None = None) -> ColumnElement[bool]:
    """The runs of no candidate, but the one that is named."""
    candidates = select(Release.id).where(
        Release.team == team, Release.candidate, Release.name != (but or "")
    )
    return RunNode.release_id.is_(None) | RunNode.release_id.not_in(candidates)


def require_monitor(tx: Reader, team: str, name: str, agent: str | None = None) -> MonitorNode:
    """The one with this id, or the only one with this name."""
    found = tx.find(MonitorNode, (MonitorNode.id == name) | (MonitorNode.name == name), team=team)
    found = [monitor for monitor in found if monitor.agent == agent] or found
    if len(found) > 1:
        raise Conflict(f"several agents have a monitor named {name!r}; use an id, such as {found[0].id}")
    if not found:
        raise NotFound(f"no monitor has the id or name {name!r}")
    return found[0]


@dataclass(frozen=True)
class Selection:
    """A team's runs that meet a checked filter, whose `pattern_id` is whole."""

    team: str
    filters: RunFilter
    redactor: Redactor | None = None
    """Finds a name as it was typed, though it is stored redacted."""

    def without(self, *names: str) -> "Selection":
        left = {name: value for name, value in self.filters.items() if name not in names}
        return replace(self, filters=cast(RunFilter, left))

    def where(self, tx: Reader) -> ColumnElement[bool]:
        return and_(*self.labels(RunNode), *self._conditions(tx))

    def labels(self, kind: Any) -> list[ColumnElement[bool]]:
        """The part of the filter that also holds for a tally."""
        labels = [kind.team == self.team]
        if agent := self.filters.get("agent"):
            labels.append(kind.agent == agent)
        if release := self.filters.get("release"):
            labels.append(kind.release == release)
        if environment := self.filters.get("environment"):
            labels.append(one_of(kind.environment, self.spellings(environment)))
        return labels

    def tallies(self, tx: Reader) -> list[Tally]:
        """By agent, release and environment they are stored, and count pruned runs too.

        For any other filter they are counted from the stored runs, without costs and tools.
        """
        if self.filters.keys() <= _TALLIED:
            return [tally for tally in tx.find(Tally, *self.labels(Tally)) if tally.runs]
        by = [RunNode.tally_id, *(getattr(RunNode, name) for name in _COUNTED)]
        groups = tx.execute(select(func.count(), *by).where(self.where(tx)).group_by(*by)).all()
        counted = {
            tally.id: Tally(**{name: getattr(tally, name) for name in _LABELS})
            for tally in tx.get_many(Tally, sorted({group.tally_id for group in groups})).values()
        }
        for runs, tally_id, *values in groups:
            add_run(counted[tally_id], _run_like(values), runs)
        return [tally.model_copy(update={"costs": {}}) for tally in counted.values()]

    def days(self, tx: Reader) -> list[DayTally]:
        """Counted from the stored runs, oldest first. Candidates count only where the release is named."""
        by = [RunNode.occurred_at, RunNode.environment, *(getattr(RunNode, name) for name in _COUNTED)]
        chosen = self.where(tx), shipped(self.team, self.filters.get("release"))
        query = select(func.count(), *by).where(*chosen).group_by(*by).order_by(RunNode.occurred_at)
        days: dict[str, DayTally] = {}
        for runs, at, environment, *values in tx.execute(query):
            run = _run_like(values, received_at=at, environment=environment)
            day = empty_day(run)
            add_run(days.setdefault(day.id, day), run, runs)
        return [*days.values()]

    def count(self, tx: Reader, where: ColumnElement[bool]) -> tuple[int, int]:
        """The stored runs, and the pruned ones that a count with this filter also takes in."""
        rest = self.without(*_TALLIED).filters
        if (
            len(rest) > 1
            or not rest.keys() <= {"failed", "unexplained", "pattern_id"}
            or not all(rest.values())
        ):
            return tx.count(RunNode, where), 0
        tallies = self.without(*rest).tallies(tx)
        if pattern_id := rest.get("pattern_id"):
            causes = set(tx.scalars(select(RootCause.id).where(RootCause.pattern_id == pattern_id)))
            counted = sum(tally.causes[name].runs for tally in tallies for name in causes & {*tally.causes})
        else:
            counted = sum(getattr(tally, next(iter(rest), "runs")) for tally in tallies)
        if not tx.scalar(select(PrunedRun.id).where(PrunedRun.team == self.team).limit(1)):
            return counted, 0  # which spares reading an index entry for every run
        stored = tx.count(RunNode, where)
        return stored, counted - stored

    def _conditions(self, tx: Reader) -> Iterator[ColumnElement[bool]]:
        filters: dict[str, Any] = dict(self.filters)
        for name in filters.keys() & {"user", "task", "session"}:
            yield one_of(getattr(RunNode, name), self.spellings(filters[name]))
        for name in filters.keys() & {"outcome", "failed", "unexplained"}:
            yield getattr(RunNode, name) == filters[name]
        for name, _, value in (tag.partition("=") for tag in filters.get("tag", ())):
            tagged = RunTag.c.name == name, one_of(RunTag.c.value, self.spellings(value, name))
            yield RunNode.id.in_(select(RunTag.c.run_id).where(*tagged))
        if since := filters.get("since"):
            yield RunNode.occurred_at >= since
        if until := filters.get("until"):
            yield RunNode.occurred_at < until
        if pattern_id := filters.get("pattern_id"):
            yield RunNode.root_cause_id.in_(select(RootCause.id).where(RootCause.pattern_id == pattern_id))
        if wanted := filters.get("monitor"):
            monitor = require_monitor(tx, self.team, wanted, filters.get("agent"))
            yield RunNode.id.in_(select(AnswerNode.run_id).where(*monitor.matches))
        if text := filters.get("search"):
            yield self._found_by(tx, text)

    def _found_by(self, tx: Reader, text: str) -> ColumnElement[bool]:
        """The runs that have this very name, if there are any. Else those with its words, or its start."""
        team, names = RunNode.team == self.team, self.spellings(text)
        for column in (RunNode.id, RunNode.external_id, RunNode.session, RunNode.user, RunNode.task):
            if tx.scalar(select(RunNode.id).where(*self.labels(RunNode), one_of(column, names)).limit(1)):
                return one_of(column, names)
        # A range, as no index serves LIKE on both databases.
        starts = [
            select(RunNode.id).where(team, column >= text, column < f"{text}\U0010ffff").correlate(None)
            for column in (RunNode.id, RunNode.external_id)
            if any(map(str.isdigit, text))
        ]
        return RunNode.id.in_(union(runs_with_words(tx, self.team, names[-1]), *starts))

    def spellings(self, name: str, under: str = "") -> list[str]:
        return self.redactor.spellings(name, under) if self.redactor else [name]


def _run_like(counted: Sequence[Any], **labels: Any) -> RunNode:
    """Stands for a group of runs that are alike in all that a tally counts."""
    alike = dict(zip(_COUNTED, counted, strict=True))
    return RunNode(id="", team="", agent="", config_id="", tally_id="", **alike, **labels)
