"""Answer by following edges: which patterns are linked to a thing, and which fixes held for related ones."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from failgraph.graph_schema import Category, InvalidInput, NotFound, Record, stable_id
from failgraph.graph_schema.paths import PathNode
from failgraph.memory.patterns import read_catalogue, require_pattern
from failgraph.releases.counts import Rate
from failgraph.releases.history import read_agent_counts
from failgraph.releases.ledger import Fix, RelatedFix, list_fixes
from failgraph.service.operations import Limit, Name, Prose, operation
from failgraph.service.runtime import TeamScope
from failgraph.storage import Reader
from failgraph.storage.columns import one_of
from failgraph.storage.models import (
    AgentConfig,
    ConfigChange,
    FailureCategory,
    FixNode,
    Hop,
    Model,
    Node,
    Pattern,
    RootCause,
    Subcategory,
    Tally,
    Tool,
)

StartKind = Literal["tool", "model", "prompt_line", "category", "pattern"]

MOST_PATHS = 20_000
_FIXES_OFFERED = 3

_PART_OF, _INVOLVES = Hop(RootCause, "pattern_id"), Hop(RootCause, "tool_id")
_ADDRESSES, _MADE = Hop(FixNode, "pattern_id"), Hop(ConfigChange, "fix_id")
_IN = Hop(Pattern, "subcategory_id")
_FROM_CONFIG = (Hop(Tally, "config_id").reverse, Hop(Tally, "cause_ids"), _PART_OF)
_FROM_CHANGE = (_MADE, _ADDRESSES)
_SAME_TOOL = (_PART_OF.reverse, _INVOLVES, _INVOLVES.reverse, _PART_OF)
_SAME_SUBCATEGORY = (_IN, _IN.reverse)
_NAMES: dict[type[Node], tuple[str, ...]] = {
    AgentConfig: ("name", "agent"),
    ConfigChange: ("subject",),
    FailureCategory: ("name",),
    FixNode: ("description",),
    Model: ("name",),
    Pattern: ("title",),
    RootCause: ("title",),
    Subcategory: ("name", "code"),
    Tally: ("release", "agent"),
    Tool: ("name",),
}
"""By what each kind is shown in a path: the first of these fields that it has."""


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


class _Path(NamedTuple):
    hops: Sequence[Hop]
    ids: Sequence[str]


def find_related(tx: Reader, team: str, kind: StartKind, start: str, limit: int) -> Related:
    paths: dict[str, list[_Path]] = defaultdict(list)
    for path in _paths_from(tx, team, kind, start):
        if path.ids[-1] != path.ids[0]:
            paths[path.ids[-1]].append(path)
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
    named = _named(tx, [paths[found][0] for found in shown])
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
        for pattern, path in zip(map(catalogue.patterns.__getitem__, shown), named, strict=True)
    ]
    return Related(kind=kind, start=start, total=len(linked), patterns=patterns)


def related_fixes(
    tx: Reader, team: str, agent: str, pattern_ids: Sequence[str]
) -> dict[str, list[RelatedFix]]:
    """For each pattern, fixes that held in its sub-category, or in its category and with its tool."""
    if not pattern_ids or not tx.find(FixNode, team=team, limit=1):
        return {}
    patterns = read_catalogue(tx, team).patterns
    paths: dict[tuple[str, str], _Path] = {}
    for route in ((), _SAME_TOOL, _SAME_SUBCATEGORY):
        for path in _follow(tx, team, pattern_ids, (*route, _ADDRESSES.reverse)):
            own, other = patterns.get(path.ids[0]), patterns.get(path.ids[-2])
            if own and other and own.category == other.category:
                paths.setdefault((own.id, path.ids[-1]), path)
    fixes = list_fixes(tx, team, pattern_ids={path.ids[-2] for path in paths.values()}) if paths else []
    offered = {}
    for pattern_id in pattern_ids:
        held = (
            fix
            for fix in fixes
            if fix.state == "held" and (pattern_id, fix.id) in paths
            if (fix.pattern_id, fix.agent) != (pattern_id, agent)
        )
        if chosen := list(islice(held, _FIXES_OFFERED)):
            named = _named(tx, [paths[pattern_id, fix.id] for fix in chosen])
            offered[pattern_id] = [
                RelatedFix(fix=fix, path=path) for fix, path in zip(chosen, named, strict=True)
            ]
    return offered


def _paths_from(tx: Reader, team: str, kind: StartKind, start: str) -> Iterator[_Path]:
    if kind == "tool":
        tool = [_require(tx, Tool, team, start)]
        yield from _follow(tx, team, tool, (_INVOLVES.reverse, _PART_OF))
        yield from _follow(tx, team, tool, (Hop(ConfigChange, "tool_id").reverse, *_FROM_CHANGE))
    elif kind == "model":
        model = [_require(tx, Model, team, start)]
        yield from _follow(tx, team, model, (Hop(AgentConfig, "model_id").reverse, *_FROM_CONFIG))
        yield from _follow(tx, team, model, (Hop(ConfigChange, "model_id").reverse, *_FROM_CHANGE))
    elif kind == "prompt_line":
        changes = [one for one in tx.find(ConfigChange, team=team) if one.part == "prompt"]
        changes = [change for change in changes if _plain(start) in _plain(change.subject)]
        configs = _configs_with(tx, team, kind, start)
        if not (changes or configs):
            raise NotFound("no prompt has that line")
        yield from _follow(tx, team, [change.id for change in changes], _FROM_CHANGE)
        yield from _follow(tx, team, [config.id for config in configs], _FROM_CONFIG)
    elif kind == "category":
        yield from _follow(tx, team, [start], (Hop(Pattern, "category").reverse,))
    else:
        pattern = [require_pattern(tx, team, start).id]
        for route in (_SAME_TOOL, _SAME_SUBCATEGORY):
            yield from _follow(tx, team, pattern, route)


def _follow(tx: Reader, team: str, start_ids: Sequence[str], hops: Sequence[Hop]) -> list[_Path]:
    paths = [[node_id] for node_id in dict.fromkeys(start_ids)]
    for hop in hops:
        ends, onward = sorted({path[-1] for path in paths}), defaultdict(list)
        by = "id" if not hop.back else hop.field if hop.field in hop.kind.__table__.c else None
        narrowed = [one_of(hop.kind.__table__.c[by], ends)] if by else []
        for node in tx.find(hop.kind, *narrowed, team=team):
            for named in node.linked_ids(hop.link):
                onward[named if hop.back else node.id].append(node.id if hop.back else named)
        paths = list(islice(([*path, node_id] for path in paths for node_id in onward[path[-1]]), MOST_PATHS))
    return [_Path(hops, ids) for ids in sorted(paths)]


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


def _named(tx: Reader, paths: Sequence[_Path]) -> list[list[PathNode]]:
    labels = [[path.hops[0].start_label, *(hop.end_label for hop in path.hops)] for path in paths]
    wanted = defaultdict(set)
    for path, along in zip(paths, labels, strict=True):
        for label, node_id in zip(along, path.ids, strict=True):
            wanted[label].add(node_id)
    names = {
        (kind.label, node.id): next(filter(None, (getattr(node, field) for field in fields)), "")
        for kind, fields in _NAMES.items()
        for node in tx.get_many(kind, wanted[kind.label]).values()
    }
    return [
        [
            PathNode(
                id=node_id,
                label=label,
                name=names.get((label, node_id), ""),
                edge=hop.link.type if hop else None,
                incoming=bool(hop and hop.against_arrow),
            )
            for node_id, label, hop in zip(path.ids, along, [None, *path.hops], strict=True)
        ]
        for path, along in zip(paths, labels, strict=True)
    ]


class Graph(TeamScope):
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
        given: dict[StartKind, str | None] = {
            "tool": tool,
            "model": model,
            "prompt_line": prompt_line and self._runtime.redactor().text(prompt_line),
            "category": category and _category(category),
            "pattern": pattern_id,
        }
        starts = [(kind, start.strip()) for kind, start in given.items() if start and start.strip()]
        if len(starts) != 1:
            raise InvalidInput("give exactly one tool, model, prompt line, category or pattern")
        with self._store.read() as tx:
            return find_related(tx, self._team, *starts[0], limit)


def _category(typed: str) -> str:
    word = "_".join(typed.lower().replace("-", " ").split())
    for category in Category:
        if word in (category.value, str(category.number)):
            return category.value
    raise InvalidInput(f"the category must be one of {', '.join(Category)}")
