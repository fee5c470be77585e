"""Langfuse's and LangSmith's read APIs on 127.0.0.1, with the defaults and limits that they document.

Pages are tiny, so that every listing takes several.
"""

import json
import re
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

PAGE = 3


def moment(text):
    parsed = datetime.fromisoformat(text)
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def within(text, start, end):
    return (not start or moment(start) <= moment(text)) and (not end or moment(text) < moment(end))


class Mock:
    def __init__(self):
        self.requests = []
        self.refusals = []
        """The status and headers of the next answers."""
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                url = urlsplit(self.path)
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
                query = parse_qs(url.query)
                mock.requests.append((time.monotonic(), url.path, query, body))
                status, headers, reply = 401, {}, {"message": "Invalid credentials"}
                if mock.refusals:
                    status, headers = mock.refusals.pop(0)
                elif mock.admits(self.headers):
                    status, reply = 200, mock.answer(self.command, url.path, query, body)
                data = json.dumps(reply).encode()
                self.send_response(status)
                for name, value in {"Content-Type": "application/json", **headers}.items():
                    self.send_header(name, value)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = do_PATCH = answer

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Langfuse(Mock):
    GROUPS = {  # noqa: RUF012
        "core": "id traceId startTime endTime projectId parentObservationId type",
        "basic": "name level statusMessage version environment sessionId isRootObservation",
        "time": "createdAt updatedAt",
        "io": "input output",
        "metadata": "metadata",
        "model": "model modelParameters",
        "usage": "usageDetails costDetails totalCost",
        "trace_context": "tags release traceName",
    }

    def __init__(self):
        super().__init__()
        self.observations, self.scores, self.written = [], [], {}

    def admits(self, headers):
        return headers.get("Authorization") == "Basic cGs6c2s="  # pk:sk

    def score(self, name, value, subject, comment=None):
        stamp = datetime.now(UTC).isoformat()
        kind = {bool: "BOOLEAN", str: "CATEGORICAL"}.get(type(value), "NUMERIC")
        self.scores.append(
            {"id": f"s{len(self.scores)}", "projectId": "p1", "name": name, "value": value, "dataType": kind}
            | {"source": "API", "environment": "default", "comment": comment, "subject": subject}
            | dict.fromkeys(["timestamp", "createdAt", "updatedAt"], stamp)
        )

    def answer(self, method, path, query, body):
        query = {name: values[0] for name, values in query.items()}
        if path == "/api/public/projects":
            owner = {"id": "o1", "name": "inn"}
            return {"data": [{"id": "p1", "name": "desk", "organization": owner, "metadata": {}}]}
        if method == "POST":
            for score in body:
                self.written[score["id"]] = score
                self.score(score["name"], score["value"], {"kind": "trace", "id": score["traceId"]})
            return {"message": "Accepted"}
        return self._scores(query) if path == "/api/public/v3/scores" else self._observations(query)

    def _observations(self, query):
        assert int(query.get("limit", 50)) <= 1000
        names = {
            name
            for group in ["core", *query.get("fields", "basic").split(",")]
            for name in self.GROUPS[group].split()
        }
        expanded = query.get("expandMetadata", "").split(",")
        found = []
        for one in self.observations:
            wanted = all(
                one[rule["column"]] in rule["value"] for rule in json.loads(query.get("filter", "[]"))
            )
            wanted &= query.get("sessionId") in (None, one["sessionId"])
            if wanted and within(one["startTime"], query.get("fromStartTime"), query.get("toStartTime")):
                metadata = {
                    key: text if key in expanded else text[:200] for key, text in one["metadata"].items()
                }
                found.append(
                    {key: value for key, value in (one | {"metadata": metadata}).items() if key in names}
                )
        return self._page(found, query)

    def _scores(self, query):
        assert int(query.get("limit", 50)) <= 100
        assert not ("traceId" in query and "sessionId" in query)
        groups = query.get("fields", "").split(",")
        hidden = [
            key for group, key in (("details", "comment"), ("subject", "subject")) if group not in groups
        ]
        found = []
        for score in self.scores:
            subject = score["subject"]
            named = {"traceId": subject.get("traceId"), f"{subject['kind']}Id": subject["id"]}
            wanted = all(
                named.get(key) in query[key].split(",") for key in ("traceId", "sessionId") if key in query
            )
            if wanted and within(score["timestamp"], query.get("fromTimestamp"), query.get("toTimestamp")):
                found.append({key: value for key, value in score.items() if key not in hidden})
        return self._page(found, query)

    def _page(self, found, query):
        """The first page is empty, as the API says that any may be."""
        if "cursor" not in query:
            return {"data": [], "meta": {"limit": PAGE} | ({"cursor": "0"} if found else {})}
        end = int(query["cursor"]) + PAGE
        more = {"cursor": str(end)} if end < len(found) else {}
        return {"data": found[end - PAGE : end], "meta": {"limit": PAGE} | more}


class LangSmith(Mock):
    PROJECT = "00000000-0000-4000-8000-000000000001"

    def __init__(self):
        super().__init__()
        self.runs, self.feedback, self.examples = [], [], {}

    def admits(self, headers):
        return headers.get("x-api-key") == "key"

    def score(self, run, key, **fields):
        self.feedback.append(
            {
                "id": f"00000000-0000-4000-9000-{len(self.feedback):012x}",
                "key": key,
                "session_id": self.PROJECT,
            }
            | {"run_id": run["id"], "trace_id": run["trace_id"]}
            | dict.fromkeys(["created_at", "modified_at"], datetime.now(UTC).isoformat())
            | fields
        )

    def answer(self, method, path, query, body):
        if path == "/info":
            return {"version": "0.18.0"}
        if path == "/sessions":
            project = {
                "id": self.PROJECT,
                "name": "desk",
                "tenant_id": self.PROJECT,
                "reference_dataset_id": None,
            }
            return [project] if query.get("name", ["desk"]) == ["desk"] else []
        if path.startswith("/examples/"):
            name = path.split("/")[-1]
            return {"id": name, "dataset_id": self.PROJECT, "inputs": {}, "outputs": self.examples[name]}
        if path == "/api/v2/runs/query":
            return self._runs(body)
        if method == "POST":
            self.feedback.append(body | {"trace_id": body["run_id"]})
            return body
        if method == "PATCH":
            next(one for one in self.feedback if path.endswith(one["id"])).update(body)
            return {}
        return self._feedback(query)

    def _runs(self, asked):
        assert asked["project_ids"] == [self.PROJECT]
        now = datetime.now(UTC)
        start = asked.get("min_start_time", (now - timedelta(days=1)).isoformat())
        end = asked.get("max_start_time", now.isoformat())
        assert moment(end) - moment(start) <= timedelta(days=401)
        wanted = json.loads(asked["filter"].removeprefix("in(trace_id,")[:-1]) if "filter" in asked else None
        names = [name.lower() for name in asked.get("selects", ["ID"])]
        found = [
            {name: run[name] for name in names if name in run}
            for run in self.runs
            if within(run["start_time"], start, end) and (wanted is None or run["trace_id"] in wanted)
        ]
        stop = int(asked.get("cursor", 0)) + PAGE
        return {"items": found[stop - PAGE : stop], "next_cursor": str(stop) if stop < len(found) else None}

    def _feedback(self, query):
        start, end = (query.get(f"{side}_created_at", [None])[0] for side in ("min", "max"))
        found = [
            one
            for one in self.feedback
            if one["run_id"] in query.get("run", [one["run_id"]]) and within(one["created_at"], start, end)
        ]
        return found[int(query["offset"][0]) :][: int(query["limit"][0])]


class Phoenix(Mock):
    """Only its list of projects."""

    def admits(self, headers):
        return True

    def answer(self, method, path, query, body):
        return {"data": [{"id": "p1", "name": "desk"}], "next_cursor": None}


class MlflowClient:
    """Stands in for the client, for what its real server cannot be made to hold."""

    def __init__(self, broken, whole, age):
        self._broken, self._started = broken, round((datetime.now(UTC) - age).timestamp() * 1000)
        self._assessments = {broken: [], whole: []}

    def review(self, trace_id, name, value):
        self._assessments[trace_id].append({"assessment_name": name, "feedback": {"value": value}})

    def get_experiment_by_name(self, name):
        return SimpleNamespace(experiment_id="1", name=name)

    def search_traces(self, filter_string, **options):
        start, end = map(int, re.findall(r"\d+", filter_string))
        names = self._assessments if start <= self._started < end else []
        return type("Page", (list,), {"token": None})(
            SimpleNamespace(info=self._info(name)) for name in names
        )

    def get_trace(self, trace_id, display):
        from mlflow.exceptions import BAD_REQUEST, MlflowException

        if trace_id == self._broken:
            raise MlflowException("It is missing span data.", error_code=BAD_REQUEST)
        attributes = {
            "mlflow.spanType": "CHAT_MODEL",
            "mlflow.spanInputs": {"messages": [{"role": "user", "content": "Hello."}]},
            "mlflow.spanOutputs": {"choices": [{"message": {"role": "assistant", "content": "Hi."}}]},
        }
        span = {"trace_id": "ab" * 16, "span_id": "cd" * 8, "name": "chat"}
        span["attributes"] = {name: json.dumps(value) for name, value in attributes.items()}
        record = {"info": self._info(trace_id).to_dict(), "data": {"spans": [span]}}
        return SimpleNamespace(to_dict=lambda: record)

    def _info(self, trace_id):
        fields = {"trace_id": trace_id, "state": "OK", "assessments": [*self._assessments[trace_id]]}
        return SimpleNamespace(trace_id=trace_id, request_time=self._started, to_dict=fields.copy)
