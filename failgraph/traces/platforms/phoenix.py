"""Arize Phoenix."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Any

import httpx
import tenacity
from phoenix.client import Client
from phoenix.client.exceptions import PhoenixException
from phoenix.client.utils.config import get_base_url, get_env_client_headers, get_env_project_name

from failgraph.graph_schema import NotFound
from failgraph.traces.outcomes import OWN_SCORE, Score
from failgraph.traces.platforms.protocol import Change, PulledTrace, batches
from failgraph.traces.values import Fields, as_time, name_in

ERRORS = (httpx.HTTPError, httpx.InvalidURL, PhoenixException)
CREDENTIALS = "PHOENIX_API_KEY"

# The client's `limit` is a total and not a page's size, and it is 100 unless given.
_ALL = sys.maxsize
_SECONDS = 60
_RELEASE = ("service.version", "metadata.release", "metadata.version", "metadata.revision_id")


def status_of(error: Exception) -> int | None:
    return error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None


def _is_passing(reply: httpx.Response) -> bool:
    return reply.status_code in (408, 429, 500, 502, 503, 504)


def _pause(state: tenacity.RetryCallState) -> float:
    assert state.outcome
    asked = "" if state.outcome.failed else state.outcome.result().headers.get("retry-after", "")
    return min(_SECONDS, float(asked) if asked.isdecimal() else 2**state.attempt_number / 4)


class _PatientClient(httpx.Client):  # type: ignore[misc]
    """Phoenix's own client never tries twice. Our one write replaces an annotation, so it can repeat."""

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(
            (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError)
        )
        | tenacity.retry_if_result(_is_passing),
        wait=_pause,
        stop=tenacity.stop_after_attempt(5),
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )
    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        return super().send(request, **options)


def connect(url: str | None, project: str | None) -> "Phoenix":
    http = _PatientClient(base_url=url or get_base_url(), headers=get_env_client_headers(), timeout=_SECONDS)
    return Phoenix(http, project or get_env_project_name())


class Phoenix:
    format = "spans"
    late = timedelta(days=30)

    def __init__(self, http: httpx.Client, project: str) -> None:
        self._http, self._client = http, Client(http_client=http)
        # By id, since a name may hold a slash.
        known = {found["name"]: found["id"] for found in self._client.projects.list()}
        if project not in known:
            raise NotFound(
                f"Phoenix has no project named {project!r}; it has {', '.join(sorted(known)[:10])}"
            )
        self._id = known[project]
        self.project, self.address = project, f"{http.base_url} {self._id}"

    def changes(self, since: datetime, until: datetime) -> Iterator[Change]:
        """Annotations cannot be listed by time, so those of the traces in that time are compared."""
        window = {"start_time": since, "end_time": until, "limit": _ALL, "timeout": _SECONDS}
        traces = self._client.traces.get_traces(project_identifier=self._id, include_spans=True, **window)
        span_ids = {trace["trace_id"]: [span["span_id"] for span in trace["spans"]] for trace in traces}
        scores = self._scores(span_ids, self._sessions_since(since - (until - since)) if traces else {})
        for trace_id, spans in span_ids.items():
            yield Change(trace_id, "all", [len(spans), sorted(map(repr, scores[trace_id]))])

    def fetch(self, trace_ids: Sequence[str]) -> Iterator[PulledTrace]:
        spans = self._client.spans.get_spans(
            project_identifier=self._id, trace_ids=trace_ids, limit=_ALL, timeout=_SECONDS
        )
        traces: dict[str, list[Fields]] = defaultdict(list)
        for span in spans:
            traces[span["context"]["trace_id"]].append(span)
        span_ids = {name: [span["context"]["span_id"] for span in trace] for name, trace in traces.items()}
        scores = self._scores(span_ids, {name: _named_sessions(trace) for name, trace in traces.items()})
        for trace_id, trace in traces.items():
            finished = any(not span.get("parent_id") for span in trace)
            # Phoenix keeps nothing of a span's resource but the project, so a release must be on a span.
            releases = filter(None, (name_in(span.get("attributes"), *_RELEASE) for span in trace))
            resource = {"service.name": self.project, "service.version": next(releases, None)}
            record = [{"resource": resource} | span for span in trace]
            yield PulledTrace(trace_id, record, scores[trace_id], finished)

    def write_back(self, trace_id: str, title: str, text: str) -> None:
        self._client.traces.add_trace_annotation(
            trace_id=trace_id,
            annotation_name=OWN_SCORE,
            annotator_kind="CODE",
            label=title,
            explanation=text,
            sync=True,
        )

    def close(self) -> None:
        self._http.close()

    def _sessions_since(self, start: datetime) -> dict[str, set[str]]:
        """The session of each trace, for those that began since then. They are listed newest first."""
        sessions = self._listed("sessions", {"order": "desc"})
        recent = takewhile(lambda session: (as_time(session["start_time"]) or start) >= start, sessions)
        return {trace["trace_id"]: {one["session_id"]} for one in recent for trace in one["traces"]}

    def _scores(
        self, span_ids: dict[str, list[str]], sessions: dict[str, set[str]]
    ) -> dict[str, list[Score]]:
        """By trace: its own annotations, its spans' and its session's."""
        of_traces = self._annotations("trace", span_ids)
        of_spans = self._annotations("span", [span for spans in span_ids.values() for span in spans])
        of_sessions = self._annotations(
            "session", {one for name in span_ids for one in sessions.get(name, ())}
        )
        return {
            trace_id: [
                *of_traces[trace_id],
                *(score for span in spans for score in of_spans[span]),
                *(score for session in sessions.get(trace_id, ()) for score in of_sessions[session]),
            ]
            for trace_id, spans in span_ids.items()
        }

    def _annotations(self, kind: str, ids: Iterable[str]) -> dict[str, list[Score]]:
        scores: dict[str, list[Score]] = defaultdict(list)
        for batch in batches(ids, 100):
            query = {f"{kind}_ids": batch, "exclude_annotation_names": [OWN_SCORE]}
            for annotation in self._listed(f"{kind}_annotations", query):
                scores[annotation[f"{kind}_id"]].append(_read(annotation))
        return scores

    def _listed(self, what: str, query: Fields) -> Iterator[Fields]:
        """On the client's connection, for the listings that it cannot make or cannot stop early."""
        query = query | {"limit": 100}
        while True:
            reply = self._http.get(f"v1/projects/{self._id}/{what}", params=query)
            if reply.status_code == 404:  # none of the ids is known
                return
            page = reply.raise_for_status().json()
            yield from page["data"]
            if not page.get("next_cursor"):
                return
            query["cursor"] = page["next_cursor"]


def _named_sessions(spans: list[Fields]) -> set[str]:
    """Phoenix files a trace under the first of these that reaches it."""
    keys = ("session.id", "gen_ai.conversation.id")
    return {name for span in spans for key in keys if (name := name_in(span.get("attributes"), key))}


def _read(annotation: Fields) -> Score:
    result = annotation.get("result") or {}
    number, label = result.get("score"), result.get("label")
    return Score(annotation["name"], label if number is None else number, result.get("explanation"), label)
