"""Read patterns and the taxonomy, and record what people decide about them."""

from collections.abc import Sequence
from typing import Annotated, Unpack

from pydantic import Field

from failgraph.fixes.brief import Brief, render_brief, write_brief
from failgraph.fixes.cases import Dataset
from failgraph.fixes.datasets import pattern_dataset
from failgraph.graph_schema import Record
from failgraph.graph_schema.filters import AgentScope, RunScope
from failgraph.memory.patterns import (
    PatternList,
    PatternProfile,
    PatternState,
    PatternSummary,
    Taxonomy,
    describe_pattern,
    evolve_taxonomy,
    list_patterns,
    merge_patterns,
    outline_patterns,
    read_taxonomy,
    rename_subcategory,
    require_pattern,
    split_pattern,
    update_pattern,
)
from failgraph.releases import Fix, list_fixes
from failgraph.service.investigate.cohorts import CohortReport, report_cohorts
from failgraph.service.investigate.graph import same_mechanism
from failgraph.service.investigate.naming import Suggestions, suggest_names
from failgraph.service.investigate.run_views import Page
from failgraph.service.operations import Limit, Name, Offset, Prose, operation
from failgraph.service.runtime import TeamScope
from failgraph.storage.models import Pattern

_FIX_STATES = {
    "regressed": "regressed",
    "did_not_work": "fix failed",
    "waiting": "fix waiting",
    "held": "fixed",
}
"""The worst first."""
_MOST_ELSEWHERE = 10


class PatternPage(PatternList, Page):
    fixes: list[Fix]
    """The fixes of the patterns on this page, and only the agent's when one was asked for."""

    def state_of(self, pattern: PatternSummary) -> str:
        """The pattern's state, or the worst of its agents' latest fixes where that says more."""
        fixes = sorted((f for f in self.fixes if f.pattern_id == pattern.id), key=lambda fix: fix.created_at)
        latest = {fix.agent: fix for fix in fixes}
        states = [
            name for state, name in _FIX_STATES.items() if any(f.state == state for f in latest.values())
        ]
        if pattern.muted or not states:
            return pattern.state
        # A fix in one agent says nothing of another that still has the pattern.
        if states[0] in ("fix waiting", "fixed") and not latest.keys() >= set(pattern.active_in):
            return pattern.state
        # A fix that only made it rarer has held, and has not ended it.
        lingers = any(fix.after and fix.after.count for fix in latest.values())
        return pattern.state if states[0] == "fixed" and lingers else states[0]


class PatternDetail(PatternProfile):
    fixes: list[Fix]


class MergedPattern(PatternDetail):
    changes: list[str]
    """What the merge did, in sentences."""


class Elsewhere(Record):
    """The same mechanism in another of the team's agents."""

    agent: str
    pattern_id: str
    title: str
    fixes: list[Fix]
    """Those that held there."""


class OtherAgents(Record):
    agents: list[Elsewhere]
    """Those where a fix held come first."""


class Patterns(TeamScope):
    @operation("GET", "/patterns", "list_patterns")
    def list(
        self,
        *,
        category: Name | None = None,
        search: Name | None = None,
        state: PatternState | None = None,
        limit: Limit = 50,
        offset: Offset = 0,
        **scope: Unpack[RunScope],
    ) -> PatternPage:
        """Ranked by impact. `category` is a category's name or number, or a sub-category's code.

        `search` finds words of a pattern's title, root causes, category and agents. The state `active`
        gives what to fix first.
        """
        within = self._select(scope)
        with self._store.read() as tx:
            found = list_patterns(
                tx,
                self._team,
                within,
                category=category,
                search=search,
                state=state,
                limit=limit,
                offset=offset,
            )
            pattern_ids = [pattern.id for pattern in found.patterns]
            fixes = list_fixes(tx, self._team, agent=scope.get("agent"), pattern_ids=pattern_ids)
        return PatternPage(**dict(found), fixes=fixes, limit=limit, offset=offset)

    @operation("GET", "/patterns/{pattern_id}", "get_pattern")
    def get(self, pattern_id: Name, **scope: Unpack[RunScope]) -> PatternDetail:
        """The id of a merged pattern gives the one that it went into."""
        within = self._select(scope)
        with self._store.read() as tx:
            profile = describe_pattern(tx, self._team, pattern_id, within)
            fixes = list_fixes(tx, self._team, agent=scope.get("agent"), pattern_ids=[profile.id])
        return PatternDetail(**dict(profile), fixes=fixes)

    @operation("GET", "/patterns/{pattern_id}/elsewhere", "find_elsewhere")
    def elsewhere(self, pattern_id: Name, agent: Name) -> OtherAgents:
        """Where agents other than this one have failed by the same mechanism, and the fixes that held."""
        self._runtime.matcher.refresh(self._team)
        with self._store.read() as tx:
            ids = same_mechanism(tx, self._runtime, require_pattern(tx, self._team, pattern_id))
            outlines = outline_patterns(tx, self._team, ids)
            held = [fix for fix in list_fixes(tx, self._team, pattern_ids=ids) if fix.state == "held"]
        found = [
            Elsewhere(
                agent=other,
                pattern_id=outline.id,
                title=outline.title,
                fixes=[fix for fix in held if (fix.pattern_id, fix.agent) == (outline.id, other)],
            )
            for outline in outlines.values()
            for other in outline.agents
            if other != agent
        ]
        return OtherAgents(agents=sorted(found, key=lambda one: not one.fixes)[:_MOST_ELSEWHERE])

    @operation("PATCH", "/patterns/{pattern_id}", "update_pattern")
    def update(
        self,
        pattern_id: Name,
        *,
        title: Prose | None = None,
        muted: bool | None = None,
        shared: bool | None = None,
        shared_text: Prose | None = None,
    ) -> PatternDetail:
        """Rename, mute or share. A muted pattern never blocks a release.

        Other teams see a shared pattern's `shared_text` and its fixes, and none of its other words.
        """
        title, text = (one and self._runtime.redactor().text(one) for one in (title, shared_text))
        with self._store.write(self._team) as tx:
            pattern = update_pattern(
                tx, self._team, pattern_id, title=title, muted=muted, shared=shared, shared_text=text
            )
        return self.get(pattern.id)

    @operation("POST", "/patterns/{pattern_id}/merge", "merge_pattern")
    def merge(self, pattern_id: Name, into: Name) -> MergedPattern:
        """Move a pattern's root causes and fixes into another."""
        with self._store.write(self._team) as tx:
            source, target = (require_pattern(tx, self._team, one).model_copy() for one in (pattern_id, into))
            pattern = merge_patterns(tx, self._team, pattern_id, into)
            evolve_taxonomy(tx, self._team)
        return MergedPattern(**dict(self.get(pattern.id)), changes=_merge_changes(source, target, pattern))

    @operation("POST", "/patterns/{pattern_id}/split", "split_pattern")
    def split(
        self,
        pattern_id: Name,
        root_cause_ids: Annotated[Sequence[Name], Field(min_length=1, max_length=1000)],
    ) -> PatternDetail:
        """Move root causes out into a pattern of their own, which is returned."""
        with self._store.write(self._team) as tx:
            pattern = split_pattern(tx, self._team, pattern_id, root_cause_ids)
            evolve_taxonomy(tx, self._team)
        return self.get(pattern.id)

    @operation(
        "GET",
        "/patterns/{pattern_id}/brief",
        "get_brief",
        outputs={"markdown": ("text/markdown", render_brief)},
    )
    def brief(self, pattern_id: Name, **scope: Unpack[RunScope]) -> Brief:
        """What someone needs to fix it: the cause, a failed step beside a passed one, and earlier fixes."""
        within = self._select(scope)
        with self._store.read() as tx:
            brief = write_brief(
                tx, self._runtime.embedder, within, pattern_id, self._runtime.settings.tool_effects
            )
        others = self.elsewhere(pattern_id, brief.agent).agents if brief.agent else []
        brief.held_elsewhere = [fix for other in others for fix in other.fixes]
        return brief

    @operation("GET", "/patterns/{pattern_id}/cases", "get_replay_cases", slow=True)
    def cases(
        self, pattern_id: Name, *, failed: Limit = 10, passed: Limit = 10, **scope: Unpack[RunScope]
    ) -> Dataset:
        """Its latest runs and some passed ones, as a dataset that is not kept."""
        within = self._select({**scope, "pattern_id": pattern_id})
        with self._store.read() as tx:
            pattern = require_pattern(tx, self._team, pattern_id)
            return pattern_dataset(tx, within, pattern, failed, passed, self._runtime.settings.tool_effects)

    @operation("GET", "/cohorts", "find_cohorts", slow=True)
    def cohorts(self, agent: Name, **scope: Unpack[AgentScope]) -> CohortReport:
        """The conditions under which an agent's runs fail far more often, and its unexplained failures."""
        return report_cohorts(self._runtime, agent, self._select({"agent": agent, **scope}))

    @operation("POST", "/patterns/suggest", "suggest_patterns", slow=True)
    def suggest(self, *, agent: Name | None = None, rename: bool = False) -> Suggestions:
        """Ask the LLM to name the top patterns and propose merges. `rename` keeps the names that it gives."""
        return suggest_names(self._runtime, self._team, agent, rename)

    @operation("GET", "/taxonomy", "get_taxonomy")
    def taxonomy(self, **scope: Unpack[RunScope]) -> Taxonomy:
        within = self._select(scope)
        with self._store.read() as tx:
            return read_taxonomy(tx, self._team, within)

    @operation("PATCH", "/taxonomy/{code}", "rename_subcategory")
    def rename_subcategory(self, code: Name, name: Prose) -> Taxonomy:
        name = self._runtime.redactor().text(name)
        with self._store.write(self._team) as tx:
            rename_subcategory(tx, self._team, code, name)
        return self.taxonomy()


def _merge_changes(source: Pattern, target: Pattern, merged: Pattern) -> list[str]:
    changes = [f"The root causes and fixes of {source.id} are now in {merged.id}, and its id leads there."]
    if merged.title != target.title:
        changes.append(f'The title is now "{merged.title}", which a person gave {source.id}.')
    elif merged.title != source.title:
        changes.append(f'The title stays "{merged.title}", and "{source.title}" is no longer shown.')
    if source.muted != target.muted:
        muted, other = (source, target) if source.muted else (target, source)
        changes.append(
            f"It is muted, as {muted.id} was, so the runs of {other.id} no longer block a release."
        )
    if source.shared != target.shared:
        changes.append("It is not shared, since only one of the two was.")
    if merged.category != target.category:
        changes.append(f"Its category is now {merged.category.label.lower()}, as most of its diagnoses say.")
    return changes
