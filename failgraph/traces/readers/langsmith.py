"""LangSmith runs: listed by its API, nested under their parents, or logged as post and patch operations."""

from collections.abc import Iterator
from typing import Any

from failgraph.graph_schema import Run
from failgraph.traces.readers.facts import scored_outcome
from failgraph.traces.readers.protocol import Piece
from failgraph.traces.spans.assembly import join_spans
from failgraph.traces.spans.attributes import KIND
from failgraph.traces.spans.span import Span
from failgraph.traces.values import Fields, as_dict, as_text, dicts, dig, first, name_in, time_in, word_in


class LangSmithReader:
    def read(self, record: Any) -> Iterator[Piece] | None:
        is_run = first(record, "run_type", "dotted_order") or word_in(record, "operation") == "patch"
        return _pieces(record, None) if is_run and name_in(record, "id", "run_id") else None


def _pieces(run: Fields, parent: Fields | None) -> Iterator[Piece]:
    run_id = name_in(run, "id", "run_id")
    links = {
        "id": run_id,
        "trace_id": name_in(parent, "trace_id") or _root_id(run) or run_id,
        "parent_run_id": name_in(run, "parent_run_id") or name_in(parent, "id"),
    }
    yield Piece(links["trace_id"] or "", run | links | {"child_runs": None}, _join)
    for child in dicts(run.get("child_runs")):
        yield from _pieces(child, links)


def _root_id(run: Fields) -> str | None:
    """A dotted order opens with the root's start time, a Z, and its id."""
    ordered_under = as_text(run.get("dotted_order")).partition(".")[0].partition("Z")[2]
    return name_in(run, "trace_id") or ordered_under or name_in(run, "parent_run_id")


def _join(operations: list[Fields]) -> Run | None:
    runs: dict[str, Fields] = {}
    for operation in operations:
        run = runs.setdefault(as_text(operation["id"]), {})
        extra = as_dict(run.get("extra")) | as_dict(operation.get("extra"))
        run |= {name: value for name, value in operation.items() if value} | {"extra": extra}
    root = next((run for run in runs.values() if "parent_run_id" not in run), {})
    metadata = dig(root, "extra", "metadata")
    feedback = as_dict(root.get("feedback_stats"))
    return join_spans(
        [_span(run) for run in runs.values()],
        agent=name_in(metadata, "agent", "LANGSMITH_PROJECT") or name_in(root, "session_name", "name"),
        release=name_in(metadata, "release", "revision_id"),
        outcome=scored_outcome({name: dig(stats, "avg") for name, stats in feedback.items()}),
    )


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
        error=as_text(run.get("error")) or None,
        attributes={
            KIND: "agent" if kind == "chain" and "parent_run_id" not in run else kind,
            "input.value": run.get("inputs"),
            "output.value": output,
            "llm.prompts": dig(run, "inputs", "prompts"),
            "llm.model_name": first(metadata, "ls_model_name") or first(parameters, "model", "model_name"),
            "llm.invocation_parameters": parameters,
            "tool_call.id": extra.get("tool_call_id"),
            "agent.name": first(metadata, "lc_agent_name"),
        },
    )
