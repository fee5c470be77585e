"""Answer by following edges: which patterns are linked to a thing, and which fixes held for related ones."""

from collections.abc import Sequence
from typing import Literal

from failgraph.graph_schema import Category, InvalidInput, NotFound, Record, stable_id
from failgraph.graph_schema.paths import PathNode
from failgraph.memory.graph import Graph, Path, Route, name_paths
from failgraph.memory.patterns import read_catalogue, require_pattern
from failgraph.memory.patterns.taxonomy import RELATED
from failgraph.releases import Fix, RelatedFix, list_fixes
from failgraph.releases.counts import Rate
from failgraph.releases.queries import read_agent_counts
from failgraph.service.operations import Limit, Name, Prose, operation
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.storage import Reader
from failgraph.storage.models import AgentConfig, ConfigChange, FixNode, Model, Pattern, Tool

StartKind = Literal["tool", "model", "prompt_line", "category", "pattern"]

_FIXES_OFFERED = 3

_FROM_TOOL = "(:Tool)<-[:INVOLVES]-(:RootCause)-[:PART_OF]->(:Pattern)"
_FROM_CONFIG = "(:AgentConfig)<-[:COUNTS]-(:Tally)-[:SAW]->(:RootCause)-[:PART_OF]->(:Pattern)"
_FROM_CHANGE = "(:Change)<-[:MADE]-(:Fix)-[:ADDRESSES]->(:Pattern)"
_SAME_TOOL = f"(:Pattern)<-[:PART_OF]-(:RootCause)-[:INVOLVES]->{_FROM_TOOL}"
_SAME_SUBCATEGORY = "(:Pattern)-[:IN]->(:Subcategory)<-[:IN]-(:Pattern)"
_TO_PATTERNS: dict[StartKind, list[Route]] = {
    "tool": [Route(_FROM_TOOL), Route(f"(:Tool)<-[:OF_TOOL]-{_FROM_CHANGE}")],
    "model": [
        Route(f"(:Model)<-[:USES_MODEL]-{_FROM_CONFIG}"),
        Route(f"(:Model)<-[:OF_MODEL]-{_FROM_CHANGE}"),
    ],
    "prompt_line": [Route(_FROM_CHANGE), Route(_FROM_CONFIG)],
    "category": [Route("(:FailureCategory)<-[:IS_A]-(:Pattern)")],
    "pattern": [Route(_SAME_TOOL), Route(_SAME_SUBCATEGORY)],
}
_TO_FIXES = [Route(f"{way}<-[:ADDRESSES]-(:Fix)") for way in ("(:Pattern)", _SAME_TOOL, _SAME_SUBCATEGORY)]
_BY_MECHANISM = Route("(:Pattern)-[:RESEMBLES]->(:Pattern)<-[:ADDRESSES]-(:Fix)")
"""Its first step is no stored edge. The vector index takes it."""


class AgentRate(Record):
    agent: str
    rate: Rate
    """Among the agent's runs with that model or prompt line, and otherwise among them all."""


class RelatedPattern(Record):
    pattern_id: str
    title: str
    category: Category
    muted: bool
    runs: int
    rates: list[AgentRate]
    fixes: list[Fix]
    """Those that held."""
    path: list[PathNode]
    """One way from the start to the pattern."""


class Related(Record):
    kind: StartKind
    start: str
    total: int
    patterns: list[RelatedPattern]
    """Those with the most runs first."""


class RelatedFixes(Record):
    fixes: list[RelatedFix]


def find_related(tx: Reader, graph: Graph, team: str, kind: StartKind, start: str, limit: int) -> Related:
    routes, paths = _TO_PATTERNS[kind], dict[str, Path]()
    reached = graph.paths(tx, team, routes, _start_ids(tx, team, kind, start))
    for path in sorted(reached, key=lambda path: routes.index(path.route)):
        paths.setdefault(path.ids[-1], path)
    catalogue = read_catalogue(tx, team)
    # Every run with that model or line is in the base of a rate, also where the pattern never showed.
    configs = {config.id for config in _configs_with(tx, team, kind, start)}
    counts = read_agent_counts(tx, team, configs if kind in ("model", "prompt_line") else None)
    runs = {found: sum(each.patterns[found] for each in counts.values()) for found in paths}
    # A pattern is left without runs when they are all diagnosed anew. Then only a fix keeps it of interest.
    fixed = {fix.pattern_id for fix in tx.find(FixNode, team=team)}
    linked = [found for found in paths.keys() & catalogue.patterns.keys() if runs[found] or found in fixed]
    shown = sorted(linked, key=lambda found: (-runs[found], found))[:limit]
    held = [fix for fix in list_fixes(tx, team, pattern_ids=shown) if fix.state == "held"]
    named = name_paths(tx, [paths[found] for found in shown])
    patterns = [
        RelatedPattern(
            pattern_id=pattern.id,
            title=pattern.title,
            category=pattern.category,
            muted=pattern.muted,
            runs=runs[pattern.id],
            rates=[
                AgentRate(agent=agent, rate=each.rate(pattern.id))
                for agent, each in sorted(counts.items())
                if each.patterns[pattern.id]
            ],
            fixes=[fix for fix in held if fix.pattern_id == pattern.id],
            path=path,
        )
        for pattern, path in zip([catalogue.patterns[found] for found in shown], named, strict=True)
    ]
    return Related(kind=kind, start=start, total=len(linked), patterns=patterns)


def same_mechanism(tx: Reader, runtime: Runtime, pattern: Pattern) -> list[str]:
    """The ids of the pattern and of those that embed near it. A symptom has no mechanism to share."""
    if pattern.votes.certainty != "explained":
        return []
    return [one.id for one in (pattern, *runtime.matcher.related(tx, pattern, RELATED))]


def related_fixes(
    tx: Reader, runtime: Runtime, team: str, agent: str | None, pattern_ids: Sequence[str]
) -> dict[str, list[RelatedFix]]:
    """For each pattern, fixes that held for its mechanism, and then in its category by tool or sub-category.

    Its own count only where they were made for another than `agent`.
    """
    if not pattern_ids or not (stored := tx.find(FixNode, team=team)):
        return {}
    patterns, paths = read_catalogue(tx, team).patterns, []
    for own in tx.get_many(Pattern, pattern_ids).values():
        for near in same_mechanism(tx, runtime, own)[1:]:
            paths += [Path(_BY_MECHANISM, [own.id, near, fix.id]) for fix in stored if fix.pattern_id == near]
    for path in runtime.graph.paths(tx, team, _TO_FIXES, pattern_ids):
        ends = patterns.get(path.ids[0]), patterns.get(path.ids[-2])
        if ends[0] and ends[1] and ends[0].category == ends[1].category:
            paths.append(path)
    fixes = list_fixes(tx, team, pattern_ids={path.ids[-2] for path in paths}) if paths else []
    held = {fix.id: fix for fix in fixes if fix.state == "held"}
    offered = {}
    for pattern_id in pattern_ids:
        ways: dict[str, Path] = {}
        for path in paths:
            fix = held.get(path.ids[-1]) if path.ids[0] == pattern_id else None
            if fix and (fix.pattern_id != pattern_id or agent not in (None, fix.agent)):
                ways.setdefault(fix.id, path)
        named = name_paths(tx, [*ways.values()][:_FIXES_OFFERED])
        offered[pattern_id] = [RelatedFix(fix=held[path[-1].id], path=path) for path in named]
    return offered


def _start_ids(tx: Reader, team: str, kind: StartKind, start: str) -> list[str]:
    if kind == "category":
        return [start]
    if kind == "pattern":
        return [require_pattern(tx, team, start).id]
    if kind != "prompt_line":
        return [_require(tx, Tool if kind == "tool" else Model, team, start)]
    changes = tx.find(ConfigChange, team=team, part="prompt")
    ids = [change.id for change in changes if _plain(start) in _plain(change.subject)]
    ids += [config.id for config in _configs_with(tx, team, kind, start)]
    if not ids:
        raise NotFound("no prompt has that line")
    return ids


def _require(tx: Reader, kind: type[Tool | Model], team: str, name: str) -> str:
    node_id = stable_id(kind.label.lower(), team, name)
    if tx.get(kind, node_id) is None:
        nodes: Sequence[Tool | Model] = tx.find(kind, team=team, limit=20)
        known = ", ".join(sorted(node.name for node in nodes))
        raise NotFound(f"no {kind.label.lower()} is named {name!r}" + f"; known ones: {known}" * bool(known))
    return node_id


def _configs_with(tx: Reader, team: str, kind: StartKind, start: str) -> list[AgentConfig]:
    if kind == "model":
        return [config for config in tx.find(AgentConfig, team=team) if config.model == start]
    configs = tx.find(AgentConfig, team=team) if kind == "prompt_line" else []
    return [config for config in configs if _plain(start) in _plain(config.system_prompt)]


def _plain(text: str) -> str:
    """Without what a line may gain or lose as it is copied: case, breaks and emphasis."""
    return " ".join(text.casefold().replace("*", "").replace("`", "").split())


class Links(TeamScope):
    @operation("GET", "/related", "get_related")
    def related(
        self,
        *,
        tool: Name | None = None,
        model: Name | None = None,
        prompt_line: Prose | None = None,
        category: Name | None = None,
        pattern_id: Name | None = None,
        limit: Limit = 50,
    ) -> Related:
        """The patterns linked to one of these, in any agent, with their rates and the fixes that held."""
        if category and not Category.named(category):
            raise InvalidInput(f"the category must be one of {', '.join(Category)}")
        given: dict[StartKind, str | None] = {
            "tool": tool,
            "model": model,
            "prompt_line": prompt_line and self._runtime.redactor().text(prompt_line),
            "category": category and Category.named(category),
            "pattern": pattern_id,
        }
        starts = [(kind, start.strip()) for kind, start in given.items() if start and start.strip()]
        if len(starts) != 1:
            raise InvalidInput("give exactly one tool, model, prompt line, category or pattern")
        with self._store.read() as tx:
            return find_related(tx, self._runtime.graph, self._team, *starts[0], limit)

    @operation("GET", "/patterns/{pattern_id}/related-fixes", "get_related_fixes")
    def related_fixes(self, pattern_id: Name, *, agent: Name | None = None) -> RelatedFixes:
        """Up to three fixes that held for a related pattern, or for this one in another than `agent`."""
        with self._store.read() as tx:
            own = require_pattern(tx, self._team, pattern_id).id
            offered = related_fixes(tx, self._runtime, self._team, agent, [own])
        return RelatedFixes(fixes=offered.get(own, []))
