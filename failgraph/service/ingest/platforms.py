"""Pull traces from a tracing platform. The pull runs where it is called, and keeps its place in the store."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import AwareDatetime, Field

from failgraph.graph_schema import InvalidInput, Record, Rejection, Run, now, one_line, stable_id
from failgraph.service.ingest.intake import ingest
from failgraph.service.ingest.sources import Traces, checked_name, read_traces
from failgraph.service.investigate.run_views import IngestedRun, IngestResult
from failgraph.service.operations import Name, Progress, operation
from failgraph.service.runtime import TeamScope
from failgraph.storage import Below
from failgraph.storage.models import PullCursor, PulledChange, RunAlias, RunNode
from failgraph.traces import NO_RUN
from failgraph.traces.outcomes import OWN_SCORE, OutcomeRule, Score
from failgraph.traces.platforms import Change, Platform, PlatformName, PulledTrace, open_platform
from failgraph.traces.platforms.protocol import batches
from failgraph.traces.validation import checked

FIRST_PULL = timedelta(days=30)

_UNFINISHED = timedelta(minutes=10)
_REMEMBERED = timedelta(days=35)
_SHORTEST_WINDOW, _LONGEST_WINDOW = timedelta(hours=1), timedelta(days=7)
_CHANGES_AT_ONCE = 1_000
_TRACES_AT_ONCE = 50
_EXAMPLES = 4

Revisions = Annotated[dict[Name, Name], Field(max_length=_CHANGES_AT_ONCE)]


class PullOptions(Record):
    """What a project's pulls have been told. A later pull keeps to what it does not say itself."""

    rule: OutcomeRule = OutcomeRule()
    agent: Name | None = None
    earliest: AwareDatetime | None = None
    """No pull has been asked for anything older, so none looks for late changes there."""


class Cursor(Record):
    position: AwareDatetime | None = None
    """All that had started before this has been read. None before the first pull."""
    changed: list[str] = Field(default_factory=list)
    """Those of the keys that were asked about whose revision has not been pulled."""
    options: PullOptions = PullOptions()


class ScoreUse(Record):
    name: str
    count: int = 0
    decides: bool = False
    """It is one of the scores that give the outcome."""
    unclear: int = 0
    """How often it should have given one, but its value is neither a pass nor a failure."""
    examples: list[str] = Field(default_factory=list)


class PullResult(IngestResult):
    project: str
    since: AwareDatetime
    until: AwareDatetime
    traces: int = 0
    """How many were new or had changed."""
    unfinished: int = 0
    """Those of them that are still going, and are left for a later pull."""
    skipped: int = 0
    """Those with no model call, tool or agent."""
    scores: list[ScoreUse] = Field(default_factory=list)
    written_back: int = 0


class Platforms(TeamScope):
    def pull(
        self,
        platform: PlatformName,
        *,
        url: str | None = None,
        project: str | None = None,
        agent: str | None = None,
        release: str | None = None,
        since: datetime | None = None,
        late: timedelta | None = None,
        score: str | Sequence[str] = (),
        threshold: float | None = None,
        passing: Sequence[str] = (),
        lower_is_better: bool = False,
        write_back: bool = False,
        link: str | None = None,
        wait: bool = True,
        progress: Progress | None = None,
    ) -> PullResult:
        """Store the traces that are new or have changed since the last pull, with their scores.

        It looks `late` behind its cursor for spans and scores that came late. With `since` it reads all
        from that time again. `link` is the address of the web pages, for the diagnoses written back.
        The agent and the choice of score hold for later pulls too. `release` is for new traces only.
        """
        names = [score] if isinstance(score, str) else [*score]
        if not names and (threshold is not None or passing or lower_is_better):
            raise InvalidInput("name the score that the threshold, the direction or the labels are for")
        if OWN_SCORE in names:
            raise InvalidInput(f"the score {OWN_SCORE!r} is Failgraph's own diagnosis, and is no outcome")
        if (late and late < timedelta(0)) or (since and since.astimezone() > now()):
            raise InvalidInput("a pull cannot start in the future")
        told: dict[str, object] = {"agent": checked_name("agent", agent)} if agent else {}
        if names:
            told["rule"] = OutcomeRule(names, threshold, [*passing], lower_is_better)
        release = checked_name("release", release) if release else None
        with open_platform(platform, url, project) as source:
            pull = _Pull(self, source, told, release, wait, progress)
            if write_back:
                pull.link = (link or "").rstrip("/")
            return pull.run(since and since.astimezone(), source.late if late is None else late)

    @operation("POST", "/pulls/check", "check_pull_cursor")
    def check_cursor(self, source: Name, revisions: Revisions) -> Cursor:
        """How far a source has been pulled, and which of these parts of its traces are new or changed."""
        cursor_id = stable_id("cursor", self._team, source)
        ids = {key: stable_id("change", cursor_id, key) for key in revisions}
        with self._store.read() as tx:
            cursor, pulled = tx.get(PullCursor, cursor_id), tx.get_many(PulledChange, ids.values())
        same = {key for key, one in ids.items() if one in pulled and pulled[one].revision == revisions[key]}
        return Cursor(
            position=cursor and cursor.position,
            changed=[key for key in revisions if key not in same],
            options=PullOptions.model_validate(cursor.options if cursor else {}),
        )

    @operation("PUT", "/pulls/cursor", "advance_pull_cursor")
    def advance_cursor(
        self,
        source: Name,
        revisions: Revisions,
        position: AwareDatetime | None = None,
        options: PullOptions | None = None,
    ) -> Cursor:
        """Record that these revisions have been stored and, with `position`, all before that time."""
        team, cursor_id = self._team, stable_id("cursor", self._team, source)
        with self._store.write(team) as tx:
            for key, revision in revisions.items():
                change_id = stable_id("change", cursor_id, key)
                tx.put(PulledChange(id=change_id, team=team, cursor_id=cursor_id, revision=revision))
            if position:
                cursor = tx.get(PullCursor, cursor_id) or PullCursor(
                    id=cursor_id, team=team, position=position
                )
                cursor.position = position
                cursor.options = options.model_dump(mode="json") if options else cursor.options
                tx.put(cursor)
            # More than each call adds, so that they cannot pile up.
            old = tx.find(
                PulledChange,
                cursor_id=cursor_id,
                pulled_at=Below(now() - _REMEMBERED),
                limit=2 * _CHANGES_AT_ONCE,
            )
            tx.delete(PulledChange, [change.id for change in old])
        return Cursor(position=position)

    @operation("POST", "/pulls/traces", "store_pulled_traces", slow=True)
    def store(
        self,
        traces: Traces,
        *,
        release: Name | None = None,
        wait: bool = True,
        progress: Progress | None = None,
    ) -> IngestResult:
        """As `ingest`, but a trace that is stored already is replaced, with its outcome, in its release."""
        items = (
            self._in_release(item, release) if isinstance(item, Run) else item for item in read_traces(traces)
        )
        return ingest(self._runtime, self._team, filter(None, items), wait, progress, revise=True)

    def _in_release(self, run: Run, release: str | None) -> Run | None:
        """None for a trace whose run was pruned."""
        with self._store.read() as tx:
            aliases = tx.find(RunAlias, team=self._team, trace_id=run.external_id) if run.external_id else []
            homes = [alias.run_id for alias in aliases if alias.live]
            if not homes:
                return run.model_copy(update={"release": release or run.release})
            node = tx.get(RunNode, homes[0])
            return run.model_copy(update={"release": node.release or run.release}) if node else None


class _Pull:
    """One pass over one project. Runs are stored before the cursor moves, so a crash loses nothing."""

    def __init__(
        self,
        service: Platforms,
        platform: Platform,
        told: dict[str, object],
        release: str | None,
        wait: bool,
        progress: Progress | None,
    ) -> None:
        self._service, self._platform, self._release = service, platform, release
        self._wait, self._progress = wait, progress
        self.link: str | None = None
        """None, unless diagnoses are written back."""
        self._source = stable_id("source", platform.format, platform.address)
        cursor = service.check_cursor(self._source, {})
        self._position, self._options = cursor.position, cursor.options.model_copy(update=told)
        self._rule = self._options.rule
        self._result = PullResult(project=platform.project, since=now(), until=now())
        self._runs: dict[str, IngestedRun] = {}
        self._scores: dict[str, ScoreUse] = {}
        self._fetched: dict[str, bool] = {}
        """Whether each trace that this pass has read was done with."""
        self._held_from = self._result.until

    def run(self, since: datetime | None, late: timedelta) -> PullResult:
        result = self._result
        position, earliest = since or self._position, self._options.earliest
        start = since or (position - late if position else result.until - FIRST_PULL)
        if earliest and not since:
            start = max(start, earliest)
        result.since, self._options.earliest = start, min(start, earliest or start)
        window = timedelta(days=1)
        while start < result.until:
            end = min(start + window, result.until)
            changes = [*self._platform.changes(start, end)]
            self._pull(changes, again=since is not None)
            if position is None or end > position or end == result.until:
                self._service.advance_cursor(self._source, {}, min(end, self._held_from), self._options)
            # Short windows bound memory in heavy traffic, and long ones save requests in light traffic.
            window = window * 2 if len(changes) < _CHANGES_AT_ONCE else window / 2
            start, window = end, min(max(window, _SHORTEST_WINDOW), _LONGEST_WINDOW)
        result.runs = [*self._runs.values()]
        result.scores = sorted(self._scores.values(), key=lambda use: (not use.decides, -use.count, use.name))
        return result

    def _pull(self, changes: list[Change], *, again: bool) -> None:
        # With other options the same trace makes another run, so they count as part of its revision.
        options = [self._options.model_dump(mode="json", exclude={"earliest"}), self.link]
        by_trace: dict[str, dict[str, str]] = defaultdict(dict)
        for page in batches(changes, _CHANGES_AT_ONCE):
            keyed = {stable_id("part", change.trace_id, change.part): change for change in page}
            revisions = {key: stable_id("revision", one.revision, options) for key, one in keyed.items()}
            for key in revisions if again else self._service.check_cursor(self._source, revisions).changed:
                by_trace[keyed[key].trace_id][key] = revisions[key]
        for trace_ids in batches(by_trace, _TRACES_AT_ONCE):
            if unread := [trace_id for trace_id in trace_ids if trace_id not in self._fetched]:
                self._store(unread)
            done = (pair for name in trace_ids if self._fetched.get(name) for pair in by_trace[name].items())
            for pairs in batches(done, _CHANGES_AT_ONCE):
                self._service.advance_cursor(self._source, dict(pairs))

    def _store(self, trace_ids: list[str]) -> None:
        runs = [run for trace in self._platform.fetch(trace_ids) for run in self._read(trace)]
        if not runs:
            return
        runs.sort(key=lambda run: run.started_at or self._result.until)
        stored = self._service.store(runs, release=self._release, wait=self._wait, progress=self._progress)
        self._result.errors += stored.errors
        for run in stored.runs:
            if (earlier := self._runs.get(run.id)) and earlier.status != "unchanged":
                run.status = earlier.status
            self._runs[run.id] = run
            if self.link is not None and run.diagnosis and run.external_id:
                self._platform.write_back(run.external_id, *_diagnosis_text(run, self.link))
                self._result.written_back += 1

    def _read(self, trace: PulledTrace) -> Iterator[Run]:
        result, place = self._result, f"trace {trace.trace_id}"
        result.traces += 1
        if trace.error:
            self._fetched[trace.trace_id] = trace.finished
            result.errors.append(Rejection(place=place, detail=trace.error))
            return
        record = json.dumps(trace.record, default=str).encode()
        items = [*read_traces(record, format=self._platform.format, agent=self._options.agent)]
        runs = [item for item in items if isinstance(item, Run)]
        last_heard = max(
            (run.ended_at or run.started_at or result.since for run in runs), default=result.since
        )
        is_going = not trace.finished and now() - last_heard < _UNFINISHED
        self._fetched[trace.trace_id] = not is_going
        if is_going:
            result.unfinished += 1
            self._held_from = min([self._held_from, *(run.started_at for run in runs if run.started_at)])
            return
        for item in items:
            if isinstance(item, Rejection) and item.detail == NO_RUN:
                result.skipped += 1
            elif isinstance(item, Rejection):
                result.errors.append(item.model_copy(update={"place": place}))
        for score in trace.scores if runs else []:
            self._count(score)
        scored = {name: value for name, value in self._rule.facts(trace.scores).items() if value}
        for run in runs:
            if run.evidence and "evidence" in scored:
                scored["evidence"] = f"{run.evidence}\n{scored['evidence']}"
            try:
                yield checked(run.model_copy(update={"place": place, **scored}))
            except InvalidInput as error:
                result.errors.append(Rejection(place=place, detail=str(error)))

    def _count(self, score: Score) -> None:
        if score.name == OWN_SCORE:
            return
        use = self._scores.setdefault(
            score.name, ScoreUse(name=score.name, decides=self._rule.uses(score.name))
        )
        use.count += 1
        use.unclear += use.decides and self._rule.verdict(score) is None
        example = one_line(json.dumps(score.value, ensure_ascii=False, default=str), 30)
        if example not in use.examples and len(use.examples) < _EXAMPLES:
            use.examples.append(example)


def _diagnosis_text(run: IngestedRun, link: str) -> tuple[str, str]:
    """A label, and the explanation with its link."""
    diagnosis = run.diagnosis
    assert diagnosis is not None
    lines = [
        one_line(diagnosis.root_cause, 1000),
        f"At step {diagnosis.step} of {run.step_count}." if diagnosis.step else "",
        "Nobody reported this failure: it was inferred." if run.inferred_failure else "",
        f"{link}/runs/{run.id}" if link else f"failgraph runs show {run.id}",
    ]
    return one_line(diagnosis.pattern_title or diagnosis.root_cause, 200), "\n".join(filter(None, lines))
