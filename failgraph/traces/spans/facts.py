"""What the spans of a trace say about its run beside the messages."""

from collections.abc import Iterable, Iterator
from typing import Any

from failgraph.graph_schema import RunUsage
from failgraph.traces.facts import read_evidence, read_expected, read_tags
from failgraph.traces.outcomes import known_outcome
from failgraph.traces.spans.attributes import ENVIRONMENT, SESSION, USER
from failgraph.traces.spans.span import Span
from failgraph.traces.spans.tree import Node
from failgraph.traces.usage import read_usage, total_usage
from failgraph.traces.validation import short_name
from failgraph.traces.values import Fields, as_name, first, unpacked

_TAG = "failgraph.tags."
_LABELS = ("tag.tags", "langfuse.trace.tags", "langsmith.span.tags", "logfire.tags")
_USAGE = {
    "input_tokens": (
        "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt",
        "ai.usage.inputTokens", "ai.usage.promptTokens",
    ),
    "output_tokens": (
        "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion",
        "ai.usage.outputTokens", "ai.usage.completionTokens",
    ),
    "cost": ("gen_ai.usage.cost", "llm.cost.total", "operation.cost", "gen_ai.cost.total_cost"),
}  # fmt: skip


def stated_facts(nodes: list[Node]) -> dict[str, Any]:
    """A name comes from the topmost span that has one, and a verdict from the span that ended last."""
    from_top = [node.span.attributes for node in nodes]
    by_end = [node.span.attributes for node in sorted(nodes, key=lambda node: node.end)]
    tags: dict[str, str] = {}
    for attributes in by_end:
        tags |= read_tags(first(attributes, *_LABELS))
        tags |= read_tags(
            {key[len(_TAG) :]: value for key, value in attributes.items() if key.startswith(_TAG)}
        )
    outcomes = map(known_outcome, _stated(by_end[::-1], "failgraph.outcome"))
    return {
        "domain": _name(from_top, "failgraph.domain"),
        "task": _name(from_top, "failgraph.task"),
        "session": _name(from_top, *SESSION),
        "user": _name(from_top, *USER),
        "environment": _name(from_top, *ENVIRONMENT),
        "tags": tags,
        "expected": read_expected(unpacked(next(_stated(by_end[::-1], "failgraph.expected"), None))),
        "evidence": read_evidence(*dict.fromkeys(map(read_evidence, _stated(by_end, "failgraph.evidence")))),
        "outcome": next(filter(None, outcomes), None),
        "usage": _usage(nodes),
        "started_at": min((node.span.started_at for node in nodes if node.span.started_at), default=None),
        "ended_at": max((node.span.ended_at for node in nodes if node.span.ended_at), default=None),
    }


def session_and_user(spans: Iterable[Span]) -> tuple[str | None, str | None]:
    """For spans that are not a run yet."""
    attributes = [span.attributes for span in spans]
    return short_name(_name(attributes, *SESSION)), short_name(_name(attributes, *USER))


def usage_attributes(usage: RunUsage | None) -> Fields:
    """For a platform's own figures, so that a call within a call is counted once there too."""
    return {_USAGE[figure][0]: value for figure, value in usage or () if value is not None}


def _stated(spans: list[Fields], *keys: str) -> Iterator[Any]:
    return (attributes[key] for key in keys for attributes in spans if attributes.get(key) is not None)


def _name(spans: list[Fields], *keys: str) -> str | None:
    return next(filter(None, map(as_name, _stated(spans, *keys))), None)


def _usage(nodes: list[Node]) -> RunUsage | None:
    """A span that wraps model calls may repeat their figures, so each is taken from the innermost spans."""
    calls = (node.span for node in nodes if node.kind == "llm" and node.span.truncated)
    if any(first(span.attributes, *_USAGE["input_tokens"]) is None for span in calls):
        return None  # the longest calls would be missing from the sum
    parts = []
    for figure, keys in _USAGE.items():
        covered: set[Node | None] = set()
        for node in reversed(nodes):
            counts = node.kind in ("llm", "agent") and node not in covered
            parts.append(read_usage({figure: first(node.span.attributes, *keys)}) if counts else None)
            if parts[-1] or node in covered:
                covered.add(node.above)
    return total_usage(parts)
