"""The spans of one trace, each with what it inherits from those above it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from failgraph.graph_schema import MAX_NAME_LENGTH
from failgraph.traces.spans.attributes import INSTRUCTIONS, Kind, agent_name, kind_of
from failgraph.traces.spans.logs import with_logs_as_events
from failgraph.traces.spans.payloads import attributes_with_events
from failgraph.traces.spans.span import Span
from failgraph.traces.values import first

_NO_TIME = datetime.min.replace(tzinfo=UTC)


@dataclass(eq=False)
class Node:
    span: Span
    kind: Kind
    above: "Node | None"
    """The nearest span above it that is a model call, a tool or an agent."""
    agent: str | None
    instructions: object

    @property
    def start(self) -> datetime:
        return self.span.started_at or _NO_TIME

    @property
    def end(self) -> datetime:
        return self.span.ended_at or self.start


def span_tree(spans: Iterable[Span]) -> list[Node]:
    """Each span once, and parents before their children."""
    by_id = {span.span_id: span for span in sorted(with_logs_as_events(spans), key=_order)}
    children: dict[str | None, list[Span]] = defaultdict(list)
    for span in by_id.values():
        children[span.parent_id].append(span)
    tops = [span for span in by_id.values() if span.parent_id not in by_id]
    nodes: dict[str, Node] = {}
    for top in [*tops, *by_id.values()]:  # the rest are reached this way only if their parents form a loop
        stack: list[tuple[Span, Node | None]] = [(top, None)]
        while stack:
            span, parent = stack.pop()
            if span.span_id not in nodes:
                node = nodes[span.span_id] = _node(span, parent)
                stack += [(child, node) for child in reversed(children[span.span_id])]
    return list(nodes.values())


def _order(span: Span) -> tuple[datetime, datetime, str, int]:
    """Of two copies of a span the finished one comes last, and so is kept."""
    return span.started_at or _NO_TIME, span.ended_at or _NO_TIME, span.span_id, len(span.attributes)


def _node(span: Span, parent: Node | None) -> Node:
    kind = kind_of(span)
    agent = agent_name(span, kind)
    instructions = first(attributes_with_events(span), *INSTRUCTIONS)
    if parent:
        agent = agent or parent.agent
        if kind in ("llm", "other"):  # a tool or another agent starts afresh
            instructions = instructions or parent.instructions
    above = parent.above if parent and parent.kind == "other" else parent
    return Node(span, kind, above, agent and agent[:MAX_NAME_LENGTH], instructions)
