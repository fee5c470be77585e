import gzip
import inspect
import json
from xml.etree import ElementTree

import pytest

from failgraph import Client, Failgraph, NotFound, Unavailable
from tests.made_up import CURE, PROMPT, guessed, lines, passed, release, timed_out
from tests.servers import serving


def test_a_failure_is_found_fixed_flagged_and_caught_again(store_location):
    with serving(store_location) as http:
        first = http.post("/api/v1/runs", content=lines(release("1.9", failures=9))).json()["runs"][0]
        pattern_id = first["diagnosis"]["pattern_id"]
        fix = {"agent": "hotel", "release": "1.10", "description": CURE}
        assert http.post(f"/api/v1/patterns/{pattern_id}/fixes", json=fix).json()["state"] == "waiting"
        http.post("/api/v1/runs", content=lines(release("1.10", failures=0, prompt=f"{PROMPT}\n{CURE}")))

        [result] = http.post("/api/v1/triage", json=guessed(99)).json()["results"]
        assert (result["known"], result["matches"][0]["fixes"][0]["state"]) == (True, "held")
        risk = http.post("/api/v1/risk", json={"agent": "hotel", "system_prompt": PROMPT}).json()["risks"][0]
        assert (risk["pattern_id"], bool(risk["undone_fix"])) == (pattern_id, True)

        http.post("/api/v1/runs", content=lines(release("1.11", failures=8)))
        query = {"agent": "hotel", "release": "1.11"}
        gate = http.get("/api/v1/regressions", params=query).json()
        assert (gate["verdict"], gate["findings"][0]["kind"]) == ("fail", "regressed")
        junit = http.get("/api/v1/regressions", params=query | {"output": "junit"})
        assert ElementTree.fromstring(junit.content).find(".//failure").get("type") == "regressed"


def test_the_query_overrides_the_file_and_gzip_is_read(http):
    query = {"agent": "desk", "release": "1.10", "outcome": "Failure"}
    body = gzip.compress(lines([passed(1)]))

    [run] = http.post(
        "/api/v1/runs", params=query, content=body, headers={"Content-Encoding": "gzip"}
    ).json()["runs"]

    assert (run["agent"], run["release"], run["outcome"]) == ("desk", "1.10", "failure")
    steps = http.get(f"/api/v1/runs/{run['id']}").json()["steps"]
    assert (steps[2]["tool_calls"][0]["name"], steps[3]["role"]) == ("find_booking", "tool")


def test_good_lines_are_stored_and_bad_ones_reported(http):
    reply = http.post("/api/v1/runs", content=lines([passed(1)]) + b'{"messages": [\n' + lines([passed(2)]))

    assert (reply.status_code, len(reply.json()["runs"])) == (200, 2)
    assert "line 2" in reply.json()["errors"][0]["place"]


@pytest.mark.parametrize("route", ["runs", "triage", "diagnose", "audit"])
@pytest.mark.parametrize(
    "body", [b"", b"not json", b'{"messages": []}', b"[]", json.dumps(passed(1)).encode()[:-9]]
)
def test_a_body_with_no_usable_run_gets_a_cause_and_a_place(http, route, body):
    reply = http.post(f"/api/v1/{route}", content=body)

    assert reply.status_code == 422
    assert reply.json()["detail"].startswith("request")


def test_a_conflict_alone_is_409(http):
    http.post("/api/v1/runs", json=guessed(1))

    assert http.post("/api/v1/runs", json=timed_out(1)).status_code == 409


def test_a_misspelt_field_is_named(http):
    reply = http.post("/api/v1/risk", json={"agent": "hotel", "prompt": "Be brief."})

    assert (reply.status_code, "prompt" in reply.json()["detail"]) == (422, True)


@pytest.mark.parametrize(
    ("method", "address", "named"),
    [
        ("GET", "runs?relase=1.0", "relase"),
        ("GET", "runs?release=1.0&release=1.1", "release"),
        ("POST", "runs?agnt=hotel", "agnt"),
        ("POST", "triage?partal=true", "partal"),
    ],
)
def test_a_misspelt_or_repeated_parameter_is_named(http, method, address, named):
    reply = http.request(method, f"/api/v1/{address}", json=guessed(1))

    assert (reply.status_code, named in reply.json()["detail"]) == (422, True)
    assert http.get("/api/v1/stats").json()["runs"] == 0


def test_text_is_triaged(http):
    _, timeout = http.post("/api/v1/runs", json=[guessed(1), timed_out(2)]).json()["runs"]

    [result] = http.post(
        "/api/v1/triage", json={"text": "Error: the request timed out after 45 seconds"}
    ).json()["results"]

    assert result["matches"][0]["pattern_id"] == timeout["diagnosis"]["pattern_id"]


def test_pages_cover_every_run_once(http):
    http.post("/api/v1/runs", content=lines(map(passed, range(7))))

    pages = [http.get("/api/v1/runs", params={"limit": 3, "offset": offset}).json() for offset in (0, 3, 6)]

    assert [run["external_id"] for page in pages for run in page["runs"]] == [
        f"r{n}" for n in range(6, -1, -1)
    ]
    assert {page["total"] for page in pages} == {7}


def test_metrics_count_by_route_and_name_nothing(http):
    run_id = http.post("/api/v1/runs", json=guessed(1)).json()["runs"][0]["id"]
    http.get(f"/api/v1/runs/{run_id}")

    metrics = http.get("/metrics").text

    assert 'failgraph_runs_total{status="created"} 1.0' in metrics
    assert 'route="/api/v1/runs/{run_id}",status="200"} 1.0' in metrics
    assert "hotel" not in metrics


def methods(service):
    parts = {"": service} | {
        name: getattr(service, name) for name in ("runs", "patterns", "fixes", "releases", "agents")
    }
    return {
        (part, name): inspect.signature(method)
        for part, owner in parts.items()
        for name, method in inspect.getmembers(owner, inspect.ismethod)
        if not name.startswith("_")
    }


def test_the_client_has_the_local_services_methods(embedded):
    with Client("http://127.0.0.1:1") as client:
        assert methods(client) == methods(embedded)


def test_a_callers_id_may_hold_slashes(http):
    with Client(str(http.base_url)) as client:
        client.ingest(guessed(1, id="org/repo#1", outcome="unknown"))
        client.runs.set_outcome("org/repo#1", "failure")
        assert client.runs.get("org/repo#1").outcome == "failure"
        assert client.runs.log("org/repo#1").violations
        assert client.runs.correct("org/repo#1", step=2).diagnosis.step == 2
        assert client.runs.delete("org/repo#1").runs == 1


def test_the_client_answers_as_the_local_service_does(http, tmp_path):
    with Client(str(http.base_url)) as client, Failgraph(tmp_path / "store") as local:
        twins = [guessed(1, id=None)] * 205
        result = client.ingest([lines([*twins, timed_out(2), passed(3)]) + b"broken\n", timed_out(3)])
        assert [error.reason for error in result.errors] == ["invalid", "conflict"]
        assert len({run.id for run in result.runs}) == 207
        guess, timeout = (run.diagnosis for run in result.runs[204:206])

        client.patterns.merge(timeout.pattern_id, guess.pattern_id)
        client.patterns.split(guess.pattern_id, [timeout.root_cause_id])
        assert client.patterns.update(guess.pattern_id, muted=True).muted
        fix = client.fixes.record(guess.pattern_id, agent="hotel", release="b", description="Done.")
        assert client.releases.set_order("hotel", ["b", "1.0"]).releases[0].name == "b"
        assert client.runs.correct("r2", step=2).diagnosis.source == "person"
        client.agents.switch_constraint("hotel", guess.constraint_ids[0], enabled=False)
        for ask in (
            lambda service: service.runs.list(agent="hotel", limit=3),
            lambda service: service.runs.get("r2"),
            lambda service: service.runs.log("r2"),
            lambda service: service.patterns.list(search="booking"),
            lambda service: service.patterns.get(guess.pattern_id),
            lambda service: service.patterns.cases(guess.pattern_id, failed=2),
            lambda service: service.patterns.taxonomy(),
            lambda service: service.fixes.list(),
            lambda service: service.releases.regressions("hotel", "1.0"),
            lambda service: service.releases.trends("hotel"),
            lambda service: service.releases.risk("hotel", model="large", tools=["list_rooms"]),
            lambda service: service.agents.list(),
            lambda service: service.agents.config("hotel"),
            lambda service: service.agents.constraints("hotel"),
            lambda service: service.triage(guessed(9), partial=True),
            lambda service: service.triage_text("not found"),
            lambda service: service.diagnose(guessed(9)),
            lambda service: service.audit(guessed(9)),
            lambda service: service.stats(),
        ):
            assert ask(client).model_dump() == ask(local).model_dump()
        assert client.fixes.delete(fix.id).fixes == []
        assert client.runs.set_outcome("r3", "success").run.outcome == "success"
        assert client.runs.rediagnose(["r2"]).runs == client.runs.delete("r2").runs == 1
        assert client.runs.prune(older_than_days=1).runs == 0
        assert client.agents.delete("hotel").runs == 206
        with pytest.raises(NotFound, match="no run has the id"):
            client.runs.get("r2")


def test_a_stopped_server_is_one_clear_error(tmp_path):
    with serving(tmp_path) as http:
        url = str(http.base_url)

    with Client(url) as client, pytest.raises(Unavailable, match="cannot reach the server"):
        client.stats()
