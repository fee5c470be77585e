"""Langfuse, through version 2 of its observations API and version 3 of its scores API."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

import httpx
from langfuse.api import CreateScoreRequest, LangfuseAPI
from langfuse.api.core import ApiError

from failgraph.graph_schema import InvalidInput, NotFound, Unavailable, stable_id
from failgraph.traces.outcomes import OWN_SCORE, Score
from failgraph.traces.platforms.protocol import Change, PulledTrace
from failgraph.traces.readers.langfuse import read_score
from failgraph.traces.values import Fields, as_dict, as_text, dig

ERRORS = (ApiError, httpx.HTTPError, httpx.InvalidURL)
CREDENTIALS = "LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY"

_CLOUD = "https://cloud.langfuse.com"
# Unless they are named, an observation comes without its input, its output and its trace's name.
_WHOLE = "core,basic,io,metadata,model,usage,trace_context"
_METADATA_CUT_AT = 200
# The client waits as long as a 429's Retry-After says. Rate limits are by the minute.
_PATIENT = {"max_retries": 6}


def status_of(error: Exception) -> int | None:
    return getattr(error, "status_code", None)


def connect(url: str | None, project: str | None) -> "Langfuse":
    keys = [os.environ.get(f"LANGFUSE_{kind}_KEY", "").strip() for kind in ("PUBLIC", "SECRET")]
    if not all(keys):
        raise InvalidInput(f"set {CREDENTIALS} to the project's keys")
    url = url or os.environ.get("LANGFUSE_BASE_URL") or os.environ.get("LANGFUSE_HOST") or _CLOUD
    return Langfuse(url.rstrip("/"), keys, project)


class Langfuse:
    format = "langfuse"
    late = timedelta(days=1)

    def __init__(self, url: str, keys: list[str], project: str | None) -> None:
        self._http = httpx.Client(timeout=60, follow_redirects=True)
        self._api = LangfuseAPI(base_url=url, username=keys[0], password=keys[1], httpx_client=self._http)
        own = self._api.projects.get().data[0]
        if project not in (None, own.name, own.id):
            raise NotFound(f"the Langfuse keys belong to the project {own.name!r}, not to {project!r}")
        self.project, self.address = own.name, f"{url} {own.id}"
        self._long_metadata = {"attributes", "resourceAttributes", "tools"}

    def changes(self, since: datetime, until: datetime) -> Iterator[Change]:
        counts: Counter[str] = Counter()
        updated: dict[str, str] = defaultdict(str)
        for one in self._observations(fields="core,time", from_start_time=since, to_start_time=until):
            counts[one["traceId"]] += 1
            updated[one["traceId"]] = max(updated[one["traceId"]], as_text(one.get("updatedAt")))
        for trace_id, count in counts.items():
            yield Change(trace_id, "spans", [count, updated[trace_id]])
        for score in self._scores(from_timestamp=since, to_timestamp=until):
            if dig(score, "subject", "kind") == "session":
                members = self._observations(fields="core", session_id=score["subject"]["id"])
                scored = {one["traceId"] for one in members}
            else:
                scored = {_trace_of(score)} - {None}
            for trace_id in scored:
                yield Change(trace_id, f"score {score['id']}", read_score(score))

    def fetch(self, trace_ids: Sequence[str]) -> Iterator[PulledTrace]:
        traces: dict[str, list[Fields]] = defaultdict(list)
        for observation in self._whole_observations(trace_ids):
            traces[observation["traceId"]].append(observation)
        scores: dict[str | None, list[Score]] = defaultdict(list)
        for score in self._scores(trace_id=",".join(trace_ids)):
            scores[_trace_of(score)].append(read_score(score))
        sessions = {one["sessionId"] for trace in traces.values() for one in trace if one.get("sessionId")}
        of_sessions: dict[str, list[Score]] = defaultdict(list)
        for score in self._scores(session_id=",".join(sorted(sessions))) if sessions else []:
            of_sessions[score["subject"]["id"]].append(read_score(score))
        for trace_id, trace in traces.items():
            session = next((one["sessionId"] for one in trace if one.get("sessionId")), "")
            roots = [
                one for one in trace if one.get("isRootObservation") or not one.get("parentObservationId")
            ]
            finished = any(root.get("endTime") for root in roots)
            yield PulledTrace(trace_id, trace, [*scores[trace_id], *of_sessions[session]], finished)

    def write_back(self, trace_id: str, title: str, text: str) -> None:
        score = CreateScoreRequest(
            id=stable_id(OWN_SCORE, trace_id),
            trace_id=trace_id,
            name=OWN_SCORE,
            value=title,
            data_type="CATEGORICAL",
            comment=text,
        )
        if getattr(self._api.scores.create(request=[score], request_options=_PATIENT), "rejected", 0):
            raise Unavailable(f"langfuse rejected the diagnosis of trace {trace_id}")

    def close(self) -> None:
        self._http.close()

    def _whole_observations(self, trace_ids: Sequence[str]) -> list[Fields]:
        """A value in the metadata is cut short unless its key is named, and the keys are the user's own."""
        wanted = {"type": "stringOptions", "column": "traceId", "operator": "any of", "value": [*trace_ids]}
        while True:
            expanded = ",".join(sorted(self._long_metadata))
            found = [
                *self._observations(fields=_WHOLE, filter=json.dumps([wanted]), expand_metadata=expanded)
            ]
            long = {
                key
                for one in found
                for key, value in as_dict(one.get("metadata")).items()
                if key.startswith(("attributes.", "expected")) and len(as_text(value)) >= _METADATA_CUT_AT
            }
            if long <= self._long_metadata:
                return found
            self._long_metadata |= long

    def _observations(self, **query: Any) -> Iterator[Fields]:
        return (
            one for one in _paged(self._api.observations.get_many, limit=1000, **query) if one.get("traceId")
        )

    def _scores(self, **query: Any) -> Iterator[Fields]:
        found = _paged(self._api.scores.get_many, limit=100, fields="details,subject", **query)
        return (score for score in found if score["name"] != OWN_SCORE)


def _paged(get_many: Callable[..., Any], **query: Any) -> Iterator[Fields]:
    """A page may be empty though more follow."""
    cursor = None
    while True:
        page = get_many(cursor=cursor, request_options=_PATIENT, **query)
        yield from (item.model_dump(mode="json", by_alias=True) for item in page.data)
        if not (cursor := page.meta.cursor):
            return


def _trace_of(score: Fields) -> Any:
    subject = as_dict(score.get("subject"))
    return subject.get("id") if subject.get("kind") == "trace" else subject.get("traceId")
