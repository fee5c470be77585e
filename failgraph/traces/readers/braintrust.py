"""Braintrust's rows, from its logs and experiments. Each is a span, or an update of one."""

from typing import Any

from failgraph.graph_schema import Run
from failgraph.traces.facts import SESSION, USER, read_expected, read_tags
from failgraph.traces.outcomes import OutcomeRule, Score
from failgraph.traces.readers import RunPart
from failgraph.traces.spans.assembly import join_spans
from failgraph.traces.spans.attributes import KIND
from failgraph.traces.spans.facts import usage_attributes
from failgraph.traces.spans.span import Span
from failgraph.traces.usage import read_usage
from failgraph.traces.values import Fields, as_dict, as_list, as_name, as_text, dig, name_in, time_in, word_in

_MERGED = ("metadata", "metrics", "scores", "span_attributes")


def read(record: Any) -> list[RunPart] | None:
    trace = name_in(record, "root_span_id")
    if not trace or not name_in(record, "span_id", "id") or "messages" in record:
        return None
    return [RunPart(trace, record, _join, across_files=True)]


def _join(updates: list[Fields]) -> Run | None:
    rows: dict[str | None, Fields] = {}
    for update in updates:
        row = rows.setdefault(name_in(update, "id", "span_id"), {})
        merged = {key: as_dict(row.get(key)) | as_dict(update.get(key)) for key in _MERGED}
        row |= {key: value for key, value in update.items() if value is not None} | merged
    root = next((row for row in rows.values() if not row.get("span_parents")), {})
    metadata = root.get("metadata")
    scores = [Score(name, value) for row in rows.values() for name, value in row["scores"].items()]
    return join_spans(
        [_span(row) for row in _without_scorers([*rows.values()])],
        agent=name_in(metadata, "agent") or name_in(root.get("span_attributes"), "name"),
        release=name_in(metadata, "release", "version"),
        session=name_in(metadata, *SESSION),
        user=name_in(metadata, *USER),
        task=name_in(metadata, "task", "task_id") or name_in(root.get("origin"), "id"),
        environment=name_in(metadata, "environment"),
        tags=read_tags(root.get("tags")),
        expected=read_expected(root.get("expected")),
        **OutcomeRule().facts(scores),
    )


def _parent(row: Fields) -> str | None:
    return as_name(next(iter(as_list(row.get("span_parents"))), None))


def _without_scorers(rows: list[Fields]) -> list[Fields]:
    """A scorer's own model calls are in the trace too, and are not the agent's."""
    children: dict[str | None, list[Fields]] = {}
    for row in rows:
        children.setdefault(_parent(row), []).append(row)
    scorers = [
        row
        for row in rows
        if {"score", "scorer"} & {word_in(row["span_attributes"], key) for key in ("type", "purpose")}
    ]
    for row in scorers:  # grows as it is read
        scorers += children.pop(name_in(row, "span_id", "id"), [])
    left_out = set(map(id, scorers))
    return [row for row in rows if id(row) not in left_out]


def _span(row: Fields) -> Span:
    kind, metadata, metrics = word_in(row["span_attributes"], "type"), row["metadata"], row["metrics"]
    usage = read_usage({"cost": metrics.get("estimated_cost")} | metrics)
    given = row.get("input")
    # JavaScript's wrappers log a function's parameters as a list, in which the AI SDK's options come second.
    own = [parameter for parameter in as_list(given) if not name_in(parameter, "toolCallId")]
    if kind == "tool" and len(own) == 1 and isinstance(own[0], dict):
        given = own[0]
    return Span(
        trace_id=as_text(row["root_span_id"]),
        span_id=name_in(row, "span_id", "id") or "",
        parent_id=_parent(row),
        name=as_text(dig(row, "span_attributes", "name")),
        started_at=time_in(metrics, "start") or time_in(row, "created"),
        ended_at=time_in(metrics, "end"),
        error=as_text(row.get("error")) or None,
        attributes={
            KIND: kind if kind in ("llm", "tool") else "chain" if _parent(row) else "agent",
            "input.value": given,
            "output.value": row.get("output"),
            "llm.model_name": metadata.get("model"),
            "llm.request.functions": metadata.get("tools") or dig(metadata, "invocation_params", "tools"),
            **usage_attributes(usage),
        },
    )
