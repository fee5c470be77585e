import json
import re
import socket

import pytest

from failgraph import Failgraph
from failgraph.storage.models import RunProfile, TeamNode
from tests.made_up import guessed, passed, timed_out
from tests.servers import ServerProcess, serving
from tests.stored import all_nodes, all_text
from tests.web.browsing import submit, token

QUESTIONS = {f"/api/v1/{name}" for name in ("triage", "diagnose", "audit", "risk", "guard", "ask")}
OTLP = {"/v1/traces": {"resourceSpans": []}, "/v1/logs": {"resourceLogs": []}}


def bearer(key):
    return {"Authorization": f"Bearer {key.key}"}


def every_request(http, key, ids):
    """A well-formed request for each operation of the OpenAPI document, aimed at `ids`."""
    values = ids | {"into": ids["other_pattern"], "title": "Taken", "name": "Taken", "description": "Taken"}
    values |= {"outcome": "failure", "root_cause": "Taken", "enabled": False, "older_than_days": 0}
    values |= {"require": "true", "question": "It cancelled", "matches": True}
    values["found"] = {"agent": ids["agent"], "verdict": "no_edit", "summary": "Taken"}
    values |= {"releases": [ids["release"]], "run_ids": [ids["run_id"]], "root_cause_ids": [ids["cause"]]}
    document = http.get("/openapi.json", headers=bearer(key)).json()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            asked = [p["name"] for p in operation.get("parameters", []) if p["in"] == "query"]
            query = {name: ids[name] for name in asked if name in ids}
            schema = (
                operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema")
            )
            if schema and "$ref" in schema:
                fields = document["components"]["schemas"][schema["$ref"].split("/")[-1]]["properties"]
                body = {name: values[name] for name in fields if name in values}
            else:
                body = schema and OTLP.get(path, guessed(2))
            yield path, {"method": method.upper(), "url": path.format(**ids), "params": query, "json": body}


@pytest.fixture
def ids(store_location):
    with Failgraph(store_location, team="north") as north:
        private = {"prompt": "The northern secret prompt."}
        _, guess, timeout = north.ingest([passed(1, **private), guessed(2, **private), timed_out(3)]).runs
        found = guess.diagnosis
        fix = north.fixes.record(
            found.pattern_id, agent="hotel", release="1.0", description="A northern fix."
        )
        rule = north.rules.add(
            agent="hotel", description="A northern rule.", require="true", pattern_id=found.pattern_id
        )
        monitor = north.monitors.create("hotel", "Northern", when="steps > 1")
        north.datasets.add("northern", agent="hotel")
    return {
        "monitor": monitor.id,
        "question_id": monitor.question_id,
        "name": "northern",
        "proposal_id": "proposal_0123456789abcdef",
        "agent": "hotel",
        "release": "1.0",
        "base": "1.0",
        "rule_id": rule.id,
        "run_id": guess.id,
        "pattern_id": found.pattern_id,
        "other_pattern": timeout.diagnosis.pattern_id,
        "cause": found.root_cause_id,
        "constraint_id": found.constraint_ids[0],
        "config": guess.config_id,
        "fix_id": fix.id,
        "code": "2a",
    }


def owned_by(location, team):
    """Without the runs' profiles, a cache that any question fills."""
    nodes = {kind: rows for kind, rows in all_nodes(location).items() if kind is not RunProfile}
    owned = (node for kind in nodes if issubclass(kind, TeamNode) for node in nodes[kind])
    return [node.model_dump() for node in owned if node.team == team]


def test_no_route_reads_or_changes_another_teams_data(graph, store_location, ids):
    south = graph.keys.create(team="south")
    before = owned_by(store_location, "north")
    private = re.compile("|".join(["northern", *(ids[name] for name in ids if ids[name].count("_") == 1)]))

    with serving(store_location) as http:
        # Twice: while the other team has nothing, and once it has an agent of the same name.
        requests = list(every_request(http, south, ids))
        for path, request in [*reversed(requests), *requests]:
            reply = http.request(**request, headers=bearer(south))
            assert reply.status_code == 404 if "{" in path else reply.status_code in (200, 404, 409, 422), (
                path
            )
            assert not (reply.is_success and private.search(reply.text)), path

    assert owned_by(store_location, "north") == before


def test_every_route_but_health_needs_a_key_and_a_read_key_changes_nothing(graph, store_location, ids):
    reader = graph.keys.create(team="north", access="read")
    before = owned_by(store_location, "north")

    with serving(store_location) as http:
        unlisted = [(path, {"method": "GET", "url": path}) for path in ("/metrics", "/openapi.json")]
        for path, request in [*every_request(http, reader, ids), *unlisted]:
            for headers in ({}, {"Authorization": "Bearer wrong"}):
                assert http.request(**request, headers=headers).status_code == (
                    200 if path == "/healthz" else 401
                )
            allowed = request["method"] == "GET" or path in QUESTIONS
            assert http.request(**request, headers=bearer(reader)).status_code == (200 if allowed else 403), (
                path
            )

    assert owned_by(store_location, "north") == before


def test_a_key_is_stored_hashed_and_revoking_the_last_one_keeps_the_server_shut(graph, store_location):
    with serving(store_location) as http:
        assert http.get("/api/v1/stats").status_code == 200
        key = graph.keys.create()
        assert http.get("/api/v1/stats", headers=bearer(key)).status_code == 200

        graph.keys.revoke(key.id)

        assert {http.get("/api/v1/stats", headers=headers).status_code for headers in ({}, bearer(key))} == {
            401
        }
    assert key.key not in all_text(store_location)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "evil.example"}, 403),
        ({"Host": "127.0.0.1.evil.example"}, 403),
        ({"Host": "localhost:9", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"X-Forwarded-For": "203.0.113.7"}, 403),
        ({"Forwarded": "for=203.0.113.7"}, 403),
        ({"X-Real-IP": "203.0.113.7"}, 403),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "[::1]:9"}, 200),
    ],
)
def test_without_keys_only_this_machines_own_pages_get_in(tmp_path, headers, status):
    with serving(tmp_path) as http:
        assert http.post("/api/v1/runs", json=passed(1), headers=headers).status_code == status


def test_without_keys_a_proxy_that_adds_no_header_is_refused(tmp_path):
    with serving(tmp_path) as http, socket.create_connection(("127.0.0.1", http.base_url.port)) as proxy:
        proxy.sendall(b"GET /api/v1/runs HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        assert proxy.makefile("rb").readline().split()[1] == b"403"


def test_a_form_does_not_act_on_the_team_that_signs_in_next(embedded, tmp_path):
    north, south = (embedded.keys.create(team=team).key for team in ("north", "south"))
    with serving(tmp_path / "store") as http:
        submit(http, "/sign-in", key=north)
        opened = {"token": token(http), "text": "an error"}
        assert http.post("/triage", data=opened).status_code == 200
        submit(http, "/sign-out")
        submit(http, "/sign-in", key=south)

        assert http.post("/triage", data=opened).status_code == 403


def test_the_bootstrap_key_becomes_the_first_key_and_logs_are_json(tmp_path):
    key = "a-long-enough-first-key"
    with ServerProcess(tmp_path, bootstrap_key=key) as server:
        assert server.http.get("/api/v1/stats").status_code == 401
        assert server.http.get("/api/v1/stats", headers={"X-API-Key": key}).status_code == 200
        server.process.terminate()
        assert server.process.wait(60) == 0
        entries = [json.loads(line) for line in server.log.splitlines()]

    assert [entry["status"] for entry in entries if entry["message"] == "request"] == [401, 200]
