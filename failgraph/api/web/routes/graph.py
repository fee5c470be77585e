"""Explore the graph. The address lists the open nodes, so Back and a shared link both work."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from failgraph.api.web.graph import FIRST_LIMIT, LAST_LIMIT, MOST_OPEN, STARTS, Graph, Key
from failgraph.api.web.request import CurrentRequest, PageRequest
from failgraph.api.web.routing import PageRoute
from failgraph.graph_schema import InvalidInput

router = APIRouter(route_class=PageRoute)


@router.get("/graph")
def graph_page(
    request: CurrentRequest,
    opened: Annotated[list[str], Query(alias="open", max_length=MOST_OPEN, default_factory=list)],
    kind: str = "tool",
    name: str = "",
    limit: Annotated[int, Query(ge=2, le=LAST_LIMIT)] = FIRST_LIMIT,
) -> Response:
    """A start is `?open=tool:NAME`, the form's `?kind=tool&name=NAME`, or simply `?tool=NAME`."""
    if not request.agents:
        return request.render("welcome.html")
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
