"""Releases, the fix ledger, the regression gate and risk."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

from pydantic import Field, JsonValue

from failgraph.graph_schema import InvalidInput, Record, StoreFull, TooLarge
from failgraph.graph_schema.nodes import Agent
from failgraph.memory.catalog import require_agent
from failgraph.memory.graph import related_fixes
from failgraph.memory.patterns import require_pattern
from failgraph.releases import (
    Candidate,
    Comparison,
    Fix,
    GateReport,
    Overview,
    ReleaseSummary,
    RiskReport,
    SuggestedFix,
    Trends,
    accept_release,
    agent_overview,
    assess_risk,
    check_release,
    compare_releases,
    delete_fix,
    list_fixes,
    list_releases,
    record_asks,
    record_fix,
    release_trends,
    render_junit,
    render_markdown,
    set_release_order,
    suggest_fixes,
    unrecorded_asks,
)
from failgraph.service.ingest.sources import checked_name
from failgraph.service.operations import (
    Name,
    Positive,
    Prose,
    operation,
)
from failgraph.service.runtime import TeamScope
from failgraph.traces import read_tools

MOST_TOOLS = 2_000
LONGEST_PROMPT = 1_000_000
MOST_DAYS = 366


class ReleaseList(Record):
    agent: str
    releases: list[ReleaseSummary]
    """Oldest first."""


class Ledger(Record):
    fixes: list[Fix]
    suggestions: list[SuggestedFix]
    """Config changes after which a pattern vanished, with no fix recorded."""


class Releases(TeamScope):
    @operation("GET", "/releases", "list_releases")
    def list(self, agent: Name, *, environment: Name | None = None) -> ReleaseList:
        with self._store.read() as tx:
            return ReleaseList(agent=agent, releases=list_releases(tx, self._team, agent, environment))

    @operation("PUT", "/releases/accepted", "accept_release")
    def accept(self, agent: Name, release: Name, *, accepted: bool = True) -> ReleaseList:
        """Make a release the baseline of those after it, though it did not pass the gate."""
        with self._store.write(self._team) as tx:
            accept_release(tx, self._team, agent, checked_name("release", release), accepted=accepted)
        return self.list(agent)

    @operation("PUT", "/releases/order", "set_release_order")
    def set_order(
        self, agent: Name, releases: Annotated[Sequence[Name], Field(max_length=10_000)]
    ) -> ReleaseList:
        """Oldest first. An empty list goes back to the automatic order."""
        with self._store.write(self._team) as tx:
            set_release_order(tx, self._team, agent, [checked_name("release", name) for name in releases])
        return self.list(agent)

    @operation(
        "GET",
        "/regressions",
        "check_release",
        outputs={"markdown": ("text/markdown", render_markdown), "junit": ("application/xml", render_junit)},
    )
    def regressions(
        self,
        agent: Name,
        release: Name,
        *,
        min_runs: Positive | None = None,
        environment: Name | None = None,
        max_cost_increase: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None,
    ) -> GateReport:
        """The gate: did this release bring back a failure, or make one worse?

        Without an `environment`, each of the release's is judged apart, and the worst is reported.
        """
        settings = self._runtime.settings
        limit = settings.max_cost_increase if max_cost_increase is None else max_cost_increase
        if limit is not None and not limit >= 0:
            raise InvalidInput("max_cost_increase is a share from 0 up, such as 0.5 for half as much again")
        release = checked_name("release", release)
        with self._store.read() as tx:
            asks = unrecorded_asks(tx, self._team, agent, release, environment)
            report = check_release(
                tx,
                self._team,
                agent,
                release,
                environment=environment,
                min_runs=min_runs or settings.min_runs,
                max_cost_increase=limit,
                is_watched=False,
            )
        if asks:
            # A store that cannot grow still answers.
            with suppress(StoreFull):
                self._store.write_concurrently(
                    self._team, lambda tx: record_asks(tx, self._team, agent, release, asks)
                )
        return report

    @operation("GET", "/compare", "compare_releases")
    def compare(
        self, agent: Name, base: Name, release: Name, *, environment: Name | None = None
    ) -> Comparison:
        """What differs between two releases: config, patterns, tasks and costs."""
        names = checked_name("base", base), checked_name("release", release)
        with self._store.read() as tx:
            return compare_releases(tx, self._team, agent, *names, environment)

    @operation("GET", "/trends", "get_trends")
    def trends(self, agent: Name, *, environment: Name | None = None) -> Trends:
        with self._store.read() as tx:
            return release_trends(tx, self._team, agent, environment)

    @operation("GET", "/overview", "get_overview")
    def overview(
        self,
        agent: Name,
        *,
        days: Annotated[int, Field(ge=1, le=MOST_DAYS)] = 30,
        environment: Name | None = None,
    ) -> Overview:
        """The failure rate by day, with its interval and coverage, up to the agent's last day with runs."""
        if not 1 <= days <= MOST_DAYS:
            raise InvalidInput(f"an overview covers 1 to {MOST_DAYS} days")
        with self._store.read() as tx:
            return agent_overview(tx, self._team, agent, days=days, environment=environment)

    @operation("POST", "/risk", "assess_risk", read_only=True)
    def risk(
        self,
        agent: Name,
        *,
        model: Name | None = None,
        system_prompt: Annotated[str, Field(max_length=LONGEST_PROMPT)] | None = None,
        tools: JsonValue = None,
        domain: Name | None = None,
        environment: Name | None = None,
        release: Name | None = None,
    ) -> RiskReport:
        """The failures to expect of a config. What is left out is as in the latest release.

        `release` names one that holds some runs of the candidate already.
        """
        specs = None if tools is None else read_tools(tools) if tools else []
        if len(specs or []) > MOST_TOOLS:
            raise TooLarge(f"a candidate may have at most {MOST_TOOLS:,} tools")
        if len(system_prompt or "") > LONGEST_PROMPT:
            raise TooLarge(f"a candidate's prompt may have at most {LONGEST_PROMPT:,} characters")
        redactor = self._runtime.redactor()
        candidate = Candidate(
            agent=checked_name("agent", agent),
            model=model,
            system_prompt=system_prompt and redactor.text(system_prompt),
            tools=specs and redactor.tools(specs),
            domain=domain,
            environment=environment,
            release=release,
        )
        with self._store.read() as tx:
            report = assess_risk(tx, self._runtime.embedder, self._team, candidate)
            unfixed = {
                risk.pattern_id: risk for risk in report.risks[:10] if not (risk.fix or risk.shared_by)
            }
            for pattern_id, fixes in related_fixes(tx, self._team, report.agent, [*unfixed]).items():
                unfixed[pattern_id].related_fixes = fixes
        return report


class Fixes(TeamScope):
    @operation("GET", "/fixes", "list_fixes")
    def list(self, *, agent: Name | None = None) -> Ledger:
        with self._store.read() as tx:
            agents = [require_agent(tx, self._team, agent)] if agent else tx.find(Agent, team=self._team)
            return Ledger(
                fixes=list_fixes(tx, self._team, agent=agent),
                suggestions=[fix for each in agents for fix in suggest_fixes(tx, self._team, each.name)],
            )

    @operation("POST", "/patterns/{pattern_id}/fixes", "record_fix")
    def record(
        self,
        pattern_id: Name,
        *,
        agent: Name,
        release: Name,
        description: Prose,
        link: Prose | None = None,
        author: Name | None = None,
    ) -> Fix:
        """The release may have no runs yet."""
        if not description.strip():
            raise InvalidInput("a fix needs a description")
        redactor = self._runtime.redactor()
        with self._store.write(self._team) as tx:
            return record_fix(
                tx,
                require_pattern(tx, self._team, pattern_id),
                agent=agent,
                release=checked_name("release", release),
                description=redactor.text(description.strip()),
                link=redactor.text(link) if link else None,
                author=author or None,
            )

    @operation("DELETE", "/fixes/{fix_id}", "delete_fix")
    def delete(self, fix_id: Name) -> Ledger:
        """Withdraw a fix that was recorded by mistake. Returns what is left."""
        with self._store.write(self._team) as tx:
            delete_fix(tx, self._team, fix_id)
        return self.list()
