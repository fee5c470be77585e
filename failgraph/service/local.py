"""Failgraph in this process, on a store that it opens itself."""

import math
import os
from contextlib import closing
from typing import Any, Self, Unpack

from failgraph.graph_schema.filters import RunFilter
from failgraph.graph_schema.settings import load_settings
from failgraph.service.alerts import Alerts, Destinations
from failgraph.service.ask import Findings, ask
from failgraph.service.detect.feedback import Feedback
from failgraph.service.detect.report import Detectors
from failgraph.service.detect.retraining import train_before_closing
from failgraph.service.detect.review import Reviews
from failgraph.service.fixes import Datasets, Proposals
from failgraph.service.guard import Decisions, Rules, guard_runs
from failgraph.service.ingest.intake import ingest
from failgraph.service.ingest.platforms import Platforms
from failgraph.service.ingest.sources import Traces, read_traces
from failgraph.service.investigate.agents import Agents, Stats, read_stats
from failgraph.service.investigate.graph import Links
from failgraph.service.investigate.inspection import Audits, Reports, audit_runs, diagnose_runs
from failgraph.service.investigate.patterns import Patterns
from failgraph.service.investigate.readings import Readings
from failgraph.service.investigate.run_views import IngestResult
from failgraph.service.investigate.runs import Runs
from failgraph.service.investigate.triage import Triage, triage_runs, triage_text
from failgraph.service.monitors import Monitors
from failgraph.service.operate.keys import Keys
from failgraph.service.operate.maintenance import Maintenance
from failgraph.service.operations import (
    AnyCaseOutcome,
    Limit,
    Name,
    Offset,
    Progress,
    Prose,
    operation,
    parts_of,
)
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.service.settings import Settings
from failgraph.service.ship.candidates import as_candidates
from failgraph.service.ship.releases import Fixes, Releases
from failgraph.traces.files.mapping import Paths


class TeamService(TeamScope):
    """All that one team can do. A server makes one for each request."""

    agents: Agents
    alerts: Alerts
    datasets: Datasets
    detectors: Detectors
    feedback: Feedback
    fixes: Fixes
    graph: Links
    monitors: Monitors
    patterns: Patterns
    platforms: Platforms
    proposals: Proposals
    readings: Readings
    releases: Releases
    reviews: Reviews
    rules: Rules
    runs: Runs

    def __init__(self, runtime: Runtime, team: str) -> None:
        super().__init__(runtime, team)
        for name, part in parts_of(TeamService).items():
            setattr(self, name, part(runtime, team))

    @operation("POST", "/runs", "ingest", slow=True)
    def ingest(
        self,
        traces: Traces,
        *,
        format: Name | None = None,
        map: Paths | None = None,
        agent: Name | None = None,
        release: Name | None = None,
        outcome: AnyCaseOutcome | None = None,
        candidate: bool = False,
        replace: bool = False,
        wait: bool = True,
        progress: Progress | None = None,
    ) -> IngestResult:
        """Store runs and diagnose the failed ones. What cannot be read is in `errors`, and stops nothing.

        Without `wait`, the runs are stored and left for a server to diagnose. `candidate` marks their
        release as not shipped, and `replace` first removes a candidate's earlier runs.
        """
        items = read_traces(traces, format=format, map=map, agent=agent, release=release, outcome=outcome)
        if candidate or replace:
            items = as_candidates(self._runtime, self._team, items, create=candidate, replace=replace)
        return ingest(self._runtime, self._team, items, wait, progress, candidate=candidate or replace)

    @operation("POST", "/triage", "triage", read_only=True)
    def triage(
        self,
        traces: Traces,
        *,
        format: Name | None = None,
        map: Paths | None = None,
        agent: Name | None = None,
        partial: bool = False,
        read: bool = False,
    ) -> Triage:
        """Match runs to known patterns. `partial` says that they are still going.

        With `read`, the LLM reads those that memory does not know, and their mechanism is matched.
        """
        return triage_runs(
            self._runtime, self._team, read_traces(traces, format=format, map=map, agent=agent), partial, read
        )

    @operation("POST", "/triage", "triage_text", read_only=True)
    def triage_text(self, text: str) -> Triage:
        """Match an error message or a description to known patterns."""
        return triage_text(self._runtime, self._team, text)

    @operation("POST", "/ask", "ask", read_only=True, slow=True)
    def ask(
        self,
        question: Prose,
        *,
        budget: Offset | None = None,
        batch: Offset | None = None,
        limit: Limit = 50,
        **filters: Unpack[RunFilter],
    ) -> Findings:
        """Find the runs that match a question in words, and estimate their share.

        `budget` is how many of the runs to have read in all, earlier asks included. With `batch`, it
        returns after about so many: ask again until it is `done`.
        """
        return ask(self._runtime, self._select(filters), question, budget, batch, limit)

    @operation("POST", "/guard", "guard", read_only=True)
    def guard(
        self,
        traces: Traces,
        *,
        format: Name | None = None,
        agent: Name | None = None,
        last_call: bool = False,
        dry_run: bool = False,
    ) -> Decisions:
        """Allow, warn of or block the call or reply that each run ends with. Stores no run.

        With `last_call`, the message's other calls count as let through. A `dry_run` is not logged.
        """
        items = read_traces(traces, format=format, agent=agent)
        return guard_runs(self._runtime, self._team, items, last_call=last_call, dry_run=dry_run)

    @operation("POST", "/diagnose", "diagnose", read_only=True, slow=True)
    def diagnose(
        self,
        traces: Traces,
        *,
        format: Name | None = None,
        map: Paths | None = None,
        agent: Name | None = None,
        outcome: AnyCaseOutcome | None = None,
    ) -> Reports:
        """Report on each run without storing it."""
        items = read_traces(traces, format=format, map=map, agent=agent, outcome=outcome)
        return diagnose_runs(self._runtime, self._team, items)

    @operation("POST", "/audit", "audit", read_only=True, slow=True)
    def audit(
        self,
        traces: Traces,
        *,
        format: Name | None = None,
        map: Paths | None = None,
        agent: Name | None = None,
        read: bool = False,
    ) -> Audits:
        """List each run's violations, whatever its outcome, without storing it.

        With `read`, the LLM also checks the rules that are only in words.
        """
        items = read_traces(traces, format=format, map=map, agent=agent)
        return audit_runs(self._runtime, self._team, items, read)

    @operation("GET", "/stats", "get_stats")
    def stats(self) -> Stats:
        with self._store.read() as tx:
            return read_stats(tx, self._team, self._runtime.graph.status(self._team))


class Failgraph(TeamService):
    """Open a store: a folder or a PostgreSQL URL. Keyword arguments override `FAILGRAPH_*` settings."""

    def __init__(self, store: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        if store is not None:
            settings["store"] = os.fspath(store)
        runtime = Runtime(load_settings(Settings, **settings))
        super().__init__(runtime, runtime.settings.team)
        self.destinations = Destinations(runtime, self._team)
        self.keys = Keys(runtime, self._team)
        self.maintenance = Maintenance(runtime, self._team)

    def close(self) -> None:
        with closing(self._runtime):
            train_before_closing(self._runtime)
            self._runtime.graph.settle(seconds=math.inf)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
