"""List, record and withdraw fixes."""

from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import select

from failgraph.graph_schema import Conflict, InvalidInput, NotFound, TooLarge, stable_id
from failgraph.memory.agents import ensure_named, ensure_release, require_agent
from failgraph.releases.ledger import Fix, view_fix
from failgraph.releases.queries import read_history
from failgraph.storage import Reader, Writer
from failgraph.storage.columns import one_of
from failgraph.storage.models import ConfigChange, FixNode, GuardRule, Model, Pattern, Release, RunNode, Tool

_NOTED_AT = (1, 20)
"""A release's first run, and one by which its prompt's slots are known."""
_MOST_CHANGES = 100
LONGEST = {"description": 10_000, "link": 2_000, "release": 256, "author": 256}


def list_fixes(
    tx: Reader, team: str, *, agent: str | None = None, pattern_ids: Iterable[str] | None = None
) -> list[Fix]:
    """The team's fixes, the last recorded first."""
    own = [FixNode.agent == agent] if agent else []
    own += [] if pattern_ids is None else [one_of(FixNode.pattern_id, [*pattern_ids])]
    return _views(tx, tx.find(FixNode, *own, team=team, order_by="created_at", descending=True))


def _views(tx: Reader, nodes: Sequence[FixNode]) -> list[Fix]:
    histories = {owner: read_history(tx, *owner) for owner in {(node.team, node.agent) for node in nodes}}
    return [view_fix(histories[node.team, node.agent], node) for node in nodes]


def record_fix(
    tx: Writer,
    pattern: Pattern,
    *,
    agent: str,
    release: str,
    description: str,
    link: str | None = None,
    author: str | None = None,
) -> Fix:
    """Recording a fix again adds nothing, but for a link or an author that it gives."""
    team = pattern.team
    require_agent(tx, team, agent)
    release, description = _trimmed("release", release), _trimmed("description", description)
    link, author = _trimmed("link", link), _trimmed("author", author)
    if not (release and description):
        raise InvalidInput(f"a fix needs a {'description' if release else 'release'}")
    if link and not link.lower().startswith(("http://", "https://")):  # pages show it as one to follow
        raise InvalidInput("a fix's link must start with http:// or https://")
    # Looked up by content, since a merge moves a fix to a pattern that its id was not made from.
    same = tx.find(FixNode, pattern_id=pattern.id, agent=agent, release=release, description=description)
    node = next(iter(same), None) or FixNode(
        id=stable_id("fix", pattern.id, agent, release, description),
        team=team,
        agent=agent,
        pattern_id=pattern.id,
        release=release,
        release_id=ensure_release(tx, team, agent, release, announced=True).id,
        description=description,
    )
    node.link, node.author = link or node.link, author or node.author
    tx.put(node)
    return save_changes(tx, [node])[0]


def record_fix_changes(tx: Writer, run: RunNode) -> None:
    """Store with a release's fixes what it changed, as its runs begin to show that."""
    if fixes := tx.find(FixNode, team=run.team, agent=run.agent, release=run.release):
        first = select(RunNode.id).filter_by(team=run.team, agent=run.agent, release=run.release)
        if len(tx.scalars(first.limit(max(_NOTED_AT) + 1)).all()) in _NOTED_AT:
            save_changes(tx, fixes)


def save_changes(tx: Writer, nodes: Sequence[FixNode]) -> list[Fix]:
    views = _views(tx, nodes)
    for node, view in zip(nodes, views, strict=True):
        if node.changes != view.changes:
            node.changes = view.changes
            changes = {change.id: change for change in _change_nodes(tx, node)}
            tx.delete_where(ConfigChange, ConfigChange.id.not_in(changes), fix_id=node.id)
            tx.put(node, *changes.values())
    return views


def _change_nodes(tx: Writer, fix: FixNode) -> Iterator[ConfigChange]:
    for field, subjects in fix.changes or ():
        plural, action = field.split("_")
        part = plural.removesuffix("s")
        for subject in subjects[:_MOST_CHANGES]:
            yield ConfigChange(
                id=stable_id("change", fix.id, field, subject),
                team=fix.team,
                agent=fix.agent,
                fix_id=fix.id,
                part=part,
                action=action,
                subject=subject,
                tool_id=ensure_named(tx, Tool, fix.team, subject).id if part == "tool" else None,
                model_id=ensure_named(tx, Model, fix.team, subject).id if part == "model" else None,
            )


def delete_fix(tx: Writer, team: str, fix_id: str) -> None:
    node = tx.get(FixNode, fix_id)
    if node is None or node.team != team:
        raise NotFound(f"no fix has the id {fix_id!r}")
    if rules := tx.find(GuardRule, pattern_id=node.pattern_id, fix_id=fix_id, state="enabled"):
        raise Conflict(f"this fix is the guard rule {rules[0].id}; disable the rule")
    tx.delete_where(ConfigChange, fix_id=fix_id)
    tx.delete(FixNode, [fix_id])
    history = read_history(tx, team, node.agent)
    if node.release not in {*history.releases, *history.candidates, *(fix.release for fix in history.fixes)}:
        tx.delete(Release, [node.release_id])


def _trimmed(name: str, value: str | None) -> str:
    if value and len(value) > LONGEST[name]:
        raise TooLarge(f"a fix's {name} may have at most {LONGEST[name]:,} characters")
    return (value or "").strip()
