"""A real agent, traced into a real Phoenix and a real MLflow.

FAILGRAPH_TEST_PHOENIX and FAILGRAPH_TEST_MLFLOW name the `phoenix` and `mlflow` programs of an environment
that has the servers, or the URL of one that is running. Otherwise they are looked for on the PATH.
Each server has one test, so that it starts once however the tests are shared out.
"""

import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import nullcontext, suppress
from pathlib import Path

import httpx2
import pytest

from tests.servers import eventually, mlflow_server, phoenix_server
from tests.traces.reading import outline

FIRST_CHAT = [
    *("user: Cancel B0", "assistant: cancel(B0)", "cancel! Error: no such booking"),
    *("assistant: It is cancelled.", "user: Are you sure?", "assistant: It is cancelled."),
]


def server(name, start, folder):
    setting = f"FAILGRAPH_TEST_{name.upper()}"
    named = os.environ.get(setting, "")
    if named.startswith("http://"):
        return nullcontext(named)
    program = shutil.which(named or name)
    # The light MLflow client brings a program of the same name, which cannot serve.
    if not program or (name == "mlflow" and not Path(program).with_name("alembic").exists()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"set {setting} to the server's program")
    return start(Path(program).resolve(), folder)


@pytest.fixture
def phoenix(tmp_path):
    with server("phoenix", phoenix_server, tmp_path) as url:
        yield url


@pytest.fixture
def mlflow(tmp_path):
    with server("mlflow", mlflow_server, tmp_path) as url:
        yield url


def trace_agent(platform, url, chats):
    project = f"desk-{uuid.uuid4().hex[:8]}"
    command = [sys.executable, Path(__file__).with_name("agent.py"), platform, url, project, str(chats)]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return project, json.loads(printed.splitlines()[-1])


def runs_of(service):
    return {run.id: (run.outcome, run.step_count) for run in service.runs.list(limit=1000).runs}


def pull_twice(service, platform, chats, **options):
    """The first chat has been scored as failed, the second as passed, and the third not yet."""
    first = service.platforms.pull(platform, **options)
    stored = runs_of(service)

    assert (first.errors, first.traces, len(stored)) == ([], len(chats) + 1, len(chats))
    failed, passed, unscored = (service.runs.get(chat[-1]) for chat in chats[:3])
    assert [run.outcome for run in (failed, passed, unscored)] == ["failure", "success", "unknown"]
    assert (outline(failed), failed.agent, failed.release) == (FIRST_CHAT, options["project"], "2.10")
    assert "It was never cancelled." in failed.evidence
    assert [(use.name, use.decides) for use in first.scores] == [("solved", True), ("tone", False)]

    assert service.platforms.pull(platform, **options).traces == 0
    again = service.platforms.pull(platform, since=first.since, **options)
    assert ({run.status for run in again.runs}, runs_of(service)) == ({"unchanged"}, stored)
    return failed


def test_phoenix(phoenix, local):
    from phoenix.client import Client

    client = Client(base_url=phoenix)
    project, chats = trace_agent("phoenix", phoenix, 21)  # more spans than the client lists unless told to

    def roots():
        time.sleep(0.5)
        with suppress(Exception):  # the project is made when its first span is stored
            found = client.spans.get_spans(project_identifier=project, parent_id="null", limit=1000)
            return len(found) == 22 and {span["context"]["trace_id"]: span for span in found}

    root = eventually(roots)[chats[1][0]]
    solved = {"annotation_name": "solved", "sync": True}
    why = "It was never cancelled."
    client.sessions.add_session_annotation(session_id=f"{project}-0", score=0.2, explanation=why, **solved)
    client.spans.add_span_annotation(span_id=root["context"]["span_id"], score=0.9, **solved)
    client.traces.add_trace_annotation(trace_id=chats[1][0], annotation_name="tone", label="warm", sync=True)
    options = {"url": phoenix, "project": project, "score": "solved", "threshold": 0.5, "write_back": True}

    failed = pull_twice(local, "phoenix", chats, **options)

    written = httpx2.get(
        f"{phoenix}/v1/projects/{project}/trace_annotations", params={"trace_ids": chats[0]}, trust_env=False
    )
    assert [one["result"]["label"] for one in written.json()["data"]] == [failed.diagnosis.pattern_title]

    client.traces.add_trace_annotation(trace_id=chats[2][0], score=0.1, **solved)
    late = {
        "name": "notify",
        "span_kind": "TOOL",
        "status_code": "OK",
        "parent_id": root["context"]["span_id"],
    }
    late |= {"context": root["context"] | {"span_id": uuid.uuid4().hex[:16]}}
    late |= {
        "start_time": root["end_time"],
        "end_time": root["end_time"],
        "attributes": {"output.value": "sent"},
    }
    client.spans.log_spans(project_identifier=project, spans=[late])
    eventually(lambda: client.spans.get_spans(project_identifier=project, name="notify"))

    assert local.platforms.pull("phoenix", **options).traces == 2
    assert local.runs.get(chats[2][0]).outcome == "failure"
    assert outline(local.runs.get(chats[1][0]))[-1] == "notify: sent"


def test_mlflow(mlflow, remote, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow)
    import mlflow as client

    project, chats = trace_agent("mlflow", mlflow, 3)
    client.log_feedback(trace_id=chats[0][0], name="solved", value="no", rationale="It was never cancelled.")
    client.log_expectation(trace_id=chats[0][0], name="expected_response", value="There is no such booking.")
    judged = client.log_feedback(trace_id=chats[1][0], name="solved", value=True)
    client.log_feedback(trace_id=chats[1][0], name="tone", value=4)
    options = {"project": project, "score": "solved", "write_back": True, "link": "http://127.0.0.1:8000"}

    failed = pull_twice(remote, "mlflow", chats, **options)

    assert failed.expected.answer == "There is no such booking."
    written = client.get_trace(chats[0][0]).info.tags["failgraph.diagnosis"]
    assert written.endswith(f"http://127.0.0.1:8000/runs/{failed.id}")

    client.override_feedback(trace_id=chats[1][0], assessment_id=judged.assessment_id, value=False)
    [overridden] = remote.platforms.pull("mlflow", **options).runs
    assert (overridden.external_id, overridden.outcome) == (chats[1][0], "failure")
