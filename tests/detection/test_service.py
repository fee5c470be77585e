"""Scores, labels and their effects, through the service."""

import pytest

from failgraph import Client, Failgraph
from failgraph.graph_schema import Conflict, InvalidInput, NotFound
from failgraph.service.detect import learning
from failgraph.storage import open_store
from failgraph.storage.models import DetectorNode, DetectorState, HeldFeedback, RunFeatures, Tally
from tests.detection.bookings import booking, bookings
from tests.made_up import lines, passed
from tests.servers import eventually
from tests.stored import all_nodes, all_text, assert_whole


def live(number, **facts):
    return passed(number, outcome="unknown", **facts)


def chance(service, run):
    return service.triage(run).results[0].failure_probability


def test_earlier_runs_are_found_once_labels_teach_it_and_an_outcome_overrules(graph, store_location):
    (early,) = graph.ingest(booking(900, fails=True, labelled=False)).runs
    assert (early.diagnosis, early.detection.basis) == (None, "signals")

    graph.ingest(bookings(range(45)))
    found = graph.runs.get("r900")
    assert found.inferred_failure and found.outcome == "unknown" and found.diagnosis
    assert (found.detection.basis, found.detection.reasons[0].step) == ("learned", 5)
    (again,) = graph.ingest(booking(900, fails=True, labelled=False)).runs
    assert (again.status, again.diagnosis.id, again.detection) == (
        "unchanged",
        found.diagnosis.id,
        found.detection,
    )
    assert graph.detectors.get("hotel").failed == 15, "its own guess is no label"

    cleared = graph.feedback.send(run="r900", outcome="up").run
    assert (cleared.outcome, cleared.inferred_failure, cleared.diagnosis) == ("success", False, None)
    (tally,) = all_nodes(store_location)[Tally]
    assert (tally.passed, tally.failed, tally.inferred) == (31, 15, 0)
    assert_whole(store_location)

    graph.agents.delete("hotel")
    assert not any(all_nodes(store_location)[kind] for kind in (RunFeatures, DetectorState, DetectorNode))


def test_triage_answers_from_the_stored_detector_and_every_process_agrees(embedded, tmp_path, monkeypatch):
    embedded.ingest(bookings(range(40)))
    embedded.ingest(booking(40, fails=True))
    asked = booking(900, fails=True, labelled=False)

    with monkeypatch.context() as patch, Failgraph(tmp_path / "store") as other:
        patch.delattr(learning, "train")
        assert embedded.triage(asked).results[0].detection.labels == 40
        assert chance(other, asked) == chance(embedded, asked) > 0.7


def test_a_hint_makes_a_run_suspected_and_a_habit_is_listed_once(http):
    def thinking(number, reply="Yes."):
        said = [
            {"role": "user", "content": "Open?"},
            {"role": "assistant", "content": f"<think>Hm.</think>\n{reply}"},
        ]
        return {"id": f"r{number}", "agent": "desk", "messages": said}

    def suspected():
        return http.get("/api/v1/suspected?agent=desk").json()

    runs = [*map(thinking, range(24)), thinking(24, "Let me look that up.")]
    stored = http.post("/api/v1/runs", content=lines(runs)).json()["runs"]
    assert not any(run["inferred_failure"] or run["diagnosis"] for run in stored)
    (found,) = suspected()["runs"]
    assert (found["run"]["external_id"], [hint["check"] for hint in found["hints"]]) == (
        "r24",
        ["announced_actions_follow"],
    )
    page = http.get("/suspected?agent=desk").text
    assert "Announces an action" in page and "25 of 25 runs" in page

    http.post("/api/v1/runs", content=lines([run | {"outcome": "success"} for run in runs]))
    assert suspected()["runs"] == []
    assert [(habit["check"], habit["runs"]) for habit in suspected()["habits"]] == [
        ("reasoning_stays_private", 25)
    ]


def test_a_process_leaves_no_label_for_the_next_to_learn(tmp_path):
    with Failgraph(tmp_path) as service:
        service.ingest(bookings(range(20)))
        service.ingest(booking(20, fails=True))

    (state,) = all_nodes(tmp_path)[DetectorState]
    assert (state.labels, state.new_labels, state.rescored) == (21, 0, True)


def test_outcomes_from_before_there_were_detectors_are_learned(embedded, tmp_path):
    embedded.ingest(bookings(range(40)))
    store = open_store(str(tmp_path / "store"))
    with store.write() as tx:
        for kind in (RunFeatures, DetectorState, DetectorNode):
            tx.delete(kind, [node.id for node in tx.find(kind)])
    store.close()

    embedded.ingest(booking(40, fails=False))
    assert chance(embedded, booking(900, fails=True, labelled=False)) > 0.7


def test_a_server_trains_on_runs_that_nobody_waited_for(http, monkeypatch):
    monkeypatch.setattr(learning, "MOST_LABELS_IN_REQUEST", 0)
    runs = [booking(900, fails=True, labelled=False), *bookings(range(45))]
    http.post("/api/v1/runs?wait=false", content=lines(runs))

    assert eventually(lambda: http.get("/api/v1/runs/r900").json()["diagnosis"])
    with Client(str(http.base_url)) as client:
        report = client.detectors.get("hotel")
        assert client.feedback.send_file(b"run,score\nr900,0\n").receipts[0].run.outcome == "failure"
    assert report.quality.recall > 0.8 and any("prepaid" in feature.text for feature in report.features)
    assert http.post("/api/v1/feedback", json={"trace": "ab" * 16, "score": 1}).status_code == 202
    assert http.post("/api/v1/feedback", json={"run": "r1"}).status_code in (400, 422)


@pytest.mark.parametrize("named", [{"run": "r1"}, {"session": "chat 7"}])
def test_feedback_waits_for_its_run(graph, store_location, named):
    receipt = graph.feedback.send(**named, score=0.2, comment="Wrong stay. Write to ada@example.com.")
    assert (receipt.status, receipt.run) == ("waiting", None)

    other, run = graph.ingest([live(2), live(1, session="chat 7")]).runs
    assert (run.outcome, run.outcome_source, other.outcome) == ("failure", "feedback", "unknown")
    assert run.diagnosis and not all_nodes(store_location)[HeldFeedback]
    assert "Wrong stay." in all_text(store_location) and "ada@example.com" not in all_text(store_location)
    assert graph.ingest(live(1, session="chat 7")).runs[0].status == "unchanged"


def test_feedback_is_for_its_own_team(embedded, tmp_path):
    (run,) = embedded.ingest(live(1)).runs
    with Failgraph(tmp_path / "store", team="other") as other:
        assert [other.feedback.send(run=name, outcome="down").status for name in (run.id, "r2")] == [
            "waiting"
        ] * 2

    assert embedded.runs.get(run.id).outcome == embedded.ingest(live(2)).runs[0].outcome == "unknown"


def test_who_overrules_whom(embedded):
    embedded.ingest([live(1, evidence="Checked."), passed(2)])
    send = embedded.feedback.send

    assert send(run="r1", outcome="down", comment="Too slow.").run.outcome == "failure"
    assert send(run="r1", outcome=True).run.outcome == "success"
    assert embedded.ingest(live(1, evidence="Checked.")).runs[0].status == "unchanged"
    kept = send(run="r2", outcome="down")
    assert (kept.status, kept.run.outcome) == ("overruled", "success")

    assert embedded.reviews.overrule("r2", "failure").diagnosis
    assert send(run="r2", outcome="up").status == "overruled"
    assert embedded.ingest(passed(2)).runs[0].outcome == "failure"
    restored = embedded.reviews.undo()
    assert (restored.outcome, restored.outcome_source, restored.diagnosis) == ("success", "sent", None)


def test_an_id_that_several_runs_share_needs_its_release(embedded):
    embedded.ingest([live(1), live(1, release="2.0")])

    with pytest.raises(Conflict, match="several runs"):
        embedded.feedback.send(run="r1", outcome="down")
    assert embedded.feedback.send(run="r1", release="2.0", outcome="down").run.release == "2.0"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"outcome": "up"}, "one of run, trace, session and task"),
        ({"run": "r1", "session": "s", "outcome": "up"}, "one of run, trace, session and task"),
        ({"run": "r1"}, "an outcome, a score or a comment"),
        ({"run": "r1", "score": 4}, "pass_score"),
        ({"run": "r1", "score": float("nan")}, "finite"),
        ({"run": "r1", "outcome": "meh"}, "no outcome"),
    ],
)
def test_unclear_feedback_is_refused(embedded, fields, message):
    with pytest.raises(InvalidInput, match=message):
        embedded.feedback.send(**fields)


@pytest.mark.parametrize(
    "text",
    [
        "run,outcome\nr1,failure\nr2,success\n",
        '\ufeffOutcomes of May\r\n\r\nRun ID;Score;Comment\r\nr1;0,25;"No; wrong"\r\n;;\r\n r2 ;0,9;\r\n',
        "id\tPassed\nr1\tFALSE\nr2\tTRUE",
        '{"id": "r1", "score": 0}\n\n{"id": 7, "trace_id": "r2", "outcome": "up"}\n',
    ],
)
def test_outcome_files(embedded, text):
    embedded.ingest([live(1), live(2)])
    joined = embedded.feedback.send_file(text.encode())

    assert [receipt.run.outcome for receipt in joined.receipts] == [
        "failure",
        "success",
    ] and not joined.errors


def test_bad_rows_are_named_and_stop_nothing(embedded):
    embedded.ingest(live(1))
    joined = embedded.feedback.send_file(
        b"run,outcome\nr9,maybe\n1.2E+11,pass\nr8,fail,x\nr1,fail\nr7,pass\n"
    )

    assert [error.place for error in joined.errors] == [f"input line {line}" for line in (2, 3, 4)]
    assert [receipt.status for receipt in joined.receipts] == ["joined", "waiting"]


def test_a_file_of_stars_needs_its_scale(embedded):
    embedded.ingest([live(1), live(2)])
    stars = b"run,rating\nr1,1\nr2,5\n"

    with pytest.raises(InvalidInput, match="pass_score"):
        embedded.feedback.send_file(stars)
    joined = embedded.feedback.send_file(stars, pass_score=4)
    assert [receipt.run.outcome for receipt in joined.receipts] == ["failure", "success"]


def test_review(graph, store_location):
    graph.ingest([*bookings(range(9), labelled=False), live(50, release="2.0", environment="staging")])
    assert {item.picked for item in graph.reviews.queue("hotel").items} == {"random"}  # for want of a rate
    assert [item.run.release for item in graph.reviews.queue("hotel", environment="staging").items] == ["2.0"]
    graph.ingest(bookings(range(100, 115)))
    items = graph.reviews.queue("hotel", release="1.0", limit=6).items
    assert [item.picked for item in items] == ["uncertain", "random", "uncertain"] * 2
    assert len({item.run.id for item in items}) == 6
    assert {(item.run.outcome, item.run.release) for item in items} == {("unknown", "1.0")}

    answers = [
        graph.reviews.answer(item.run.id, answer, picked=item.picked)
        for item, answer in zip(items, ("fail", "pass", "skip"), strict=False)
    ]
    assert [(run.outcome, run.outcome_source) for run in answers[:2]] == [
        ("failure", "review"),
        ("success", "sample"),
    ]
    assert len(graph.reviews.queue("hotel", limit=20).items) == 7

    assert [graph.reviews.undo().id for _ in answers] == [run.id for run in reversed(answers)]
    assert len(graph.reviews.queue("hotel", limit=20, random=True).items) == 10
    assert graph.runs.get(answers[0].id).diagnosis is None
    assert_whole(store_location)
    with pytest.raises(NotFound):
        graph.reviews.undo()


def test_a_queue_taken_one_run_at_a_time_draws_at_random_too_and_keeps_its_history(embedded):
    embedded.ingest([*bookings(range(15)), *bookings(range(15, 27), labelled=False)])
    items = []
    for turn in range(6):
        items += embedded.reviews.queue("hotel", limit=1).items
        embedded.reviews.answer(items[-1].run.id, ("pass", "fail")[turn % 2], picked=items[-1].picked)

    queue = embedded.reviews.queue("hotel")
    assert [item.picked for item in items] == ["uncertain", "random", "uncertain"] * 2
    assert [(one.run.id, one.probability_before) for one in reversed(queue.latest_answers)] == [
        (item.run.id, item.run.failure_probability) for item in items
    ]
    assert (queue.answered, [point.labels for point in queue.curve]) == (6, [15, 20])
