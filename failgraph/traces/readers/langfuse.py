"""Langfuse traces and observations, from its API, its SDK and its UI."""

from typing import Any

from failgraph.graph_schema import InvalidInput, Run, RunUsage
from failgraph.traces.facts import read_expected, read_tags
from failgraph.traces.outcomes import VERDICT_NAMES, OutcomeRule, Score
from failgraph.traces.readers import RunPart
from failgraph.traces.spans.assembly import join_spans
from failgraph.traces.spans.attributes import LANGFUSE_KIND
from failgraph.traces.spans.facts import usage_attributes
from failgraph.traces.spans.otlp import read_attributes
from failgraph.traces.spans.span import Span, service_of
from failgraph.traces.usage import amount, read_usage
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_list,
    as_text,
    dicts,
    dig,
    first,
    first_name,
    name_in,
    time_in,
    unpacked,
    unquoted,
    word_in,
)

_TYPES = (
    "span", "generation", "event", "agent", "tool", "chain", "retriever", "evaluator", "embedding",
    "guardrail",
)  # fmt: skip
_TRACE = ("traceId", "trace_id")
_PARENT = ("parentObservationId", "parent_observation_id")
_TAGS = ("tags", "traceTags", "trace_tags")
_COST = ("totalCost", "total_cost", "calculatedTotalCost", "calculated_total_cost")


def read(record: Any) -> list[Run | RunPart] | None:
    owner = name_in(record, *_TRACE)
    if owner and (_is_observation(record) or _is_score(record)):
        return [RunPart(owner, record, _join, across_files=True)]
    trace = as_dict(first(record, "trace") or record)
    listed = first(record, "observations") or trace.get("observations")
    is_own = ("projectId" in trace or "bookmarked" in trace) and "messages" not in trace
    if not ((is_own or any(map(_has_type, dicts(listed)))) and (trace_id := name_in(trace, "id"))):
        return None
    trace = {"scores": record.get("scores")} | trace
    if not dicts(listed):  # an export has them in a file of their own
        return [RunPart(trace_id, trace, _join, across_files=True)]
    return [_run(trace, dicts(listed))]


def _is_score(record: Fields) -> bool:
    return bool(first(record, "dataType", "data_type")) and "name" in record


def _has_type(observation: object) -> bool:
    return word_in(observation, "type") in _TYPES


def _is_observation(record: object) -> bool:
    has_place = not as_dict(record).keys().isdisjoint([*_PARENT, "level"])
    return has_place and _has_type(record) and bool(name_in(record, "id") and name_in(record, *_TRACE))


def _run(trace: Fields, observations: list[Fields]) -> Run:
    trace_id = name_in(trace, "id") or ""
    spans = [_span(observation, trace_id) for observation in observations]
    # The trace's own input and output stand in where no observation has any.
    whole = _span(trace | {"id": f"trace {trace_id}", "type": "agent", "name": None}, trace_id)
    whole.started_at = min((span.started_at for span in spans if span.started_at), default=whole.started_at)
    if spans:  # the trace repeats its root's figures
        whole.attributes = {key: value for key, value in whole.attributes.items() if "usage" not in key}
    run = join_spans([*spans, whole], **_facts(trace, observations, spans))
    if run is None or not (observations or first(trace, "input", "output")):
        raise InvalidInput("the Langfuse trace has no observations; export it with them")
    return run


def _join(records: list[Fields]) -> Run | None:
    trace: Fields = {}
    observations, scores = {}, []
    for record in records:
        if _is_observation(record):
            observations[name_in(record, "id")] = record
        elif _is_score(record):
            scores.append(record)
        else:
            trace = record
    latest, scored = [*observations.values()], {"scores": [*dicts(trace.get("scores")), *scores]}
    if trace:
        return _run(trace | scored, latest)
    spans = [_span(observation, name_in(observation, *_TRACE) or "") for observation in latest]
    return join_spans(spans, **_facts(scored, latest, spans))


def _facts(trace: Fields, observations: list[Fields], spans: list[Span]) -> Fields:
    """Version 2 of the API has no traces. It repeats what it knows of one on the observations."""
    holders = [trace, *sorted(observations, key=lambda observation: bool(first(observation, *_PARENT)))]
    metadata = [as_dict(unpacked(holder.get("metadata"))) for holder in holders[:2]]
    environment = first_name(holders, "environment")
    scores = [read_score(score) for score in dicts(trace.get("scores"))]
    # The UI's export gives each score a column, with a list of its values.
    columns = ((name, holder.get(name)) for holder in holders for name in VERDICT_NAMES)
    scores += [Score(name, value) for name, values in columns for value in as_list(values)]
    return OutcomeRule().facts(scores) | {
        "agent": next((span.service for span in spans if span.service), None)
        or name_in(trace, "name")
        or first_name(holders, "traceName", "trace_name"),
        "release": first_name(holders, "release") or first_name(holders[:2], "version"),
        "session": first_name(holders, "sessionId", "session_id"),
        "user": first_name(holders, "userId", "user_id"),
        "task": first_name(metadata, "task", "task_id", "dataset_item_id", "experiment_item_id"),
        "environment": None if environment == "default" else environment,
        "tags": {tag: value for holder in holders for tag, value in read_tags(first(holder, *_TAGS)).items()},
        "expected": read_expected(next((first(part, "expected_output") for part in metadata if part), None)),
    }


def read_score(score: Fields) -> Score:
    value = first(score, "stringValue", "string_value", "value")
    return Score(as_text(score.get("name")), value, name_in(score, "comment"))


def _usage(observation: Fields) -> RunUsage | None:
    """Kinds of token, such as `input_cached_tokens`, are counted apart from the plain `input`."""
    if word_in(observation, "type") != "generation":
        return None
    details = as_dict(unpacked(first(observation, "usageDetails", "usage_details")))
    details = details or {side: dig(observation, "usage", side) for side in ("input", "output")}
    counts = {
        f"{side}_tokens": sum(amount(count) or 0 for kind, count in details.items() if side in kind) or None
        for side in ("input", "output")
    }
    cost = dig(unpacked(first(observation, "costDetails", "cost_details")), "total")
    return read_usage(counts | {"cost": cost or first(observation, *_COST) or None})


def _span(observation: Fields, trace_id: str) -> Span:
    metadata = as_dict(unpacked(observation.get("metadata")))
    kind = word_in(observation, "type")
    model = first(observation, "model", "providedModelName", "provided_model_name")
    own = {
        LANGFUSE_KIND: None if kind == "span" else kind,
        "input.value": unquoted(observation.get("input")),
        "output.value": unquoted(observation.get("output")),
        "llm.model_name": None if kind == "span" else model,
        "llm.invocation_parameters": first(observation, "modelParameters", "model_parameters"),
        "llm.request.functions": metadata.get("tools"),
        "agent.name": observation.get("name") if kind == "agent" else None,
        **usage_attributes(_usage(observation)),
    }
    failed = word_in(observation, "level") == "error"
    # An application's root may have a parent that another service traced.
    is_root = first(observation, "isRootObservation", "is_root_observation") is True
    return Span(
        trace_id=trace_id,
        span_id=name_in(observation, "id") or "",
        parent_id=None if is_root else name_in(observation, *_PARENT),
        name=as_text(observation.get("name")),
        started_at=time_in(observation, "startTime", "start_time", "timestamp"),
        ended_at=time_in(observation, "endTime", "end_time"),
        error=as_text(first(observation, "statusMessage", "status_message")) if failed else None,
        attributes=_attributes(metadata, "attributes")
        | {key: value for key, value in own.items() if value is not None},
        **service_of(_attributes(metadata, "resourceAttributes")),
    )


def _attributes(metadata: Fields, group: str) -> Fields:
    """OpenTelemetry's attributes, held under the group's name or flattened behind it."""
    start = f"{group}."
    flat = {key.removeprefix(start): value for key, value in metadata.items() if key.startswith(start)}
    return read_attributes(metadata.get(group)) | flat
