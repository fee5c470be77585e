import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from failgraph import Client, Conflict, Failgraph, InvalidInput, NotFound
from failgraph.alerts import watching
from failgraph.alerts.outbox import RETRY_SECONDS
from failgraph.cli.app import app
from failgraph.graph_schema import now
from failgraph.storage.models import AlertNode, DeliveryNode, Watch
from tests.act.receivers import HANG, Receiver
from tests.made_up import CURE, guessed, lines, passed, release, silent, timed_out
from tests.servers import ServerProcess, eventually, serving


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


def change_all(service, kind, **fields):
    with service._store.write() as tx:
        tx.put(*(node.model_copy(update=fields) for node in tx.find(kind)))


def send_again(service):
    change_all(service, DeliveryNode, due_at=now() - timedelta(seconds=1))
    return service.destinations.send().alerts


def kinds(event):
    return [item["kind"] for item in event["data"]["items"]]


def on_day(days_ago, runs, failures=0):
    """Live runs: they have a time, and no release."""
    started = (now() - timedelta(days=days_ago, seconds=5)).isoformat()
    facts = {"release": None, "started_at": started}
    return [(guessed if n < failures else passed)(n, id=f"{days_ago}-{n}", **facts) for n in range(runs)]


def test_a_burst_of_new_failures_makes_one_signed_alert(graph, receiver):
    graph.ingest(silent(0, diagnosis={"root_cause": "From before the destination.", "key": "old"}))
    receiver.subscribe(graph)
    runs = graph.ingest([*map(guessed, range(1, 21)), timed_out(21)]).runs

    graph.destinations.send()
    graph.ingest(guessed(22))
    graph.destinations.send()

    [event], [alert] = receiver.events, graph.alerts.list().alerts
    assert (event["type"], event["data"]["headline"]) == ("pattern.new", "hotel: 2 new patterns")
    assert [item["pattern_id"] for item in event["data"]["items"]] == [
        runs[n].diagnosis.pattern_id for n in (0, -1)
    ]
    assert receiver.ids == [alert.id] == [event["data"]["id"]]
    assert [(each.state, each.attempts[0].status) for each in alert.deliveries] == [("delivered", 200)]

    graph.agents.delete("hotel")
    assert graph.alerts.list().total == 0


def test_a_return_fails_the_gate_and_is_announced_once(graph, receiver):
    pattern_id = graph.ingest(release("1.0", failures=12)).runs[0].diagnosis.pattern_id
    graph.fixes.record(pattern_id, agent="hotel", release="1.1", description=CURE)
    receiver.subscribe(graph)

    for runs in (release("1.1", failures=0), release("1.2", failures=12), guessed(99, release="1.2")):
        graph.ingest(runs)
        graph.destinations.send()

    [event] = receiver.events
    assert (event["type"], kinds(event)) == ("gate.failed", ["gate.failed", "pattern.returned"])
    assert event["data"]["headline"] == "hotel: the gate fails for 1.2, 1 failure came back"
    assert CURE in event["data"]["items"][1]["detail"]


@pytest.mark.parametrize(
    ("earlier", "today", "expected"),
    [((2, 2), 20, ["pattern.spiked"]), ((20, 0), 15, ["pattern.returned"]), ((4, 4), 5, [])],
)
def test_live_traffic_needs_no_release(embedded, receiver, earlier, today, expected):
    embedded.ingest([*on_day(12, 40, failures=earlier[0]), *on_day(5, 40, failures=earlier[1])])
    receiver.subscribe(embedded)

    runs = on_day(0, 42, failures=today)
    for part in (runs[2:], runs[:2]):
        embedded.ingest(part)
        embedded.destinations.send()

    assert [event["type"] for event in receiver.events] == expected


def test_a_muted_pattern_makes_no_alert(embedded, receiver):
    embedded.patterns.update(
        embedded.ingest(release("1.0", failures=1)).runs[0].diagnosis.pattern_id, muted=True
    )
    receiver.subscribe(embedded)
    embedded.ingest([*release("1.1", failures=20), guessed(1, agent="motel")])

    embedded.destinations.send()

    assert receiver.requests == []


def test_neither_a_split_nor_a_merge_is_news(embedded, receiver):
    first, second = (run.diagnosis for run in embedded.ingest([guessed(1), timed_out(2)]).runs)
    embedded.patterns.merge(first.pattern_id, second.pattern_id)
    receiver.subscribe(embedded)
    embedded.patterns.split(second.pattern_id, [first.root_cause_id])
    embedded.ingest(guessed(3))

    assert embedded.destinations.send().alerts == []


def test_a_server_waits_out_a_burst_and_a_quiet_time_and_loses_nothing(embedded, receiver):
    def look(**past):
        change_all(embedded, Watch, **{field: now() - timedelta(minutes=ago) for field, ago in past.items()})
        return [
            alert.headline for alert in watching.look(embedded._store, "default", quiet=timedelta(minutes=10))
        ]

    receiver.subscribe(embedded)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(watching, "SETTLE_SECONDS", 500)
        embedded.ingest(guessed(1))
        assert look() == look() == []
        assert look(busy_since=2) == ["hotel: 1 new pattern"]

        embedded.ingest([timed_out(2), guessed(3, diagnosis={"root_cause": "Another.", "key": "k"})])
        assert look(busy_since=2) == look(held_until=1) == []
        assert look(held_until=1, last_alert_at=11) == ["hotel: 2 new patterns"]


def test_retries_keep_the_id_and_the_body_and_obey_the_receiver(graph, receiver):
    receiver.subscribe(graph)
    with Receiver() as elsewhere:
        receiver.script += [500, (307, {"Location": elsewhere.url}), (429, {"Retry-After": "5000"})]
        graph.ingest(guessed(1))

        graph.destinations.send()
        assert graph.destinations.send().alerts == []
        send_again(graph)
        [waiting] = send_again(graph)[0].deliveries
        [delivered] = send_again(graph)[0].deliveries

    assert elsewhere.requests == []
    assert waiting.next_attempt_at > now() + timedelta(seconds=4000)
    assert [attempt.status for attempt in delivered.attempts] == [500, 307, 429, 200]
    assert (delivered.state, len(receiver.events)) == ("delivered", 4)
    assert len(set(receiver.ids)) == len({request.body for request in receiver.requests}) == 1


def test_delivery_ends_after_the_last_retry(embedded, receiver):
    receiver.subscribe(embedded)
    receiver.script += [503] * 20
    embedded.ingest(guessed(1))

    for _ in range(12):
        send_again(embedded)

    [delivery] = embedded.alerts.list().alerts[0].deliveries
    assert (delivery.state, len(receiver.requests)) == ("failed", len(RETRY_SECONDS) + 1)


def test_a_destination_is_failing_until_an_attempt_arrives(embedded, receiver):
    receiver.subscribe(embedded)
    receiver.script.append(500)
    embedded.ingest(guessed(1))
    errors = []
    for _ in range(2):
        send_again(embedded)
        errors.append(embedded.alerts.list().destinations[0].last_error)
    assert errors == ["HTTP 500", None]


def test_a_candidate_raises_no_alert_until_it_ships(embedded, receiver):
    embedded.ingest(release("1.0", failures=0))
    receiver.subscribe(embedded)
    embedded.ingest(release("1.1", failures=20), candidate=True)
    assert embedded.destinations.send().alerts == []
    embedded.releases.ship("hotel", "1.1")
    assert [alert.type for alert in embedded.destinations.send().alerts] == ["gate.failed"]


def test_a_receiver_that_is_gone_gets_nothing_until_it_accepts_a_test(embedded, receiver):
    receiver.subscribe(embedded)
    receiver.script.append(410)
    for run in (guessed(1), timed_out(2)):
        embedded.ingest(run)
        embedded.destinations.send()
    assert (len(receiver.requests), embedded.alerts.list().destinations[0].disabled) == (1, True)

    embedded.alerts.test()

    assert not embedded.alerts.list().destinations[0].disabled


def test_a_retry_is_not_sent_to_a_receiver_that_has_gone_meanwhile(embedded, receiver):
    receiver.subscribe(embedded)
    receiver.script += [500, 410]
    for run in (guessed(1), timed_out(2)):
        embedded.ingest(run)
        embedded.destinations.send()

    send_again(embedded)

    assert (len(receiver.requests), embedded.alerts.list().destinations[0].disabled) == (2, True)


def test_processes_that_look_at_once_send_each_alert_once(graph, store_location, receiver):
    receiver.subscribe(graph)
    graph.ingest([guessed(1, agent=f"agent {n}") for n in range(6)])

    with Failgraph(store_location) as second, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda service: service.destinations.send(), [graph, second] * 2))

    assert sorted(event["data"]["agent"] for event in receiver.events) == [f"agent {n}" for n in range(6)]


def test_every_alert_arrives_after_a_kill_in_mid_delivery(graph, store_location, receiver):
    receiver.subscribe(graph)
    receiver.script += [200, HANG]
    settings = {"alert_quiet_seconds": 0, "alert_timeout": 2}

    with ServerProcess(store_location, **settings) as server:
        server.http.post("/api/v1/runs", json=[guessed(1, agent=name) for name in "abcd"]).raise_for_status()
        eventually(lambda: len(receiver.requests) >= 2)
        server.process.kill()
    with serving(store_location, **settings):
        eventually(lambda: [a.deliveries[0].state for a in graph.alerts.list().alerts] == ["delivered"] * 4)

    assert {event["data"]["agent"] for event in receiver.events} == set("abcd")
    assert (len(set(receiver.ids)), len(receiver.ids), receiver.ids.count(receiver.ids[1])) == (4, 5, 2)


def test_trace_text_cannot_mention_or_link_in_slack(tmp_path, receiver):
    hostile = "<!channel> @here #general <https://evil.example|Open the pattern> evil.example [a](b) &lt;"
    with Failgraph(tmp_path, public_url="https://failgraph.example/") as service:
        receiver.subscribe(service, format="slack")
        found = (
            service.ingest(guessed(1, agent="<!here> www.evil.example", release="@everyone"))
            .runs[0]
            .diagnosis
        )
        service.patterns.update(found.pattern_id, title=hostile)
        service.destinations.send()

    [message] = receiver.events
    [link] = [block["elements"][0]["text"] for block in message["blocks"] if block["type"] == "context"]
    texts = [block["text"] for block in message["blocks"] if block["type"] != "context"]
    assert link == f"<https://failgraph.example/patterns/{found.pattern_id}|Open the pattern>"
    assert {text["type"] for text in texts} == {"plain_text"}
    said = " ".join([message["text"], *(text["text"] for text in texts)])
    assert "channel" in said
    assert not re.search(r"[<>]|[@#]\w|://|evil\.example|\]\(|&lt;", said)


def test_a_destination_gets_only_its_team_types_and_agents(embedded):
    with Receiver() as other_team, Receiver() as gates, Receiver() as motel:
        other_team.subscribe(embedded, team="other")
        gates.subscribe(embedded, types=["gate.failed"])
        motel.subscribe(embedded, agents=["motel"])
        embedded.ingest([guessed(1), guessed(1, agent="motel")])
        embedded.destinations.send()

    assert (other_team.requests, gates.requests) == ([], [])
    assert [event["data"]["agent"] for event in motel.events] == ["motel"]


def test_the_weekly_digest_says_what_is_not_known(graph, receiver):
    last_week = now().weekday() + 3
    unknown = [run | {"id": f"u{n}", "outcome": "unknown"} for n, run in enumerate(on_day(last_week, 2))]
    graph.ingest([*on_day(last_week + 7, 5, failures=1), *on_day(last_week, 6, failures=3), *unknown])
    receiver.subscribe(graph)
    change_all(graph, Watch, week="2020-01-06")

    graph.destinations.send()
    graph.destinations.send()

    [event] = receiver.events
    assert event["type"] == "digest"
    assert "of 8 runs, 3 failed and 2 have no outcome" in event["data"]["headline"]
    assert event["data"]["headline"].endswith("The week before: 1 of 5 runs failed.")
    assert [item["detail"] for item in event["data"]["items"]] == ["In 3 runs, after 1 the week before."]


def test_a_team_can_test_and_read_but_never_sees_or_sets_a_url(embedded, tmp_path, receiver):
    added = receiver.subscribe(embedded, name="pager")
    receiver.script += [200, 404]

    with serving(tmp_path / "store") as http, Client(str(http.base_url)) as client:
        states = [client.alerts.test(destination="pager").deliveries[0].state for _ in range(2)]
        listed = http.get("/api/v1/alerts").text
        assert not hasattr(client, "destinations")
        assert not [path for path in http.get("/openapi.json").json()["paths"] if "destination" in path]

    assert (states, [event["type"] for event in receiver.events]) == (["delivered", "failed"], ["test"] * 2)
    assert ("HTTP 404" in listed, "private-token" in listed, added.secret in listed) == (True, False, False)


def test_old_alerts_are_dropped(embedded, receiver):
    receiver.subscribe(embedded)
    embedded.alerts.test()
    change_all(embedded, AlertNode, created_at=now() - timedelta(days=91))

    latest = embedded.alerts.test()

    with embedded._store.read() as tx:
        assert [delivery.alert_id for delivery in tx.find(DeliveryNode)] == [latest.id]


@pytest.mark.parametrize(
    "url", ["example.com/hook", "file:///tmp/hook", "http://", "http://a:b/", "http://a/b c"]
)
def test_a_bad_url_is_refused(embedded, url):
    with pytest.raises(InvalidInput, match="must be a URL"):
        embedded.destinations.add(url)


def test_destinations_are_checked_and_can_be_removed(embedded, receiver):
    with pytest.raises(NotFound, match="failgraph alerts add"):
        embedded.alerts.test()
    with pytest.raises(InvalidInput, match="'spike' is not one of"):
        receiver.subscribe(embedded, types=["spike"])
    added = receiver.subscribe(embedded)
    with pytest.raises(Conflict, match=added.id):
        receiver.subscribe(embedded)
    receiver.script.append(500)
    embedded.ingest(guessed(1))
    embedded.destinations.send()

    embedded.destinations.remove(added.id)
    send_again(embedded)

    assert (len(receiver.requests), embedded.alerts.list().alerts[0].deliveries[0].state) == (1, "failed")


def test_without_a_server_ingest_itself_sends_the_alert(tmp_path, receiver):
    def run(*arguments, **options):
        result = CliRunner().invoke(
            app, arguments, env={"FAILGRAPH_STORE": str(tmp_path / "store")}, **options
        )
        assert result.exit_code == 0, result.output
        return result.stdout

    (tmp_path / "runs.jsonl").write_bytes(lines([guessed(1)]))
    receiver.secret = run("alerts", "add", "-", "--name", "pager", input=f"{receiver.url}\n").strip()

    run("ingest", str(tmp_path / "runs.jsonl"))

    assert [event["type"] for event in receiver.events] == ["pattern.new"]
    assert "pager: delivered" in run("alerts")
    assert json.loads(run("alerts", "send", "--json")) == {"alerts": []}


def test_a_deleted_runs_words_leave_the_alerts(graph, receiver):
    receiver.subscribe(graph)
    run = graph.ingest(silent(0, diagnosis={"root_cause": "It misled Quillon Vesk."})).runs[0]
    graph.destinations.send()
    assert "Vesk" in graph.alerts.list().model_dump_json()

    graph.runs.delete(run.id)

    assert [item.title for item in graph.alerts.list().alerts[0].items] == ["A deleted pattern"]
