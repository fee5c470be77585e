"""LangSmith runs: listed by its API, nested under their parents, or logged as post and patch operations."""

from collections.abc import Iterator
from typing import Any

from failgraph.graph_schema import InvalidInput, Run
from failgraph.traces.facts import USER, read_expected, read_tags
from failgraph.traces.outcomes import OutcomeRule, Score
from failgraph.traces.readers import RunPart
from failgraph.traces.spans.assembly import join_spans
from failgraph.traces.spans.attributes import KIND
from failgraph.traces.spans.facts import usage_attributes
from failgraph.traces.spans.span import Span
from failgraph.traces.usage import read_usage
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_list,
    as_text,
    dicts,
    dig,
    first,
    name_in,
    time_in,
    word_in,
)

_IDS_ALONE = (
    "the LangSmith runs have no run_type; query them with selects that name RUN_TYPE, TRACE_ID, "
    "PARENT_RUN_IDS, NAME, START_TIME, END_TIME, INPUTS, OUTPUTS, ERROR and EXTRA"
)


def read(record: Any) -> Iterator[RunPart] | None:
    if _is_run(record):
        return _parts(record, None)
    page = dicts(first(record, "items"))
    if any(map(_is_run, page)):
        return (part for run in page if _is_run(run) for part in _parts(run, None))
    if page and "next_cursor" in record and all(run.keys() == {"id"} for run in page):
        raise InvalidInput(_IDS_ALONE)
    return None


def _is_run(record: object) -> bool:
    has_type = first(record, "run_type", "dotted_order") or word_in(record, "operation") == "patch"
    return bool(has_type and name_in(record, "id", "run_id"))


def _parts(run: Fields, parent: Fields | None) -> Iterator[RunPart]:
    run_id = name_in(run, "id", "run_id")
    ancestors = [] if run.get("is_root") is True else _ancestors(run)
    links = {
        "id": run_id,
        "trace_id": name_in(parent, "trace_id") or name_in(run, "trace_id") or [*ancestors, run_id][0],
        "parent_run_id": name_in(run, "parent_run_id") or [name_in(parent, "id"), *ancestors][-1],
    }
    yield RunPart(links["trace_id"] or "", run | links | {"child_runs": None}, _join, across_files=True)
    for child in dicts(run.get("child_runs")):
        yield from _parts(child, links)


def _ancestors(run: Fields) -> list[str]:
    """From the root down. Each part of a dotted order is a run's start time, a Z, and its id."""
    ordered = [part.partition("Z")[2] for part in as_text(run.get("dotted_order")).split(".")[:-1]]
    listed = ordered or as_list(run.get("parent_run_ids")) or [run.get("parent_run_id")]
    return [as_text(ancestor) for ancestor in listed if ancestor]


def _join(operations: list[Fields]) -> Run | None:
    runs: dict[str, Fields] = {}
    for operation in operations:
        run = runs.setdefault(as_text(operation["id"]), {})
        extra = as_dict(run.get("extra")) | as_dict(operation.get("extra"))
        holders = (run.get("extra"), operation.get("extra"), operation)
        metadata = {
            key: value for holder in holders for key, value in as_dict(dig(holder, "metadata")).items()
        }
        run |= {name: value for name, value in operation.items() if value}
        run["extra"] = extra | {"metadata": metadata}
    root = next((run for run in runs.values() if "parent_run_id" not in run), {})
    # Children inherit their root's metadata, so a trace whose root is missing still has it.
    metadata = (root or next(iter(runs.values())))["extra"]["metadata"]
    return join_spans(
        [_span(run) for run in runs.values()],
        agent=name_in(metadata, "agent", "LANGSMITH_PROJECT") or name_in(root, "session_name", "name"),
        release=name_in(metadata, "release", "revision_id"),
        # A run's own `session_id` is its project.
        session=name_in(root, "thread_id") or name_in(metadata, "thread_id", "session_id", "conversation_id"),
        user=name_in(metadata, *USER, "langgraph_auth_user_id"),
        task=name_in(metadata, "task", "task_id") or name_in(root, "reference_example_id"),
        environment=name_in(metadata, "environment", "env"),
        tags=read_tags(root.get("tags")),
        expected=read_expected(first(root, "reference_outputs") or dig(root, "reference_example", "outputs")),
        usage=read_usage(root),
        incomplete=word_in(root, "status") == "pending",
        **OutcomeRule().facts(_scores(as_dict(root.get("feedback_stats")))),
    )


def _scores(feedback: Fields) -> Iterator[Score]:
    for name, stats in feedback.items():
        labels = [*as_dict(dig(stats, "values"))]
        comment = " ".join(as_text(text) for text in as_list(dig(stats, "comments")) if text)
        average = dig(stats, "avg")
        for value in labels if average is None else [average]:
            yield Score(name, value, comment or None)


def _span(run: Fields) -> Span:
    extra, kind = run["extra"], word_in(run, "run_type")
    metadata, parameters = extra.get("metadata"), extra.get("invocation_params")
    output = run.get("outputs")
    if as_dict(output).keys() == {"output"}:  # a value that is no object is wrapped in one
        output = dig(output, "output")
    return Span(
        trace_id=as_text(run.get("trace_id")),
        span_id=as_text(run.get("id")),
        parent_id=run.get("parent_run_id"),
        name=as_text(run.get("name")),
        started_at=time_in(run, "start_time"),
        ended_at=time_in(run, "end_time"),
        error=as_text(first(run, "error", "error_preview"))
        or ("" if word_in(run, "status") == "error" else None),
        attributes={
            KIND: "agent" if kind == "chain" and "parent_run_id" not in run else kind,
            "input.value": run.get("inputs"),
            "output.value": output,
            "llm.prompts": dig(run, "inputs", "prompts"),
            "llm.model_name": first(metadata, "ls_model_name") or first(parameters, "model", "model_name"),
            "llm.invocation_parameters": parameters,
            "tool_call.id": extra.get("tool_call_id"),
            "agent.name": first(metadata, "lc_agent_name"),
            **usage_attributes(read_usage(run) if kind == "llm" else None),
        },
    )
