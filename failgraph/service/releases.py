"""Releases, the fix ledger, the regression gate and risk."""

from collections.abc import Sequence

from pydantic import JsonValue

from failgraph.graph_schema import InvalidInput, Record
from failgraph.graph_schema.nodes import Agent
from failgraph.memory.catalog import require_agent
from failgraph.memory.patterns import require_pattern
from failgraph.memory.releases import (
    Candidate,
    Fix,
    GateReport,
    ReleaseSummary,
    RiskReport,
    SuggestedFix,
    Trends,
    assess_risk,
    check_release,
    delete_fix,
    list_fixes,
    list_releases,
    record_fix,
    release_trends,
    set_release_order,
    suggest_fixes,
)
from failgraph.service.runtime import TeamScope
from failgraph.service.sources import checked_name
from failgraph.traces import read_tools


class ReleaseList(Record):
    agent: str
    releases: list[ReleaseSummary]
    """Oldest first."""


class Ledger(Record):
    fixes: list[Fix]
    suggestions: list[SuggestedFix]
    """Config changes after which a pattern vanished, with no fix recorded."""


class Releases(TeamScope):
    def list(self, agent: str) -> ReleaseList:
        with self._store.read() as tx:
            return ReleaseList(agent=agent, releases=list_releases(tx, self._team, agent))

    def set_order(self, agent: str, releases: Sequence[str]) -> ReleaseList:
        """Oldest first. An empty list goes back to the automatic order."""
        with self._store.write() as tx:
            set_release_order(tx, self._team, agent, [checked_name("release", name) for name in releases])
        return self.list(agent)

    def regressions(self, agent: str, release: str, *, min_runs: int | None = None) -> GateReport:
        """The gate: did this release bring back a failure, or make one worse?"""
        min_runs = min_runs or self._runtime.settings.min_runs
        with self._store.read() as tx:
            return check_release(tx, self._team, agent, checked_name("release", release), min_runs=min_runs)

    def trends(self, agent: str) -> Trends:
        with self._store.read() as tx:
            return release_trends(tx, self._team, agent)

    def risk(
        self,
        agent: str,
        *,
        model: str | None = None,
        system_prompt: str | None = None,
        tools: JsonValue = None,
        domain: str | None = None,
    ) -> RiskReport:
        """The known failures to expect of a config. What is left out is as in the latest release."""
        redactor = self._runtime.redactor()
        candidate = Candidate(
            agent=checked_name("agent", agent),
            model=model,
            system_prompt=system_prompt and redactor.text(system_prompt),
            tools=redactor.tools(read_tools(tools)) if tools else None,
            domain=domain,
        )
        with self._store.read() as tx:
            return assess_risk(tx, self._runtime.embedder, self._team, candidate)


class Fixes(TeamScope):
    def list(self, *, agent: str | None = None) -> Ledger:
        with self._store.read() as tx:
            agents = [require_agent(tx, self._team, agent)] if agent else tx.find(Agent, team=self._team)
            return Ledger(
                fixes=list_fixes(tx, self._team, agent=agent),
                suggestions=[fix for each in agents for fix in suggest_fixes(tx, self._team, each.name)],
            )

    def record(
        self,
        pattern_id: str,
        *,
        agent: str,
        release: str,
        description: str,
        link: str | None = None,
        author: str | None = None,
    ) -> Fix:
        """The release may have no runs yet."""
        if not description.strip():
            raise InvalidInput("a fix needs a description")
        redactor = self._runtime.redactor()
        with self._store.write() as tx:
            return record_fix(
                tx,
                require_pattern(tx, self._team, pattern_id),
                agent=agent,
                release=checked_name("release", release),
                description=redactor.text(description.strip()),
                link=redactor.text(link) if link else None,
                author=author or None,
            )

    def delete(self, fix_id: str) -> Ledger:
        """Withdraw a fix that was recorded by mistake. Returns what is left."""
        with self._store.write() as tx:
            delete_fix(tx, self._team, fix_id)
        return self.list()
