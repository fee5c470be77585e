"""Failgraph in this process, on a store that it opens itself."""

import os
from typing import Any, Self

from failgraph.graph_schema import Outcome
from failgraph.service.agents import Agents
from failgraph.service.inspection import Audits, Reports, audit_runs, diagnose_runs
from failgraph.service.intake import ingest
from failgraph.service.keys import Keys
from failgraph.service.maintenance import Maintenance
from failgraph.service.patterns import Patterns
from failgraph.service.pipeline import Progress
from failgraph.service.releases import Fixes, Releases
from failgraph.service.run_views import IngestResult
from failgraph.service.runs import Runs
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.service.settings import Settings, load_settings
from failgraph.service.sources import Traces, read_traces
from failgraph.service.stats import Stats, read_stats
from failgraph.service.triage import Triage, triage_runs, triage_text


class TeamService(TeamScope):
    """All that one team can do. A server makes one for each request."""

    def __init__(self, runtime: Runtime, team: str) -> None:
        super().__init__(runtime, team)
        self.runs = Runs(runtime, team)
        self.patterns = Patterns(runtime, team)
        self.fixes = Fixes(runtime, team)
        self.releases = Releases(runtime, team)
        self.agents = Agents(runtime, team)

    def ingest(
        self,
        traces: Traces,
        *,
        format: str | None = None,
        agent: str | None = None,
        release: str | None = None,
        outcome: Outcome | None = None,
        wait: bool = True,
        progress: Progress | None = None,
    ) -> IngestResult:
        """Store runs and diagnose the failed ones. What cannot be read is in `errors`, and stops nothing.

        Without `wait`, the runs are stored and left for a server to diagnose.
        """
        items = read_traces(traces, format=format, agent=agent, release=release, outcome=outcome)
        return ingest(self._runtime, self._team, items, wait, progress)

    def triage(
        self, traces: Traces, *, format: str | None = None, agent: str | None = None, partial: bool = False
    ) -> Triage:
        """Match runs to known patterns. `partial` says that they are still going."""
        return triage_runs(
            self._runtime, self._team, read_traces(traces, format=format, agent=agent), partial
        )

    def triage_text(self, text: str) -> Triage:
        """Match an error message or a description to known patterns."""
        return triage_text(self._runtime, self._team, text)

    def diagnose(
        self,
        traces: Traces,
        *,
        format: str | None = None,
        agent: str | None = None,
        outcome: Outcome | None = None,
    ) -> Reports:
        """Report on each run without storing it."""
        items = read_traces(traces, format=format, agent=agent, outcome=outcome)
        return diagnose_runs(self._runtime, self._team, items)

    def audit(self, traces: Traces, *, format: str | None = None, agent: str | None = None) -> Audits:
        """List each run's violations, whatever its outcome, without storing it."""
        return audit_runs(self._runtime, self._team, read_traces(traces, format=format, agent=agent))

    def stats(self) -> Stats:
        with self._store.read() as tx:
            return read_stats(tx, self._team)


class Failgraph(TeamService):
    """Open a store: a folder or a Neo4j URL. Keyword arguments override `FAILGRAPH_*` settings."""

    def __init__(self, store: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        if store is not None:
            settings["store"] = os.fspath(store)
        runtime = Runtime(load_settings(Settings, **settings))
        super().__init__(runtime, runtime.settings.team)
        self.keys = Keys(runtime, self._team)
        self.maintenance = Maintenance(runtime, self._team)

    def close(self) -> None:
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
