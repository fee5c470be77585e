"""Record fixes, and say how each has fared."""

from collections.abc import Iterable, Iterator, Sequence

from pydantic import AwareDatetime, Field

from failgraph.graph_schema import InvalidInput, NotFound, Record, TooLarge, stable_id
from failgraph.graph_schema.nodes import (
    ConfigChange,
    ConfigDiff,
    FixNode,
    Model,
    PathNode,
    Pattern,
    Release,
    RunNode,
    Tally,
    Tool,
)
from failgraph.memory.catalog import ensure_named, ensure_release, require_agent, restamp_releases
from failgraph.releases.change import Change
from failgraph.releases.configs import Setups
from failgraph.releases.counts import Counts, Pool
from failgraph.releases.effects import (
    CHANCE_OF_DROP,
    Effect,
    FixEvidence,
    FixState,
    last_seen_in,
    weigh_fixes,
)
from failgraph.releases.history import RECENT_RELEASES, History, load_history
from failgraph.releases.rates import Rate
from failgraph.storage.protocol import Reader, Writer

RUNS_TO_NOTE_CHANGES = (1, 20)
"""A config's first run, and one by which its prompt's slots are known."""
_MOST_CHANGES = 100
LONGEST = {"description": 10_000, "link": 2_000, "release": 256, "author": 256}


class Fix(Record):
    id: str
    pattern_id: str
    pattern_title: str
    agent: str
    release: str
    description: str
    link: str | None = None
    author: str | None = None
    created_at: AwareDatetime
    state: FixState
    effect: Effect | None = None
    """What the fix did to the pattern while it held."""
    before: Rate | None = None
    after: Rate | None = None
    """Leaves out the releases in which the pattern had come back."""
    returned_in: list[str] = Field(default_factory=list)
    changes: ConfigDiff | None = None
    """How the fix's release differs from the one before. None until both have runs."""
    runs_to_review: int = 0
    """While it waits for outcomes, about how many runs picked at random need one."""

    def for_other_teams(self) -> "Fix":
        return self.model_copy(update={"changes": None})


class RelatedFix(Record):
    """A fix that held for another pattern, or for another agent."""

    fix: Fix
    path: list[PathNode]
    """From the pattern in question to the fix."""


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
    release, description = _required("release", release), _required("description", description)
    link, author = _web_address(_trimmed("link", link)), _trimmed("author", author)
    # Looked up by content, since a merge moves a fix to a pattern that its id was not made from.
    recorded = tx.find(FixNode, pattern_id=pattern.id)
    same = (
        fix for fix in recorded if (fix.agent, fix.release, fix.description) == (agent, release, description)
    )
    node = next(same, None) or FixNode(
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
    tally = tx.get(Tally, run.tally_id)
    if run.release and tally and tally.runs in RUNS_TO_NOTE_CHANGES:
        fixes = tx.find(FixNode, team=run.team, agent=run.agent)
        save_changes(tx, [fix for fix in fixes if fix.release == run.release])


def save_changes(tx: Writer, nodes: Sequence[FixNode]) -> list[Fix]:
    views = _views(tx, nodes)
    for node, view in zip(nodes, views, strict=True):
        if node.changes != view.changes:
            node.changes = view.changes
            changes = {change.id: change for change in _change_nodes(tx, node)}
            earlier = tx.find(ConfigChange, fix_id=node.id)
            tx.delete(ConfigChange, [change.id for change in earlier if change.id not in changes])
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
    tx.delete(ConfigChange, [change.id for change in tx.find(ConfigChange, fix_id=fix_id)])
    tx.delete(FixNode, [fix_id])
    named = any(fix.release == node.release for fix in tx.find(FixNode, team=team, agent=node.agent))
    tallies = tx.find(Tally, team=team, agent=node.agent, release=node.release)
    if not named and not any(tally.runs for tally in tallies):
        tx.delete(Release, [node.release_id])
        restamp_releases(tx, require_agent(tx, team, node.agent))


def list_fixes(
    tx: Reader, team: str, *, agent: str | None = None, pattern_ids: Iterable[str] | None = None
) -> list[Fix]:
    """The team's fixes, the last recorded first."""
    if pattern_ids is not None:
        found = tx.find(FixNode, pattern_id=list(pattern_ids))
    else:
        found = tx.find(FixNode, team=team)
    nodes = [node for node in found if node.team == team and agent in (None, node.agent)]
    nodes.sort(key=lambda node: node.created_at, reverse=True)
    return _views(tx, nodes)


def _views(tx: Reader, nodes: Sequence[FixNode]) -> list[Fix]:
    histories = {}
    for team, agent in {(node.team, node.agent) for node in nodes}:
        patterns = {node.pattern_id for node in nodes}
        fixes = [fix for fix in tx.find(FixNode, team=team, agent=agent) if fix.pattern_id in patterns]
        histories[agent] = load_history(tx, team, agent, fixes=fixes)
    found = [_evidence_for(histories[node.agent].where_seen(node.pattern_id), node) for node in nodes]
    setups = Setups(tx, [counts for evidence in found for counts in (evidence.previous, evidence.first)])
    return [fix_view(histories[evidence.fix.agent], evidence, setups) for evidence in found]


def _evidence_for(history: History, node: FixNode) -> FixEvidence:
    weighed = weigh_fixes(history, node.pattern_id, _line(history, node))
    return next(evidence for evidence in weighed if evidence.fix.id == node.id)


def _line(history: History, node: FixNode) -> list[Counts]:
    """A fix in a hotfix answers for its own line, and any other for the main line."""
    hotfix = history.hotfixes.get(node.release)
    on_line = [name for name, version in history.hotfixes.items() if hotfix and version.line == hotfix.line]
    return history.lineage(max(on_line, key=history.place.__getitem__, default=history.releases[-1].release))


def fix_view(history: History, evidence: FixEvidence, setups: Setups) -> Fix:
    node, after = evidence.fix, evidence.after
    changes = setups.between(evidence.previous, evidence.first)
    return Fix(
        **node.model_dump(exclude={"team", "release_id", "changes"}),
        pattern_title=history.patterns[node.pattern_id].title,
        state=evidence.state,
        effect=evidence.effect if evidence.state in ("held", "regressed") else None,
        before=evidence.before.rate(node.pattern_id) if evidence.prior else None,
        after=after.rate(node.pattern_id) if after.runs else None,
        returned_in=[counts.release for counts in evidence.returns],
        changes=node.changes if changes is None else changes,
        runs_to_review=evidence.runs_to_review,
    )


def _trimmed(name: str, value: str | None) -> str | None:
    if value and len(value) > LONGEST[name]:
        raise TooLarge(f"a fix's {name} may have at most {LONGEST[name]:,} characters")
    return (value or "").strip() or None


def _required(name: str, value: str) -> str:
    trimmed = _trimmed(name, value)
    if trimmed is None:
        raise InvalidInput(f"a fix needs a {name}")
    return trimmed


def _web_address(link: str | None) -> str | None:
    """Pages show the link as one to follow, so no other scheme is stored."""
    if link and not link.lower().startswith(("http://", "https://")):
        raise InvalidInput("a fix's link must start with http:// or https://")
    return link


class SuggestedFix(Record):
    pattern_id: str
    pattern_title: str
    agent: str
    release: str
    description: str
    before: Rate
    after: Rate
    changes: ConfigDiff


def suggest_fixes(tx: Reader, team: str, agent: str) -> list[SuggestedFix]:
    """The most common pattern first."""
    history = load_history(tx, team, agent, every_fix=False)
    vanished = list(_vanished(history))
    setups = Setups(tx, [counts for _, earlier, since in vanished for counts in (earlier[-1], since[0])])
    suggestions = [
        SuggestedFix(
            pattern_id=pattern_id,
            pattern_title=history.patterns[pattern_id].title,
            agent=agent,
            release=since[0].release,
            description=changes.summary(),
            before=Pool(earlier).rate(pattern_id),
            after=Pool(since).rate(pattern_id),
            changes=changes,
        )
        for pattern_id, earlier, since in vanished
        if (changes := setups.between(earlier[-1], since[0]))
    ]
    return sorted(suggestions, key=lambda suggestion: (-suggestion.before.rate, suggestion.pattern_id))


def _vanished(history: History) -> Iterator[tuple[str, list[Counts], list[Counts]]]:
    """Each such pattern, with the last releases that had it and those since."""
    for pattern_id in history.causes:
        earlier, since = last_seen_in(pattern_id, history.where_seen(pattern_id).lineage())
        if not earlier:
            continue
        last = history.place[earlier[-1].release]
        recorded = any(history.place[fix.release] > last for fix in history.fixes_of(pattern_id))
        # Clean runs of much later releases would credit a change that a rare pattern merely skipped.
        change = Change(Pool(earlier), Pool(since[:RECENT_RELEASES]))
        if not recorded and change.drop(pattern_id) <= CHANCE_OF_DROP:
            yield pattern_id, earlier, since
