"""The remote twin of `Failgraph`, where each method is documented."""

from typing import Self

from failgraph.graph_schema import Outcome
from failgraph.service.inspection import Audits, Reports
from failgraph.service.pipeline import Progress
from failgraph.service.remote.connection import Connection
from failgraph.service.remote.resources import (
    RemoteAgents,
    RemoteFixes,
    RemotePatterns,
    RemoteReleases,
    RemoteRuns,
)
from failgraph.service.run_views import IngestResult
from failgraph.service.sources import Traces, read_traces
from failgraph.service.stats import Stats
from failgraph.service.triage import Triage


class Client:
    """Use a Failgraph server as the team that `key` belongs to. Files are read here and redacted there."""

    def __init__(self, url: str, key: str | None = None) -> None:
        self._connection = Connection(url, key)
        self.runs = RemoteRuns(self._connection)
        self.patterns = RemotePatterns(self._connection)
        self.fixes = RemoteFixes(self._connection)
        self.releases = RemoteReleases(self._connection)
        self.agents = RemoteAgents(self._connection)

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
        result = IngestResult()
        items = read_traces(traces, format=format, agent=agent, release=release, outcome=outcome)
        for part in self._connection.send_runs(IngestResult, "/runs", items, result.errors, wait=wait):
            result.extend(part)
            if progress:
                progress(len(part.runs))
        return result

    def triage(
        self, traces: Traces, *, format: str | None = None, agent: str | None = None, partial: bool = False
    ) -> Triage:
        result, items = Triage(), read_traces(traces, format=format, agent=agent)
        for part in self._connection.send_runs(Triage, "/triage", items, result.errors, partial=partial):
            result.extend(part)
        return result

    def triage_text(self, text: str) -> Triage:
        return self._connection.call(Triage, "POST", "/triage", {"text": text})

    def diagnose(
        self,
        traces: Traces,
        *,
        format: str | None = None,
        agent: str | None = None,
        outcome: Outcome | None = None,
    ) -> Reports:
        result, items = Reports(), read_traces(traces, format=format, agent=agent, outcome=outcome)
        for part in self._connection.send_runs(Reports, "/diagnose", items, result.errors):
            result.extend(part)
        return result

    def audit(self, traces: Traces, *, format: str | None = None, agent: str | None = None) -> Audits:
        result, items = Audits(), read_traces(traces, format=format, agent=agent)
        for part in self._connection.send_runs(Audits, "/audit", items, result.errors):
            result.extend(part)
        return result

    def stats(self) -> Stats:
        return self._connection.call(Stats, "GET", "/stats")

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
