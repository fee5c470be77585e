"""MLflow traces of versions 2 and 3: as `Trace.to_json` writes them, and from its API and its data frames."""

from collections import defaultdict
from typing import Any

from failgraph.graph_schema import Expected, InvalidInput, Run
from failgraph.traces.facts import read_expected, read_tags
from failgraph.traces.outcomes import OWN_SCORE, OutcomeRule, Score
from failgraph.traces.spans.assembly import join_spans
from failgraph.traces.spans.mlflow import INPUTS, OUTPUTS, TYPE
from failgraph.traces.spans.otlp import read_attributes, read_span
from failgraph.traces.spans.span import Span
from failgraph.traces.usage import read_usage
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_text,
    decoded,
    dicts,
    dig,
    first,
    name_in,
    unpacked,
    word_in,
)

_REQUEST_ID = "mlflow.traceRequestId"
_METADATA = ("trace_metadata", "request_metadata", "traceMetadata")
_INFO_FIELDS = (*_METADATA, "trace_location", "traceLocation")
_OWN_TAGS = ("mlflow.", f"{OWN_SCORE}.")
_RELEASE = (
    "release", "app_version", "service.version", "version", "mlflow.modelId", "mlflow.source.git.commit",
)  # fmt: skip
_EXPECTED_ANSWERS = ("expected_response", "expected_answer", "expected_output", "expected_facts")


def read(record: Any) -> list[Run] | None:
    # A row of `search_traces` holds the trace as text, and a served agent's reply holds it whole.
    wrapped = unpacked(first(record, "trace")) or dig(record, "databricks_output", "trace")
    trace = as_dict(wrapped) or as_dict(record)
    info = as_dict(first(trace, "info", "trace_info")) or trace
    data = as_dict(first(trace, "data", "trace_data")) or trace
    spans = dicts(unpacked(data.get("spans")))
    is_described = first(info, *_INFO_FIELDS) is not None and name_in(info, "trace_id", "request_id")
    if not (any(map(_is_mlflow_span, spans)) or (is_described and "messages" not in trace)):
        return None
    if not spans:
        raise InvalidInput("the MLflow trace has no spans; export it with them")
    # A bare list of spans may hold several traces.
    traces: dict[str | None, list[Fields]] = defaultdict(list)
    for span in spans:
        traces[name_in(info, "trace_id", "request_id", "traceId") or _trace_of(span)].append(span)
    return [run for trace_id, listed in traces.items() if (run := _run(trace_id, info, listed))]


def _trace_of(span: Fields) -> str | None:
    named = decoded(read_attributes(span.get("attributes")).get(_REQUEST_ID))
    return as_text(named) or name_in(span, "trace_id", "request_id")


def _is_mlflow_span(span: Fields) -> bool:
    return (
        TYPE in read_attributes(span.get("attributes")) or {"span_type", "span_id", "inputs"} <= span.keys()
    )


def _run(trace_id: str | None, info: Fields, listed: list[Fields]) -> Run | None:
    spans = [_span(span, number, trace_id) for number, span in enumerate(listed, 1)]
    tags = read_attributes(info.get("tags"))
    facts = read_attributes(first(info, *_METADATA)) | tags
    roots = [span for span in spans if not span.parent_id]
    if word_in(info, "state", "status") == "error" and len(roots) == 1 and roots[0].error is None:
        roots[0].error = ""
    assessments = [entry for entry in dicts(info.get("assessments")) if entry.get("valid") is not False]
    usage = as_dict(unpacked(facts.get("mlflow.trace.tokenUsage")))
    run = join_spans(
        spans,
        agent=name_in(facts, "agent", "service.name", "mlflow.traceName")
        or (roots[0].name if roots else None),
        release=name_in(facts, *_RELEASE),
        task=name_in(facts, "task", "task_id"),
        session=name_in(facts, "mlflow.trace.session", "session_id", "session.id", "thread_id"),
        user=name_in(facts, "mlflow.trace.user", "user_id", "user.id"),  # `mlflow.user` is the developer
        environment=name_in(facts, "environment", "deployment.environment.name"),
        tags=read_tags({name: value for name, value in tags.items() if not name.startswith(_OWN_TAGS)}),
        usage=read_usage(
            {name: usage.get(name) for name in ("input_tokens", "output_tokens")}
            | {"cost": dig(unpacked(facts.get("mlflow.trace.cost")), "total_cost")}
        ),
        expected=_expected(assessments),
        incomplete=word_in(info, "state", "status") == "in_progress",
        **OutcomeRule().facts(feedback_scores(assessments)),
    )
    if run:
        run.external_id = trace_id
    return run


def _span(span: Fields, number: int, trace_id: str | None) -> Span:
    """Scripts that export a `Span` by its properties list its type, inputs and outputs beside the rest."""
    own = {
        TYPE: span.get("span_type") or "UNKNOWN",
        INPUTS: span.get("inputs"),
        OUTPUTS: span.get("outputs"),
    }
    found = read_span(
        {"start_time": span.get("start_time_ns"), "end_time": span.get("end_time_ns")}
        | span
        | {"traceId": trace_id or "trace", "attributes": own | read_attributes(span.get("attributes"))},
        {},
    )
    if found is None:
        raise InvalidInput(f"span {number} of the MLflow trace has no id")
    return found


def feedback_scores(assessments: list[Fields]) -> list[Score]:
    """An assessment that a later one has overridden is no longer valid."""
    return [
        Score(_name(entry), dig(entry, "feedback", "value"), name_in(entry, "rationale"))
        for entry in assessments
        if entry.get("feedback") and entry.get("valid") is not False
    ]


def _name(assessment: Fields) -> str:
    return name_in(assessment, "assessment_name", "name") or ""


def _expected(assessments: list[Fields]) -> Expected | None:
    values = {
        _name(entry): first(expectation, "value") or decoded(dig(expectation, "serialized_value", "value"))
        for entry in assessments
        if (expectation := entry.get("expectation"))
    }
    return read_expected(
        {"answer": first(values, *_EXPECTED_ANSWERS), "tool_calls": values.get("expected_tool_calls")}
    )
