"""Releases, the fix ledger, the regression gate and risk."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Annotated, Unpack

from pydantic import Field, JsonValue

from failgraph.graph_schema import Conflict, InvalidInput, NotFound, Record, TooLarge, now
from failgraph.graph_schema.filters import AgentScope
from failgraph.memory.agents import require_agent
from failgraph.memory.order import set_release_order
from failgraph.memory.patterns import require_pattern
from failgraph.releases import Fix, delete_fix, list_fixes, record_fix
from failgraph.releases.comparison import Comparison, compare_releases
from failgraph.releases.counts import Counts
from failgraph.releases.fixes import save_changes
from failgraph.releases.gate import MARGIN, Limits
from failgraph.releases.history import History
from failgraph.releases.ledger import SuggestedFix, suggest_fixes
from failgraph.releases.queries import (
    last_day,
    narrowed,
    pair_runs,
    read_agent_counts,
    read_days,
    read_history,
)
from failgraph.releases.rendering import render_junit, render_markdown
from failgraph.releases.report import GateReport, check_release
from failgraph.releases.risk.assessment import assess_risk
from failgraph.releases.risk.report import Proposal, RiskReport
from failgraph.releases.risk.undoing import Rewordings
from failgraph.releases.trends import (
    Overview,
    ReleaseSummary,
    Trends,
    agent_overview,
    list_releases,
    release_trends,
)
from failgraph.service.ingest.sources import checked_name
from failgraph.service.investigate.graph import related_fixes
from failgraph.service.operations import Name, Positive, Prose, operation
from failgraph.service.runtime import TeamScope
from failgraph.service.ship.candidates import set_shipped
from failgraph.storage import Reader
from failgraph.storage.models import Agent, FixNode, Pattern, Release
from failgraph.traces import read_tools

MOST_TOOLS = 2_000
LONGEST_PROMPT = 1_000_000
MOST_DAYS = 366
_RISKS_WITH_EXAMPLES = 25


class ReleaseList(Record):
    agent: str
    releases: list[ReleaseSummary]
    """Oldest first, and then the candidates."""


class Ledger(Record):
    fixes: list[Fix]
    suggestions: list[SuggestedFix]
    """Config changes after which a pattern vanished, with no fix recorded."""


class Releases(TeamScope):
    @operation("GET", "/releases", "list_releases")
    def list(self, agent: Name, *, environment: Name | None = None) -> ReleaseList:
        with self._store.read() as tx:
            history = read_history(tx, self._team, agent)
            return ReleaseList(agent=agent, releases=list_releases(history, environment))

    @operation("PUT", "/releases/accepted", "accept_release")
    def accept(self, agent: Name, release: Name, *, accepted: bool = True) -> ReleaseList:
        """Make a release the baseline of those after it, though it did not pass the gate."""
        with self._store.write(self._team) as tx:
            node = self._release(tx, agent, release)
            if accepted:
                _require_baseline(read_history(tx, self._team, agent, tasks_of=None), node)
            node.accepted_at = (node.accepted_at or now()) if accepted else None
            tx.put(node)
        return self.list(agent)

    @operation("PUT", "/releases/shipped", "ship_release")
    def ship(self, agent: Name, release: Name, *, shipped: bool = True) -> ReleaseList:
        """Mark a candidate as shipped, so that it counts in baselines, trends, the ledger and alerts."""
        with self._store.write(self._team) as tx:
            node = self._release(tx, agent, release)
            if node.candidate == shipped:
                set_shipped(tx, node, shipped)
                save_changes(tx, tx.find(FixNode, team=self._team, agent=agent, release=node.name))
        return self.list(agent)

    def _release(self, tx: Reader, agent: str, name: str) -> Release:
        require_agent(tx, self._team, agent)
        node = tx.get(Release, Release.id_for(self._team, agent, checked_name("release", name)))
        if node is None or node.announced:
            raise NotFound(f"agent {agent!r} has no runs of a release named {name!r}")
        return node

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
        baseline: Name | None = None,
        margin: Annotated[float, Field(gt=0, le=1)] = MARGIN,
        min_runs: Positive | None = None,
        environment: Name | None = None,
        max_cost_increase: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None,
    ) -> GateReport:
        """The gate: did this release bring back a failure, or make one worse?

        It passes when a rise of `margin` in the failure rate is ruled out. `baseline` names the release to
        compare with, in place of the last that passed.
        Without an `environment`, each of the release's is judged apart, and the worst is reported.
        """
        settings = self._runtime.settings
        limit = settings.max_cost_increase if max_cost_increase is None else max_cost_increase
        if limit is not None and not limit >= 0:
            raise InvalidInput("max_cost_increase is a share from 0 up, such as 0.5 for half as much again")
        release = checked_name("release", release)
        baseline = checked_name("baseline", baseline) if baseline else None
        if not 0 < margin <= 1:
            raise InvalidInput("the margin is a share of the runs, such as 0.15 for 15 points")
        if baseline == release:
            raise InvalidInput("a release cannot be its own baseline")
        limits = Limits(min_runs or settings.min_runs, margin, limit)
        with self._store.read() as tx:
            tasks_of = [baseline, release] if baseline else None
            history = read_history(tx, self._team, agent, as_shipped=release, tasks_of=tasks_of)
            report = check_release(history, release, limits, environment=environment, baseline=baseline)
            if report.tasks:
                pair_runs(tx, history, release, report.environment, report.tasks)
        report.public_url = settings.public_url
        return report

    @operation("GET", "/compare", "compare_releases")
    def compare(
        self, agent: Name, base: Name, release: Name, *, environment: Name | None = None
    ) -> Comparison:
        """What differs between two releases: config, patterns, tasks and costs."""
        names = checked_name("base", base), checked_name("release", release)
        with self._store.read() as tx:
            history = read_history(tx, self._team, agent, tasks_of=names)
            found = compare_releases(history, *names, environment)
            pair_runs(tx, history, found.release, found.environment, found.tasks)
        return found

    @operation("GET", "/trends", "get_trends")
    def trends(self, agent: Name, **scope: Unpack[AgentScope]) -> Trends:
        selection = self._select({"agent": agent, **scope})
        with self._store.read() as tx:
            return release_trends(narrowed(tx, read_history(tx, self._team, agent), selection))

    @operation("GET", "/overview", "get_overview")
    def overview(
        self,
        agent: Name,
        *,
        days: Annotated[int, Field(ge=1, le=MOST_DAYS)] = 30,
        **scope: Unpack[AgentScope],
    ) -> Overview:
        """The failure rate by day, with its interval and coverage, up to the agent's last day with runs."""
        if not 1 <= days <= MOST_DAYS:
            raise InvalidInput(f"an overview covers 1 to {MOST_DAYS} days")
        selection = self._select({"agent": agent, **scope})
        environment = selection.filters.get("environment")
        # The stored days go by agent and environment, and count pruned runs too.
        is_narrower = selection.without("agent", "environment").filters
        narrower = selection.without("environment") if is_narrower else None
        with self._store.read() as tx:
            require_agent(tx, self._team, agent)
            before = (last_day(tx, self._team, agent, narrower) or now().date()) - timedelta(days=days)
            by_day = read_days(tx, self._team, agent, before, narrower)
            is_whole = bool(narrower) and read_agent_counts(tx, self._team).get(agent, Counts()).has_rates
        return agent_overview(agent, by_day, environment, is_whole=is_whole)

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
        proposal = Proposal(
            agent=checked_name("agent", agent),
            model=model,
            system_prompt=system_prompt and redactor.text(system_prompt),
            tools=specs and redactor.tools(specs),
            domain=domain,
            environment=environment,
            release=release,
        )
        with self._store.read() as tx:
            history = History(self._team, proposal.agent, {}, [])
            if tx.get(Agent, Agent.id_for(self._team, proposal.agent)):
                history = read_history(tx, self._team, proposal.agent, tasks_of=None, domain=domain)
            report = assess_risk(history, _lenders(tx, history), proposal, Rewordings(self._runtime.embedder))
            for risk in report.risks[:_RISKS_WITH_EXAMPLES]:
                risk.example_runs = [] if risk.shared_by else _examples(tx, history, risk.pattern_id)
            unfixed = {one.pattern_id: one for one in report.risks[:10] if not (one.fix or one.shared_by)}
            offered = related_fixes(tx, self._runtime, self._team, report.agent, [*unfixed])
            for pattern_id, fixes in offered.items():
                unfixed[pattern_id].related_fixes = fixes
        return report


def _require_baseline(history: History, release: Release) -> None:
    if release.candidate:
        raise Conflict(f"{release.name} is a candidate: mark it as shipped first")
    if not any(counts.basis for counts in history.releases.get(release.name, {}).values()):
        raise Conflict(
            f"{release.name} cannot be a baseline, since its failure rate is unknown: "
            "send its passed runs too, or review a random sample"
        )


def _lenders(tx: Reader, own: History) -> Iterator[History]:
    """The team's other agents, and those of the teams that share a pattern."""
    for team in [own.team, *sorted({pattern.team for pattern in tx.find(Pattern, shared=True)} - {own.team})]:
        for agent in tx.find(Agent, team=team):
            if (team, agent.name) != (own.team, own.agent):
                yield read_history(tx, team, agent.name)


def _examples(tx: Reader, history: History, pattern_id: str) -> list[str]:
    causes = [cause.id for cause in history.causes.get(pattern_id, [])]
    newest = tx.latest_runs(root_cause_id=causes, limit=3)
    return [run.id for run in newest]


class Fixes(TeamScope):
    @operation("GET", "/fixes", "list_fixes")
    def list(self, *, agent: Name | None = None) -> Ledger:
        with self._store.read() as tx:
            agents = [require_agent(tx, self._team, agent)] if agent else tx.find(Agent, team=self._team)
            histories = (read_history(tx, self._team, each.name) for each in agents)
            suggestions = [fix for history in histories for fix in suggest_fixes(history)]
            return Ledger(fixes=list_fixes(tx, self._team, agent=agent), suggestions=suggestions)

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
