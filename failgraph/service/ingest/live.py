"""Spans that arrive over OTLP: store them at once, and make a run of each trace when it is whole."""

import logging
from collections import defaultdict
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import select

from failgraph.graph_schema import (
    DEFAULT_AGENT,
    MAX_NAME_LENGTH,
    Rejection,
    Run,
    TooLarge,
    now,
    one_line,
    stable_id,
)
from failgraph.memory.secrets import hide_in_spans, session_secrets
from failgraph.service.detect.feedback import Feedback, FeedbackItem
from failgraph.service.ingest.conversations import Admitted, Admitter
from failgraph.service.ingest.intake import require_room
from failgraph.service.ingest.pipeline import schedule
from failgraph.service.investigate.run_views import candidate_notes
from failgraph.service.jobs import job, rows_of
from failgraph.service.runtime import Runtime
from failgraph.storage import Below, Writer
from failgraph.storage.models import LiveSpan, LiveTrace
from failgraph.traces import MAX_SPANS, Redactor, Span, assemble_trace, is_complete
from failgraph.traces.redaction import secrets_in
from failgraph.traces.spans.facts import session_and_user, stated_facts
from failgraph.traces.spans.tree import span_tree
from failgraph.traces.validation import short_name

logger = logging.getLogger(__name__)

_SETTLE = timedelta(seconds=1)
_LATE_SPANS = timedelta(hours=1)
_PAUSE = timedelta(days=7)
"""How long the spans of a trace that has not ended are kept, as while it waits for an approval."""
_TRACES_AT_ONCE = 50
_LONGEST_COMMENT = 5_000


def receive_spans(runtime: Runtime, team: str, spans: list[Span]) -> int:
    """Returns how many spans were refused because their trace is too long."""
    require_room(runtime, team)
    redactor = runtime.redactor()
    by_trace: dict[str, dict[str, Span]] = defaultdict(dict)
    for span in spans:
        by_trace[span.trace_id][stable_id("span", team, span.trace_id, span.span_id)] = redactor.span(span)
    with runtime.store.write(team) as tx:
        tx.get_many(LiveTrace, [LiveTrace.id_for(team, trace_id) for trace_id in by_trace])
        seen = tx.get_many(LiveSpan, [span_id for trace in by_trace.values() for span_id in trace])
        return sum(
            _add_spans(tx, runtime, redactor, team, trace_id, new)
            for trace_id, trace in by_trace.items()
            if (new := {span_id: span for span_id, span in trace.items() if span_id not in seen})
        )


@job(due=rows_of(lambda: select(LiveTrace.team).where(LiveTrace.due_at < now())), every=0.25, queue="runs")
def assemble_traces(runtime: Runtime, team: str) -> bool:
    """Store a run of each trace that is whole or quiet, and leave it to be checked."""
    with runtime.store.read() as tx:
        due = tx.find(LiveTrace, team=team, due_at=Below(now()), order_by="due_at", limit=_TRACES_AT_ONCE)
    drafts = [_read(runtime, trace) for trace in due]
    with runtime.store.write(team) as writer:
        admitted, refused = _settle(writer, runtime, team, drafts)
        schedule(writer, [one.node for one in admitted if one.node], wait=False)
        notes = candidate_notes(writer, team) if admitted else {}
    for note in {notes.get((one.run.agent, one.run.release)) for one in admitted} - {None}:
        logger.warning("%s", note)
    for one in admitted:
        runtime.count_run(one.status)
    for rejection in refused:
        runtime.count_run("rejected")
        logger.warning("%s was not stored: %s", rejection.place, rejection.detail)
    return len(due) == _TRACES_AT_ONCE


def _trace(tx: Writer, team: str, trace_id: str) -> LiveTrace:
    identity = LiveTrace.id_for(team, trace_id)
    return tx.get(LiveTrace, identity) or LiveTrace(
        id=identity,
        team=team,
        agent=DEFAULT_AGENT,
        trace_id=trace_id,
        assembled=True,
        due_at=now() + _LATE_SPANS,
    )


def _add_spans(
    tx: Writer, runtime: Runtime, redactor: Redactor, team: str, trace_id: str, spans: dict[str, Span]
) -> int:
    trace = _trace(tx, team, trace_id)
    if trace.span_count + len(spans) > MAX_SPANS:
        return len(spans)
    session, user = session_and_user(spans.values())
    trace.session, trace.user = trace.session or session, trace.user or user
    secrets = set(trace.secrets).union(*map(secrets_in, spans.values()))
    if trace.session:
        secrets = session_secrets(tx, redactor, team, trace.session, secrets)
    hide_in_spans(tx, redactor, trace, secrets)
    for span_id, span in spans.items():
        hidden = redactor.span_without(span, secrets).model_dump(mode="json")
        tx.put(LiveSpan(id=span_id, team=team, live_trace_id=trace.id, span=hidden))
        trace.root_seen |= not (span.parent_id or span.from_log)
        if span.service and not trace.run_id:
            trace.agent = span.service[:MAX_NAME_LENGTH]
    trace.span_count += len(spans)
    trace.assembled, trace.last_span_at = False, now()
    quiet = timedelta(seconds=runtime.settings.trace_quiet_seconds)
    trace.due_at = trace.last_span_at + (min(_SETTLE, quiet) if trace.root_seen else quiet)
    tx.put(trace)
    return 0


class _Draft(NamedTuple):
    seen: LiveTrace
    ready: bool
    run: Run | None
    quiet_at: datetime
    has_root: bool


def _read(runtime: Runtime, seen: LiveTrace) -> _Draft:
    quiet_at = seen.last_span_at + timedelta(seconds=runtime.settings.trace_quiet_seconds)
    with runtime.store.read() as reader:
        stored = [] if seen.assembled else reader.find(LiveSpan, live_trace_id=seen.id)
    spans = [Span.model_validate(node.span) for node in stored]
    has_root = is_complete(spans)
    ready = bool(spans) and (has_root or now() >= quiet_at)
    return _Draft(seen, ready, _run_of(runtime, seen, spans) if ready else None, quiet_at, has_root)


def _run_of(runtime: Runtime, seen: LiveTrace, spans: list[Span]) -> Run | None:
    try:
        run = assemble_trace(spans)
    except Exception:  # the job would meet this trace first each time, and never reach the team's others
        logger.exception("trace %s could not be assembled, and is set aside", seen.trace_id)
        return None
    if isinstance(run, Run):
        return runtime.redactor().live_run(run, spans)
    if run:
        logger.warning("trace %s is not a run: %s", seen.trace_id, run.detail)
    else:
        _pass_on_verdicts(runtime, seen.team, spans)
    return None


def _pass_on_verdicts(runtime: Runtime, team: str, spans: list[Span]) -> None:
    """A trace in which the agent did nothing may still say how its conversation, or its own start, went."""
    facts = stated_facts(span_tree(spans))
    if facts["outcome"] in ("success", "failure"):
        verdict = FeedbackItem(
            session=short_name(facts["session"]) if facts["session"] else None,
            trace=None if facts["session"] else spans[0].trace_id,
            agent=next((span.service for span in spans if span.service), None),
            outcome=facts["outcome"],
            comment=one_line(facts["evidence"] or "", _LONGEST_COMMENT) or None,
        )
        try:
            Feedback(runtime, team).join([verdict], wait=False)
        except TooLarge as error:
            logger.warning("the outcome in trace %s was dropped: %s", spans[0].trace_id, error)


def _settle(
    tx: Writer, runtime: Runtime, team: str, drafts: list[_Draft]
) -> tuple[list[Admitted], list[Rejection]]:
    """A trace that has gained a span since it was read is left for its next turn."""
    traces = tx.get_many(LiveTrace, [draft.seen.id for draft in drafts])
    runs: list[Run] = []
    assembled: list[LiveTrace] = []
    for seen, ready, run, quiet_at, has_root in drafts:
        trace = traces.get(seen.id)
        if trace is None or (trace.span_count, trace.assembled) != (seen.span_count, seen.assembled):
            continue
        if trace.assembled:
            tx.delete(LiveTrace, [trace.id])
            continue
        is_paused = run and (not has_root or run.steps[-1].tool_calls)
        kept_until = now() + (_PAUSE if is_paused else _LATE_SPANS)
        trace.assembled, trace.due_at = ready, kept_until if ready else quiet_at
        tx.put(trace)
        if run:
            runs.append(
                run.model_copy(update={} if trace.outcome == "unknown" else {"outcome": trace.outcome})
            )
            assembled.append(trace)
    # A trace that seems new may be a straggler, whose other spans have been deleted.
    fragments = {one.seen.trace_id for one in drafts if not (one.seen.run_id and one.has_root)}
    admitter = Admitter(tx, runtime, team, live=True, fragments=fragments)
    admitted = admitter.admit_all(sorted(runs, key=lambda run: run.started_at or now()))
    for trace, run in zip(assembled, runs, strict=True):
        trace.run_id, trace.agent = admitter.homes.get(trace.trace_id), run.agent
        tx.put(trace)
        if trace.run_id:
            hide_in_spans(tx, admitter.redactor, trace, secrets_in(run))
        else:  # its run was deleted
            tx.delete(LiveTrace, [trace.id])
    return admitted, admitter.rejections
