"""LangSmith, through `runs.query`."""

import json
import os
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from langsmith import APIError, Client, Langsmith, utils

from failgraph.graph_schema import InvalidInput, now
from failgraph.traces.outcomes import OWN_SCORE, Score
from failgraph.traces.platforms.protocol import Change, PulledTrace, batches
from failgraph.traces.values import Fields, as_text

ERRORS = (APIError, utils.LangSmithError)
CREDENTIALS = "LANGSMITH_API_KEY and LANGSMITH_WORKSPACE_ID"

# Unless fields are selected a run comes as its id alone.
_WHOLE = (
    "ID", "TRACE_ID", "PARENT_RUN_IDS", "IS_ROOT", "THREAD_ID", "NAME", "RUN_TYPE", "STATUS", "START_TIME",
    "END_TIME", "INPUTS", "OUTPUTS", "ERROR", "EXTRA", "METADATA", "TAGS", "REFERENCE_EXAMPLE_ID",
    "PROMPT_TOKENS", "COMPLETION_TOKENS", "TOTAL_COST",
)  # fmt: skip
_LONGEST_QUERY = timedelta(days=400)
_LONGEST_TRACE = timedelta(days=3)
_STATUSES = {utils.LangSmithAuthError: 401, utils.LangSmithNotFoundError: 404}


def status_of(error: Exception) -> int | None:
    return _STATUSES.get(type(error)) or getattr(error, "status_code", None)


def connect(url: str | None, project: str | None) -> "LangSmith":
    if not (project := project or os.environ.get("LANGSMITH_PROJECT") or os.environ.get("LANGCHAIN_PROJECT")):
        raise InvalidInput("name the LangSmith project with --project or LANGSMITH_PROJECT")
    return LangSmith(Client(url, auto_batch_tracing=False), project)


class LangSmith:
    format = "langsmith"
    late = timedelta(days=1)

    def __init__(self, client: Client, project: str) -> None:
        self._client = client
        self._project_id = str(client.read_project(project_name=project).id)
        # `client.runs` is asynchronous. This is the same API without an event loop.
        self._api = Langsmith(
            api_key=client.api_key,
            tenant_id=client.workspace_id,
            base_url=client.api_url.rstrip("/").removesuffix("/v1").removesuffix("/api"),
            max_retries=6,
        )
        self.project, self.address = project, f"{client.api_url} {self._project_id}"
        self._ran_at: dict[str, datetime] = {}
        self._examples: dict[str, Any] = {}

    def changes(self, since: datetime, until: datetime) -> Iterator[Change]:
        self._ran_at.clear()
        ended: dict[str, list[bool]] = defaultdict(list)
        selects = ("ID", "TRACE_ID", "START_TIME", "END_TIME")
        for run in self._runs(selects=selects, min_start_time=since, max_start_time=until):
            self._ran_at[run.trace_id] = run.start_time
            ended[run.trace_id].append(bool(run.end_time))
        for trace_id, runs in ended.items():
            yield Change(trace_id, "spans", [len(runs), sum(runs)])
        times = {"min_created_at": since.isoformat(), "max_created_at": until.isoformat()}
        for feedback in self._client.list_feedback(session=[self._project_id], **times):
            if feedback.key != OWN_SCORE and (scored := feedback.trace_id or feedback.run_id):
                if feedback.start_time:
                    self._ran_at.setdefault(str(scored), feedback.start_time.replace(tzinfo=UTC))
                yield Change(str(scored), f"score {feedback.id}", _score(feedback))

    def fetch(self, trace_ids: Sequence[str]) -> Iterator[PulledTrace]:
        traces = self._traces(trace_ids)
        trace_of = {run["id"]: trace_id for trace_id, runs in traces.items() for run in runs}
        scores: dict[str, list[Score]] = defaultdict(list)
        for run_ids in batches(trace_of, 100):
            for feedback in self._client.list_feedback(run_ids=run_ids):
                scores[trace_of[str(feedback.run_id)]].append(_score(feedback))
        for trace_id, runs in traces.items():
            root = next((run for run in runs if run["id"] == trace_id), {})
            root["session_name"] = self.project
            if example_id := root.get("reference_example_id"):
                root["reference_outputs"] = self._reference_outputs(example_id)
            yield PulledTrace(trace_id, runs, scores[trace_id], bool(root.get("end_time")))

    def write_back(self, trace_id: str, title: str, text: str) -> None:
        own_id = uuid.uuid5(uuid.UUID(trace_id), OWN_SCORE)
        if any(one.id == own_id for one in self._client.list_feedback(run_ids=[trace_id])):
            self._client.update_feedback(own_id, value=title, comment=text)
        else:
            self._client.create_feedback(
                trace_id,
                OWN_SCORE,
                value=title,
                comment=text,
                feedback_id=own_id,
                session_id=self._project_id,
                feedback_source_type="model",
                extend_trace_retention=False,  # which is billed
            )

    def close(self) -> None:
        self._api.close()
        self._client.close()

    def _traces(self, trace_ids: Sequence[str]) -> dict[str, list[Fields]]:
        """In one query, as the cloud allows 15 in 10 seconds. Without a start it would look back one day."""
        start, end = now() - _LONGEST_QUERY, now()
        if all(trace_id in self._ran_at for trace_id in trace_ids):  # a long query has a lower rate limit
            times = [self._ran_at[trace_id] for trace_id in trace_ids]
            end = max(times) + _LONGEST_TRACE
            start = max(end - _LONGEST_QUERY, min(times) - _LONGEST_TRACE)
        wanted = f"in(trace_id, {json.dumps([*trace_ids])})"
        traces: dict[str, list[Fields]] = defaultdict(list)
        for run in self._runs(selects=_WHOLE, filter=wanted, min_start_time=start, max_start_time=end):
            traces[run.trace_id].append(run.model_dump(mode="json", exclude_none=True, warnings=False))
        return traces

    def _runs(self, **query: Any) -> Any:
        return self._api.runs.query(project_ids=[self._project_id], page_size=1000, **query)

    def _reference_outputs(self, example_id: str) -> Any:
        if example_id not in self._examples:
            try:
                self._examples[example_id] = self._client.read_example(example_id).outputs
            except utils.LangSmithNotFoundError:
                self._examples[example_id] = None
        return self._examples[example_id]


def _score(feedback: Any) -> Score:
    value = feedback.value if feedback.score is None else feedback.score
    return Score(feedback.key, value, as_text(feedback.comment) or None)
