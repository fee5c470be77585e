"""The real Langfuse and LangSmith clients, against mocks."""

import json
import sys
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from failgraph import InvalidInput, NotFound, Unauthorized, Unavailable
from failgraph.cli import main
from tests.pull import mocks

CALL = {"id": "c1", "type": "function", "function": {"name": "cancel", "arguments": '{"booking": "B7"}'}}
CHAT = [
    {"role": "user", "content": "Cancel B7."},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Error: no such booking"},
    {"role": "assistant", "content": "Your booking is cancelled."},
    {"role": "user", "content": "Thanks."},
    {"role": "assistant", "content": "Goodbye."},
]
ROLES = ["user", "assistant", "tool", "assistant"]


def times(age, number):
    start = datetime.now(UTC) - age + timedelta(seconds=2 * number)
    return start.isoformat(), (start + timedelta(seconds=1)).isoformat()


def observations(trace_id, age=timedelta(hours=2), session=None, replies=(1, 3)):
    """The root, and a generation for each of those messages."""

    def observation(number, kind, **fields):
        start, end = times(age, number)
        return {
            "id": f"{trace_id}-{number}",
            "traceId": trace_id,
            "projectId": "p1",
            "type": kind,
            "parentObservationId": f"{trace_id}-0" if number else None,
            "startTime": start,
            "endTime": end,
            "updatedAt": end,
            "sessionId": session,
            "traceName": "desk",
            "release": "2.10",
            "environment": "production",
            "tags": ["beta", "region:eu"],
            "metadata": {},
        } | fields

    generations = (
        observation(
            number,
            "GENERATION",
            model="small",
            input=json.dumps(CHAT[:number]),
            output=json.dumps(CHAT[number]),
            usageDetails={"input": 10, "input_cached_tokens": 5, "output": 2, "total": 17},
            totalCost=0.25,
        )
        for number in replies
    )
    return [observation(0, "SPAN", name="request"), *generations]


def runs(age, thread=None, **root_fields):
    trace_id = str(uuid.uuid4())

    def run(number, **fields):
        start, end = times(age, number)
        own = {"id": str(uuid.uuid4()), "parent_run_ids": [trace_id], "is_root": False} if number else {}
        base = {"id": trace_id, "trace_id": trace_id, "is_root": True, "start_time": start, "end_time": end}
        return base | {"thread_id": thread, "metadata": {"revision_id": "2.10"}} | own | fields

    calls = (
        run(number, run_type="LLM", inputs={"messages": CHAT[:number]}, outputs={"message": CHAT[number]})
        for number in (1, 3)
    )
    return [run(0, run_type="CHAIN", name="graph", tags=["beta"], total_cost=0.5, **root_fields), *calls]


@pytest.fixture
def langfuse(monkeypatch):
    with closing(mocks.Langfuse()) as mock:
        for name, value in {"BASE_URL": mock.url, "PUBLIC_KEY": "pk", "SECRET_KEY": "sk"}.items():
            monkeypatch.setenv(f"LANGFUSE_{name}", value)
        yield mock


@pytest.fixture
def langsmith(monkeypatch):
    with closing(mocks.LangSmith()) as mock:
        for name, value in {"ENDPOINT": mock.url, "API_KEY": "key", "PROJECT": "desk"}.items():
            monkeypatch.setenv(f"LANGSMITH_{name}", value)
        yield mock


def trace(name):
    return {"kind": "trace", "id": name}


def outcomes(result):
    return {run.external_id: (run.status, run.outcome) for run in result.runs}


def pulls_whole_runs_then_only_what_changed(service, langfuse):
    langfuse.observations += observations("old", timedelta(days=20), session="s1")
    langfuse.observations += observations("turn 2", timedelta(days=19), session="s1", replies=[5])
    *early, late = observations("new")
    langfuse.observations += early
    langfuse.score("quality", 4, trace("new"))
    langfuse.score("tone", "curt", {"kind": "observation", "id": "new-1", "traceId": "new"}, "Too short.")
    options = {"score": "quality", "threshold": 3}

    first = service.platforms.pull("langfuse", **options)

    assert outcomes(first) == {"old": ("created", "unknown"), "new": ("created", "success")}
    assert [(use.name, use.count, use.decides) for use in first.scores] == [
        ("quality", 1, True),
        ("tone", 1, False),
    ]
    chat = service.runs.get("turn 2")
    assert (chat.agent, chat.release, chat.session, chat.environment) == ("desk", "2.10", "s1", "production")
    assert [step.role for step in chat.steps] == [*ROLES, "user", "assistant"]
    assert chat.tags == {"beta": "true", "region": "eu"}
    assert service.platforms.pull("langfuse", **options).traces == 0

    langfuse.observations.append(late)
    langfuse.score("quality", 1, {"kind": "session", "id": "s1"}, "Nothing was cancelled.")
    second = service.platforms.pull("langfuse", **options)

    assert outcomes(second) == {"old": ("updated", "failure"), "new": ("updated", "success")}
    assert [step.role for step in service.runs.get("new").steps] == ROLES
    assert service.runs.get("old").diagnosis

    langfuse.scores[0]["value"] = 2
    assert outcomes(service.platforms.pull("langfuse", **options)) == {"new": ("updated", "failure")}
    assert service.runs.list().total == 2


def test_langfuse_is_pulled_into_a_store(graph, langfuse):
    pulls_whole_runs_then_only_what_changed(graph, langfuse)


def test_langfuse_is_pulled_through_a_server(remote, langfuse):
    pulls_whole_runs_then_only_what_changed(remote, langfuse)


@pytest.mark.parametrize("where", ["local", "remote"])
def test_a_later_pull_keeps_outcomes_releases_and_deletions(request, langfuse, where):
    service = request.getfixturevalue(where)
    for name in ("kept", "deleted"):
        langfuse.observations += observations(name)
        langfuse.score("quality", 1, trace(name))
    service.platforms.pull("langfuse", score="quality", threshold=3, agent="inn", release="1")
    service.runs.delete("deleted")

    assert service.platforms.pull("langfuse").traces == 0

    langfuse.observations += observations("new")
    for name in ("kept", "deleted", "new"):
        langfuse.score("quality", 2, trace(name), "Worse.")
    service.platforms.pull("langfuse", release="2")

    stored = {(run.external_id, run.agent, run.release, run.outcome) for run in service.runs.list().runs}
    assert stored == {("kept", "inn", "1", "failure"), ("new", "inn", "2", "failure")}


def test_langsmith_is_asked_for_many_traces_at_once(local, langsmith):
    langsmith.runs += [run for _ in range(8) for run in runs(timedelta(hours=1))]

    assert len(local.platforms.pull("langsmith").runs) == 8
    queries = [body for _, path, _, body in langsmith.requests if path.endswith("/runs/query")]
    assert sum("INPUTS" in query["selects"] and "cursor" not in query for query in queries) == 1


def test_phoenix_is_asked_again_after_a_passing_error(local):
    with closing(mocks.Phoenix()) as phoenix:
        phoenix.refusals = [(503, {"Retry-After": "0"}), (429, {"Retry-After": "0"})]
        with pytest.raises(NotFound, match="no project named 'lobby'; it has desk"):
            local.platforms.pull("phoenix", url=phoenix.url, project="lobby")

        phoenix.refusals = [(503, {"Retry-After": "0"})] * 5
        with pytest.raises(Unavailable, match="it answered 503"):
            local.platforms.pull("phoenix", url=phoenix.url, project="desk")


def test_mlflow_gives_a_late_review_though_one_trace_has_no_spans(local, monkeypatch):
    client = mocks.MlflowClient(broken="tr-1", whole="tr-2", age=timedelta(days=2))
    monkeypatch.setattr("failgraph.traces.platforms.mlflow.MlflowClient", lambda url: client)

    first = local.platforms.pull("mlflow", url="http://127.0.0.1:9")
    client.review("tr-2", "correct", False)
    second = local.platforms.pull("mlflow", url="http://127.0.0.1:9")

    assert [error.place for error in first.errors] == ["trace tr-1"]
    assert (second.errors, [run.outcome for run in [*first.runs, *second.runs]]) == (
        [],
        ["unknown", "failure"],
    )


def test_a_trace_that_is_still_going_waits_for_its_root(local, langfuse):
    root, *children = observations("t1", timedelta(minutes=1))
    langfuse.observations += children
    waiting = local.platforms.pull("langfuse")

    langfuse.observations.append(root)

    assert (waiting.unfinished, waiting.runs) == (1, [])
    assert outcomes(local.platforms.pull("langfuse", late=timedelta(0))) == {"t1": ("created", "unknown")}


def test_messages_in_long_metadata_are_not_cut_short(local, langfuse):
    root, call = observations("t1", replies=[1])
    question = "Please cancel my stay. " * 20
    prompt = json.dumps([{"role": "user", "content": question}])
    langfuse.observations += [
        root,
        call | {"input": None, "metadata": {"attributes.gen_ai.input.messages": prompt}},
    ]

    local.platforms.pull("langfuse")

    assert local.runs.get("t1").steps[0].content == question


def test_a_rate_limit_is_waited_out_and_a_failed_pull_loses_nothing(local, langfuse):
    langfuse.observations += observations("t1")
    langfuse.refusals = [(400, {})]
    with pytest.raises(Unavailable, match="cannot read from langfuse: it answered 400"):
        local.platforms.pull("langfuse")
    langfuse.requests.clear()
    langfuse.refusals = [(429, {"Retry-After": "2"})]

    assert len(local.platforms.pull("langfuse").runs) == 1
    assert langfuse.requests[1][0] - langfuse.requests[0][0] >= 2


def test_a_diagnosis_is_written_back_once_and_never_read_as_a_score(local, langfuse):
    langfuse.observations += [*observations("bad"), *observations("good")]
    langfuse.score("success", False, trace("bad"))
    langfuse.score("success", True, trace("good"))
    options = {"write_back": True, "link": "http://127.0.0.1:8000/"}

    assert local.platforms.pull("langfuse", **options).written_back == 1
    assert local.platforms.pull("langfuse", **options).traces == 0
    [written], run = langfuse.written.values(), local.runs.get("bad")
    assert (written["traceId"], written["value"]) == ("bad", run.diagnosis.pattern_title)
    assert written["comment"].endswith(f"\nhttp://127.0.0.1:8000/runs/{run.id}")


def test_langsmith_is_read_further_back_than_its_default_day(local, langsmith):
    example = str(uuid.uuid4())
    langsmith.examples[example] = {"answer": "There is no such booking."}
    old, new = runs(timedelta(days=9), reference_example_id=example), runs(timedelta(hours=1), thread="t")
    langsmith.runs += [*old, *new]
    langsmith.score(new[2], "correctness", score=1)

    first = local.platforms.pull("langsmith", write_back=True)

    assert outcomes(first) == {old[0]["id"]: ("created", "unknown"), new[0]["id"]: ("created", "success")}
    run = local.runs.get(old[0]["id"])
    assert (run.agent, run.release, run.task) == ("desk", "2.10", example)
    assert [step.role for step in run.steps] == ROLES
    assert local.runs.get(new[0]["id"]).session == "t"

    langsmith.score(old[0], "correctness", score=0, comment="It was never cancelled.")
    second = local.platforms.pull("langsmith", write_back=True)

    assert outcomes(second) == {old[0]["id"]: ("updated", "failure")}
    [written] = [one for one in langsmith.feedback if one["key"] == "failgraph"]
    assert (written["run_id"], written["value"]) == (old[0]["id"], second.runs[0].diagnosis.pattern_title)
    assert local.platforms.pull("langsmith", write_back=True).traces == 0


def test_mistakes_in_the_setup_are_named(local, langfuse, langsmith, monkeypatch):
    with pytest.raises(NotFound, match="langsmith"):
        local.platforms.pull("langsmith", project="lobby")
    with pytest.raises(NotFound, match="belong to the project 'desk'"):
        local.platforms.pull("langfuse", project="lobby")
    with pytest.raises(InvalidInput, match="name the score"):
        local.platforms.pull("langfuse", threshold=3)
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "wrong")
    with pytest.raises(Unauthorized, match="LANGFUSE_SECRET_KEY"):
        local.platforms.pull("langfuse")
    monkeypatch.delitem(sys.modules, "failgraph.traces.platforms.langfuse")
    monkeypatch.setitem(sys.modules, "langfuse.api", None)
    with pytest.raises(InvalidInput, match=r"pip install --upgrade 'failgraph\[langfuse\]'"):
        local.platforms.pull("langfuse")


def test_following_reports_unused_scores_and_outlives_an_outage(langfuse, tmp_path, monkeypatch, capsys):
    langfuse.observations += observations("t1")
    langfuse.score("stars", 2, trace("t1"))
    between_pulls = iter(
        [
            lambda: langfuse.refusals.append((400, {})),
            lambda: langfuse.observations.extend(observations("t2", timedelta(minutes=1))),
            lambda: sys.exit(130),
        ]
    )
    monkeypatch.setattr("failgraph.cli.pull.sleep", lambda seconds: next(between_pulls)())
    monkeypatch.setenv("FAILGRAPH_STORE", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["failgraph", "pull", "langfuse", "--follow"])

    with pytest.raises(SystemExit):
        main()

    out, err = capsys.readouterr()
    assert out.count("1 run: 1 new") == 2
    assert "stars 1 unused 2" in " ".join(out.split())
    assert "Choose one with --score" in out
    assert "trying again" in err
