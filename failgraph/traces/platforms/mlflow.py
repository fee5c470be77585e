"""MLflow Tracing."""

import os
import time
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

# The client reads these when it is imported. With its own default it tries a dead server for four minutes.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException, RestException

from failgraph.graph_schema import InvalidInput, NotFound
from failgraph.traces.outcomes import OWN_SCORE
from failgraph.traces.platforms.protocol import Change, PulledTrace
from failgraph.traces.readers.mlflow import feedback_scores

ERRORS = (MlflowException,)
CREDENTIALS = "MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"

_UPLOAD_SECONDS = 3600


def status_of(error: MlflowException) -> int | None:
    """An error that no server sent claims the status 500."""
    status: int = error.get_http_status_code()
    return status if isinstance(error, RestException) or status != 500 else None


def connect(url: str | None, project: str | None) -> "Mlflow":
    # Without a URL the client would make a new, empty store in the working directory.
    if not (url := url or os.environ.get("MLFLOW_TRACKING_URI")):
        raise InvalidInput("name the MLflow server with --url or MLFLOW_TRACKING_URI")
    named = project or os.environ.get("MLFLOW_EXPERIMENT_NAME") or os.environ.get("MLFLOW_EXPERIMENT_ID")
    return Mlflow(url, named or "Default")


class Mlflow:
    format = "mlflow"
    late = timedelta(days=30)

    def __init__(self, url: str, experiment: str) -> None:
        self._client = MlflowClient(url)
        found = self._client.get_experiment_by_name(experiment)
        if found is None and not experiment.isdecimal():
            raise NotFound(f"MLflow has no experiment named {experiment!r}")
        found = found or self._client.get_experiment(experiment)
        self._id = found.experiment_id
        self.project, self.address = found.name, f"{url.rstrip('/')} {self._id}"

    def changes(self, since: datetime, until: datetime) -> Iterator[Change]:
        """A trace's listing has its assessments and its size, so those of that time are compared."""
        start, end = (round(edge.timestamp() * 1000) for edge in (since, until))
        token, self._started_ms = None, dict[str, int]()
        while True:
            page = self._client.search_traces(
                locations=[self._id],
                filter_string=f"timestamp_ms >= {start} AND timestamp_ms < {end}",
                max_results=500,
                page_token=token,
                include_spans=False,
            )
            for trace in page:
                info = trace.info.to_dict()
                self._started_ms[trace.info.trace_id] = trace.info.request_time
                tags = info.get("tags", {})
                info["tags"] = {name: tags[name] for name in tags if not name.startswith(f"{OWN_SCORE}.")}
                yield Change(trace.info.trace_id, "all", info)
            if not (token := page.token):
                return

    def fetch(self, trace_ids: Sequence[str]) -> Iterator[PulledTrace]:
        for trace_id in trace_ids:
            try:
                record = self._client.get_trace(trace_id, display=False).to_dict()
            except MlflowException as error:
                if status_of(error) == 400:
                    # Spans are uploaded after the listing, so those of a young trace may yet come.
                    is_old = self._started_ms.get(trace_id, 0) / 1000 < time.time() - _UPLOAD_SECONDS
                    yield PulledTrace(trace_id, None, [], is_old, "MLflow has no readable span data for it")
                elif status_of(error) != 404:  # it was deleted a moment ago
                    raise
                continue
            info = record["info"]
            assessments = info.get("assessments", [])
            info["assessments"] = [entry for entry in assessments if "feedback" not in entry]
            info.setdefault("trace_metadata", {}).setdefault("service.name", self.project)
            yield PulledTrace(trace_id, record, feedback_scores(assessments), info["state"] != "IN_PROGRESS")

    def write_back(self, trace_id: str, title: str, text: str) -> None:
        self._client.set_trace_tag(trace_id, f"{OWN_SCORE}.pattern", title)
        self._client.set_trace_tag(trace_id, f"{OWN_SCORE}.diagnosis", text)

    def close(self) -> None:
        """The client shares one pool of connections within the process."""
