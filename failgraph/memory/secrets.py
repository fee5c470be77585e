"""A password that one trace of a session names may stand bare in the others, earlier or later."""

from collections.abc import Iterator

from failgraph.graph_schema import stable_id
from failgraph.memory.patterns.catalogue import begin_change
from failgraph.memory.transcripts import delete_transcripts, forget_answers, load_runs, save_transcript
from failgraph.storage import Writer
from failgraph.storage.models import (
    AgentConfig,
    DiagnosisNode,
    Exemplar,
    LiveSpan,
    LiveTrace,
    LlmReply,
    Node,
    Pattern,
    ReadingNode,
    RootCause,
    RunNode,
    SessionSecret,
    Validation,
    name_key,
)
from failgraph.traces import Redactor, Span

_LOOK_BACK = 200
"""The latest runs of a session that lose a secret, and as many live traces."""
_MOST_SECRETS = 1_000


def session_secrets(tx: Writer, redactor: Redactor, team: str, session: str, found: set[str]) -> set[str]:
    """The placeholders of all that the session has named. What is new in `found` leaves its stored text."""
    key = name_key(team, session)
    ids = {stable_id("secret", key, placeholder): placeholder for placeholder in found}
    if new := {name: ids[name] for name in ids.keys() - tx.get_many(SessionSecret, ids).keys()}:
        tx.put(*(SessionSecret(id=name, team=team, session_key=key, placeholder=new[name]) for name in new))
        for trace in tx.find(
            LiveTrace, team=team, session=session, order_by="last_span_at", descending=True, limit=_LOOK_BACK
        ):
            hide_in_spans(tx, redactor, trace, {*new.values()})
        _hide_in_runs(tx, redactor, team, session, {*new.values()})
    known = tx.find(SessionSecret, session_key=key, order_by="at", descending=True, limit=_MOST_SECRETS)
    return found | {one.placeholder for one in known}


def hide_in_spans(tx: Writer, redactor: Redactor, trace: LiveTrace, secrets: set[str]) -> None:
    if not (new := secrets.difference(trace.secrets)):
        return
    trace.secrets = sorted(new.union(trace.secrets))
    tx.put(trace)
    for node in tx.find(LiveSpan, live_trace_id=trace.id):
        span = Span.model_validate(node.span)
        if (hidden := redactor.span_without(span, new)) is not span:
            node.span, tx.deleted_sensitive = hidden.model_dump(mode="json"), True
            tx.put(node)


def _hide_in_runs(tx: Writer, redactor: Redactor, team: str, session: str, secrets: set[str]) -> None:
    nodes = tx.latest_runs(team=team, session=session, limit=_LOOK_BACK)
    runs = load_runs(tx, [node.id for node in nodes])
    for node in nodes:
        if (hidden := redactor.without(runs[node.id], secrets)) is runs[node.id]:
            continue
        begin_change(tx, team)
        delete_transcripts(tx, [node.id])
        save_transcript(tx, node, hidden)
        tx.delete_where(LlmReply, run_id=node.id)
        forget_answers(tx, node)
        node.version += 1  # or work that is under way would bring the password back
        for row in [node, *_derived_from(tx, node)]:
            text = row.model_dump_json()
            if (rewritten := redactor.json_without(text, secrets)) != text:
                for name, value in row.model_validate_json(rewritten):
                    setattr(row, name, value)
            tx.put(row)


def _derived_from(tx: Writer, node: RunNode) -> Iterator[Node]:
    diagnoses = tx.find(DiagnosisNode, run_id=node.id)
    causes = tx.get_many(RootCause, {one.root_cause_id for one in diagnoses if one.root_cause_id}).values()
    yield from (*diagnoses, *causes, *tx.find(DiagnosisNode, twin_id=node.id))
    yield from tx.get_many(Pattern, {cause.pattern_id for cause in causes}).values()
    yield from tx.get_many(AgentConfig, [node.config_id]).values()
    for kind in (Validation, ReadingNode, Exemplar):
        yield from tx.find(kind, id=node.id)
