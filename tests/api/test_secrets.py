import json
import sqlite3

from sqlalchemy.engine.default import DefaultDialect

from tests.made_up import guessed
from tests.made_up_spans import TRACE_ID, chat_span, export, root_span
from tests.servers import ServerProcess, eventually
from tests.stored import all_text

SECRETS = [
    "sk-" + "Zx81Qw7Lm2" * 4,
    "ada.stone@example.com",
    "4111 1111 1111 1111",
    "tr0ub4dor&3",
    "GUEST-0042",
]
PLANTED = "key {} mail {} card {} password: {} guest {}".format(*SECRETS)


def test_no_planted_secret_reaches_the_store_the_logs_a_prompt_or_a_reply(llm, store_location):
    run = guessed(1, prompt=f"You manage bookings for a hotel. {PLANTED}")
    run["tools"] = [{"name": "cancel_booking", "description": PLANTED}]
    run["messages"][2]["tool_calls"][0]["function"]["arguments"] = json.dumps({"note": PLANTED})
    for message in run["messages"][1:]:
        message["content"] = f"{message.get('content', '')} {PLANTED}"
    labelled = run | {"id": "r2", "diagnosis": {"root_cause": PLANTED}}

    with ServerProcess(store_location, redact_patterns=r"GUEST-\d+") as server:
        http = server.http
        replies = [http.post("/api/v1/runs?wait=true", json=one) for one in (run, labelled)]
        pattern = f"/api/v1/patterns/{replies[0].json()['runs'][0]['diagnosis']['pattern_id']}"
        replies += [
            *(http.post(f"/api/v1/{route}", json=run) for route in ("triage", "diagnose", "audit")),
            http.post("/api/v1/triage", json={"text": PLANTED}),
            http.post("/api/v1/risk", json={"agent": "hotel", "system_prompt": PLANTED}),
            http.post(f"{pattern}/fixes", json={"agent": "hotel", "release": "2", "description": PLANTED}),
            http.patch(pattern, json={"title": PLANTED}),
            http.put("/api/v1/runs/r1/diagnosis", json={"root_cause": PLANTED}),
            http.post("/v1/traces", json=export(root_span(), chat_span(1, PLANTED))),
        ]
        assert [reply.status_code for reply in replies] == [200] * len(replies)
        replies.append(http.post("/api/v1/runs", content=f'{{"messages": "{PLANTED}"'))
        eventually(lambda: http.get(f"/api/v1/runs/{TRACE_ID}").is_success)
        places = {
            "store": all_text(store_location),
            "logs": server.log,
            "prompts": "".join(request.prompt for request in llm.requests),
            "replies": "".join(reply.text for reply in replies),
        }

    assert all("[EMAIL:" in places[place] for place in ("store", "prompts"))
    assert [(place, secret) for place, text in places.items() for secret in SECRETS if secret in text] == []


def test_a_store_error_names_its_path_in_the_log_and_not_to_the_client(http, tmp_path, monkeypatch, caplog):
    def damaged(*arguments):
        error = sqlite3.DatabaseError()
        error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
        raise error

    monkeypatch.setattr(DefaultDialect, "do_execute", damaged)
    replies = [http.get("/api/v1/runs"), http.get("/"), http.post("/v1/traces", json={})]

    assert [(reply.status_code, "damaged" in reply.text) for reply in replies] == [(503, True)] * 3
    assert not any(str(tmp_path) in reply.text for reply in replies)
    assert str(tmp_path) in caplog.text
