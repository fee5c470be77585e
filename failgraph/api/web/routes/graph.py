"""Explore the graph. The address lists the open nodes, so Back and links work. The browser lays it out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from fastapi import Query, Response

from failgraph.api.web.rendering import url
from failgraph.api.web.request import CurrentRequest, PageRequest
from failgraph.api.web.routing import pages
from failgraph.graph_schema import InvalidInput, counted, one_line
from failgraph.releases import Fix
from failgraph.service.investigate.graph import Related
from failgraph.service.investigate.patterns import PatternDetail

STARTS = {
    "pattern": "pattern_id",
    "tool": "tool",
    "model": "model",
    "category": "category",
    "prompt line": "prompt_line",
}
"""The kinds of node that can be opened, each with its argument of `graph.related`."""
MOST_OPEN = 8
FIRST_LIMIT, LAST_LIMIT = 8, 256
_FEW = 3


class Key(NamedTuple):
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}"


class Node(NamedTuple):
    label: str
    note: str
    page: str | None
    """The address of its own page."""


@dataclass
class Graph:
    limit: int = FIRST_LIMIT
    """The most patterns that one node leads to."""
    opened: Sequence[Key] = ()
    """The nodes whose neighbours are shown."""
    nodes: dict[Key, Node] = field(default_factory=dict)
    edges: dict[tuple[Key, Key], str] = field(default_factory=dict)
    """Each with the words that join its ends in a sentence. They are drawn from left to right."""

    def toggle(self, key: Key) -> str | None:
        """The address of this graph with a node opened, or closed again. The oldest opened gives way."""
        if key.kind not in STARTS:
            return None
        keys = [each for each in self.opened if each != key] + [key] * (key not in self.opened)
        return _address(keys[-MOST_OPEN:], self.limit)

    @property
    def more(self) -> str | None:
        """The address of this graph with twice as many patterns, while that can still be drawn."""
        return _address(self.opened, min(2 * self.limit, LAST_LIMIT)) if self.limit < LAST_LIMIT else None

    def add_pattern(self, pattern: PatternDetail) -> None:
        own = self._pattern(pattern.id, pattern.title, pattern.runs)
        for kind, clusters, words in (
            ("tool", pattern.tools, "is at fault in"),
            ("model", pattern.models, "ran in"),
        ):
            for cluster in [cluster for cluster in clusters if cluster.runs][:_FEW]:
                self.edges[self._add(kind, cluster.name), own] = words
        for agent in pattern.agents[:_FEW]:
            self.edges[self._add("agent", agent, page=url("overview", agent=agent)), own] = "shows"
        for cause in pattern.causes[:_FEW] if len(pattern.causes) > 1 else ():
            page = url("patterns", pattern.id) + "#causes"
            key = self._add("root cause", cause.id, cause.title, counted(cause.runs, "run"), page)
            self.edges[own, key] = "has the root cause"
        self._fixes(own, pattern.fixes)
        self.edges[own, self._add("category", pattern.category.value, pattern.category.label)] = (
            "is of the category"
        )

    def add_related(self, start: Key, related: Related) -> None:
        if start.kind == "category":
            label = next((found.category.label for found in related.patterns), start.name.replace("_", " "))
            self._add(start.kind, start.name, label)
        elif start.kind != "pattern":
            self._add(start.kind, start.name)
        for found in related.patterns:
            other = self._pattern(found.pattern_id, found.title, found.runs)
            self._fixes(other, found.fixes)
            along = {node.label: node for node in found.path}
            if start.kind == "category":
                self.edges[other, start] = "is of the category"
            elif "Fix" in along:
                self.edges.setdefault((start, other), "was changed by a fix for")
            elif tool := along.get("Tool"):
                shared = self._add("tool", tool.name)
                for pattern in (other, start) if start.kind == "pattern" else (other,):
                    self.edges[shared, pattern] = "is at fault in"
            elif group := along.get("Subcategory"):
                shared = self._add("sub-category", group.id, group.name)
                self.edges[start, shared] = self.edges[other, shared] = "is in the sub-category"
            else:
                self.edges[start, other] = "ran in" if start.kind == "model" else "was in the prompt of"

    def _pattern(self, pattern_id: str, title: str, runs: int) -> Key:
        return self._add("pattern", pattern_id, title, counted(runs, "run"), url("patterns", pattern_id))

    def _fixes(self, pattern: Key, fixes: Sequence[Fix]) -> None:
        for fix in fixes[:_FEW]:
            note = f"{fix.release}, {fix.state.replace('_', ' ')}"
            key = self._add("fix", fix.id, fix.description, note, url("patterns", fix.pattern_id) + "#fixes")
            self.edges[pattern, key] = "has the fix"

    def _add(self, kind: str, name: str, label: str = "", note: str = "", page: str | None = None) -> Key:
        key = Key(kind, name)
        self.nodes.setdefault(key, Node(one_line(label or name, 200), note, page))
        return key


def _address(opened: Sequence[Key], limit: int) -> str:
    return url("graph", open=[*map(str, opened)], limit=None if limit == FIRST_LIMIT else limit)


@pages.get("/graph")
def graph_page(
    request: CurrentRequest,
    opened: Annotated[list[str], Query(alias="open", max_length=MOST_OPEN, default_factory=list)],
    kind: str = "tool",
    name: str = "",
    limit: Annotated[int, Query(ge=2, le=LAST_LIMIT)] = FIRST_LIMIT,
) -> Response:
    """A start is `?open=tool:NAME`, the form's `?kind=tool&name=NAME`, or simply `?tool=NAME`."""
    asked = [Key(*text.partition(":")[::2]) for text in opened]
    asked += [Key(kind, name), *(Key(start, request.http.query_params.get(start, "")) for start in STARTS)]
    listed = request.service.patterns.list(agent=request.agent or None, limit=LAST_LIMIT // 2)
    graph, hidden, patterns = Graph(limit), 0, listed.patterns
    if starts := [key for key in dict.fromkeys(asked) if key.name.strip()]:
        for key in starts:
            with request.noting_refusal():
                hidden += _open(request, graph, key)
    else:
        largest = patterns[: limit // 2]  # each comes with its own neighbours
        hidden = listed.total - len(largest)
        for pattern in largest:
            graph.add_pattern(request.service.patterns.get(pattern.id))
    return request.render(
        "graph.html", graph=graph, hidden=hidden, kinds=STARTS, kind=kind, name=name, patterns=patterns
    )


def _open(request: PageRequest, graph: Graph, key: Key) -> int:
    """Returns how many of its patterns were left out."""
    if key.kind not in STARTS:
        raise InvalidInput(f"the graph opens from one of these: {', '.join(STARTS)}")
    start: dict[str, Any] = {STARTS[key.kind]: key.name}
    related = request.service.graph.related(**start, limit=graph.limit)
    key = Key(key.kind, related.start)
    if key.kind == "pattern":
        pattern = request.service.patterns.get(key.name)
        key = Key("pattern", pattern.id)
        graph.add_pattern(pattern)
    graph.add_related(key, related)
    graph.opened = [*graph.opened, key]
    return related.total - len(related.patterns)
