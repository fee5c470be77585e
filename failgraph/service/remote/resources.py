"""The remote twins of the service's parts, where each method is documented."""

from collections.abc import Sequence

from pydantic import JsonValue

from failgraph.graph_schema import Category, Outcome, ValidationLog
from failgraph.memory.patterns import Taxonomy
from failgraph.memory.releases import Fix, GateReport, RiskReport, Trends
from failgraph.service.agents import AgentList, Config, ConstraintList
from failgraph.service.patterns import EvalCases, PatternDetail, PatternPage
from failgraph.service.pipeline import Progress
from failgraph.service.releases import Ledger, ReleaseList
from failgraph.service.remote.connection import Connection, segment
from failgraph.service.run_views import RunDetail, RunPage, RunSummary
from failgraph.service.runs import Affected, OutcomeReceipt


class _Remote:
    def __init__(self, connection: Connection) -> None:
        self._call = connection.call


class RemoteRuns(_Remote):
    def list(
        self,
        *,
        agent: str | None = None,
        release: str | None = None,
        outcome: Outcome | None = None,
        pattern_id: str | None = None,
        unexplained: bool = False,
        limit: int = 50,
        offset: int = 0,
    ) -> RunPage:
        return self._call(
            RunPage, "GET", "/runs", agent=agent, release=release, outcome=outcome, pattern_id=pattern_id,
            unexplained=unexplained, limit=limit, offset=offset,
        )  # fmt: skip

    def get(self, run_id: str) -> RunDetail:
        return self._call(RunDetail, "GET", f"/runs/{segment(run_id)}")

    def log(self, run_id: str) -> ValidationLog:
        return self._call(ValidationLog, "GET", f"/runs/{segment(run_id)}/log")

    def set_outcome(self, run_id: str, outcome: Outcome, *, wait: bool = True) -> OutcomeReceipt:
        return self._call(
            OutcomeReceipt, "PUT", f"/runs/{segment(run_id)}/outcome", {"outcome": outcome}, wait=wait
        )

    def correct(
        self,
        run_id: str,
        *,
        root_cause: str | None = None,
        step: int | None = None,
        category: Category | None = None,
        pattern_id: str | None = None,
        author: str | None = None,
    ) -> RunSummary:
        body = {
            "root_cause": root_cause,
            "step": step,
            "category": category,
            "pattern_id": pattern_id,
            "author": author,
        }
        return self._call(RunSummary, "PUT", f"/runs/{segment(run_id)}/diagnosis", body)

    def rediagnose(
        self,
        run_ids: Sequence[str] = (),
        *,
        agent: str | None = None,
        everything: bool = False,
        wait: bool = True,
        progress: Progress | None = None,
    ) -> Affected:
        body = {"run_ids": [*run_ids], "agent": agent, "everything": everything}
        affected = self._call(Affected, "POST", "/rediagnose", body, wait=wait)
        if progress:
            progress(affected.runs)
        return affected

    def delete(self, run_id: str) -> Affected:
        return self._call(Affected, "DELETE", f"/runs/{segment(run_id)}")

    def prune(self, *, older_than_days: float, agent: str | None = None) -> Affected:
        return self._call(Affected, "POST", "/prune", {"older_than_days": older_than_days, "agent": agent})


class RemotePatterns(_Remote):
    def list(
        self,
        *,
        agent: str | None = None,
        release: str | None = None,
        category: str | None = None,
        search: str | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> PatternPage:
        return self._call(
            PatternPage, "GET", "/patterns", agent=agent, release=release, category=category, search=search,
            limit=limit, offset=offset,
        )  # fmt: skip

    def get(self, pattern_id: str) -> PatternDetail:
        return self._call(PatternDetail, "GET", f"/patterns/{segment(pattern_id)}")

    def update(
        self,
        pattern_id: str,
        *,
        title: str | None = None,
        muted: bool | None = None,
        shared: bool | None = None,
    ) -> PatternDetail:
        body = {"title": title, "muted": muted, "shared": shared}
        return self._call(PatternDetail, "PATCH", f"/patterns/{segment(pattern_id)}", body)

    def merge(self, pattern_id: str, into: str) -> PatternDetail:
        return self._call(PatternDetail, "POST", f"/patterns/{segment(pattern_id)}/merge", {"into": into})

    def split(self, pattern_id: str, root_cause_ids: Sequence[str]) -> PatternDetail:
        body = {"root_cause_ids": [*root_cause_ids]}
        return self._call(PatternDetail, "POST", f"/patterns/{segment(pattern_id)}/split", body)

    def export(self, pattern_id: str, *, limit: int = 100) -> EvalCases:
        return self._call(EvalCases, "GET", f"/patterns/{segment(pattern_id)}/export", limit=limit)

    def taxonomy(self) -> Taxonomy:
        return self._call(Taxonomy, "GET", "/taxonomy")

    def rename_subcategory(self, code: str, name: str) -> Taxonomy:
        return self._call(Taxonomy, "PATCH", f"/taxonomy/{segment(code)}", {"name": name})


class RemoteReleases(_Remote):
    def list(self, agent: str) -> ReleaseList:
        return self._call(ReleaseList, "GET", "/releases", agent=agent)

    def set_order(self, agent: str, releases: Sequence[str]) -> ReleaseList:
        return self._call(ReleaseList, "PUT", "/releases/order", {"agent": agent, "releases": [*releases]})

    def regressions(self, agent: str, release: str, *, min_runs: int | None = None) -> GateReport:
        return self._call(GateReport, "GET", "/regressions", agent=agent, release=release, min_runs=min_runs)

    def trends(self, agent: str) -> Trends:
        return self._call(Trends, "GET", "/trends", agent=agent)

    def risk(
        self,
        agent: str,
        *,
        model: str | None = None,
        system_prompt: str | None = None,
        tools: JsonValue = None,
        domain: str | None = None,
    ) -> RiskReport:
        body = {
            "agent": agent,
            "model": model,
            "system_prompt": system_prompt,
            "tools": tools,
            "domain": domain,
        }
        return self._call(RiskReport, "POST", "/risk", body)


class RemoteFixes(_Remote):
    def list(self, *, agent: str | None = None) -> Ledger:
        return self._call(Ledger, "GET", "/fixes", agent=agent)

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
        body = {
            "agent": agent,
            "release": release,
            "description": description,
            "link": link,
            "author": author,
        }
        return self._call(Fix, "POST", f"/patterns/{segment(pattern_id)}/fixes", body)

    def delete(self, fix_id: str) -> Ledger:
        return self._call(Ledger, "DELETE", f"/fixes/{segment(fix_id)}")


class RemoteAgents(_Remote):
    def list(self) -> AgentList:
        return self._call(AgentList, "GET", "/agents")

    def config(self, agent: str, *, config: str | None = None) -> Config:
        return self._call(Config, "GET", "/config", agent=agent, config=config)

    def constraints(self, agent: str, *, config: str | None = None) -> ConstraintList:
        return self._call(ConstraintList, "GET", "/constraints", agent=agent, config=config)

    def switch_constraint(
        self, agent: str, constraint_id: str, *, enabled: bool, config: str | None = None
    ) -> ConstraintList:
        body = {"agent": agent, "constraint_id": constraint_id, "enabled": enabled, "config": config}
        return self._call(ConstraintList, "PATCH", "/constraints", body)

    def delete(self, agent: str) -> Affected:
        return self._call(Affected, "DELETE", "/agents", agent=agent)
