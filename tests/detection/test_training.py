"""The detector on its own, with no store."""

import json
import subprocess
import sys
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from failgraph.analysis import analyse
from failgraph.checks import check_run
from failgraph.detection import (
    Detector,
    Extraction,
    Observed,
    Sample,
    drift_warnings,
    explain,
    most_instructive,
    train,
)
from failgraph.detection.calibration import threshold_for
from failgraph.graph_schema import Knowledge
from failgraph.graph_schema.detection import DetectorModel
from failgraph.traces import read_runs
from tests.detection.bookings import booking, bookings
from tests.made_up import passed, silent, timed_out


def reading(native):
    (run,) = read_runs(json.dumps(native).encode(), "run")
    analysis = analyse(run)
    return Extraction(analysis, check_run(analysis, Knowledge()))


def samples(runs):
    return [Sample(run["id"], reading(run).observed, run["outcome"], task=run.get("task")) for run in runs]


def trained(runs):
    return Detector(train(samples(runs), 0.05))


@pytest.fixture(scope="module")
def learned():
    return trained(bookings(range(60)))


def test_labels_reveal_a_failure_that_no_signal_shows(learned):
    bad, good = (reading(booking(100, fails=fails)) for fails in (True, False))

    assert not Detector().score(bad.observed).failed
    assert learned.model.basis == "learned"
    assert learned.score(bad.observed).failed and not learned.score(good.observed).failed
    assert learned.score(bad.observed).probability > 0.8 > 0.2 > learned.score(good.observed).probability
    reason = explain(learned, bad).reasons[0]
    assert reason.step == 5 and reason.weight > 0


def test_nothing_is_concluded_from_what_a_trace_lost(learned):
    run = reading(booking(100, fails=True, incomplete=True))

    assert not learned.score(Observed.of(run.observed.packed())).failed
    assert explain(learned, run).basis == "signals"


def test_features_leave_out_what_a_live_run_lacks():
    known = {"task": "t1", "evidence": "The test failed.", "expected": {"answer": "No."}}
    evaluated, live = booking(1, fails=True, **known), booking(1, fails=True, labelled=False)

    assert reading(evaluated).observed.packed() == reading(live).observed.packed()


def test_a_stored_model_scores_stored_features_alike_without_scikit_learn(learned, tmp_path):
    run = reading(booking(100, fails=True)).observed
    restored = Detector(DetectorModel.model_validate_json(learned.model.model_dump_json()))
    assert restored.score(Observed.of(run.packed())) == learned.score(run)

    script = """import sys
from failgraph.detection import Detector, Observed
from failgraph.graph_schema.detection import DetectorModel, Features
model, run = sys.stdin.read().splitlines()
Detector(DetectorModel.model_validate_json(model)).score(Observed.of(Features.model_validate_json(run)))
assert not {"sklearn", "scipy"} & sys.modules.keys()"""
    given = f"{learned.model.model_dump_json()}\n{run.packed().model_dump_json()}"
    subprocess.run([sys.executable, "-c", script], input=given, text=True, check=True)


def test_the_same_runs_give_the_same_model(learned):
    assert train(samples(bookings(range(60)))[::-1], 0.05) == learned.model


def test_knowing_which_tasks_are_hard_does_not_pass_for_skill():
    """Each task always ends one way, and nothing else tells. Folds that split tasks would be perfect."""
    runs = [
        booking(task, fails=False, id=f"{task}-{trial}", task=f"t{task}", outcome=outcome)
        for task in range(40)
        for outcome in [Random(f"luck {task}").choice(["success", "failure"])]
        for trial in range(3)
    ]
    detector = trained(runs)

    assert detector.model.threshold is None
    assert detector.model.quality.auroc < 0.7
    chances = {run["outcome"]: detector.score(reading(run).observed).probability for run in runs}
    assert chances["failure"] > chances["success"], "a request that was seen before still counts"


def test_a_labelled_run_keeps_the_score_made_without_its_label():
    mislabelled = booking(1000, fails=False, outcome="failure")
    detector, run = trained([*bookings(range(60)), mislabelled]), reading(mislabelled).observed

    assert detector.score(run, "r1000").probability < 0.15
    assert detector.score(run, "r1000").probability < detector.score(run).probability


def test_a_detector_that_has_not_shown_its_precision_only_ranks():
    detector = trained(bookings(range(18)))
    bad, good = (detector.score(reading(booking(500, fails=fails)).observed) for fails in (True, False))

    assert bad.probability > 0.5 > good.probability
    assert not bad.failed


def test_readings_teach_it_and_outcomes_overrule_them():
    read = [replace(one, outcome="unknown", read=one.outcome) for one in samples(bookings(range(60)))]
    model = train(read, 0.05)
    assert (model.read, model.quality.against) == (60, "llm")
    assert Detector(model).score(reading(booking(500, fails=True)).observed).failed

    overruled = [replace(one, outcome="success") for one in read]
    assert train(overruled, 0.05).basis == "signals"


@pytest.mark.parametrize(
    ("first", "outcome", "proves"),
    [(False, "unknown", False), (True, "unknown", True), (False, "failure", True)],
    ids=["from the start", "a regression", "confirmed by labels"],
)
def test_a_habit_proves_nothing_unless_it_is_new_or_confirmed(first, outcome, proves):
    messages = [{"role": "user", "content": "Is there a room?"}, {"role": "assistant", "content": ""}]
    empty = [{"id": f"e{number}", "outcome": outcome, "messages": messages} for number in range(30)]
    newest_first = samples([*empty, *bookings(range(20 * first), labelled=False)])

    assert Detector(train(newest_first, 0.05)).score(newest_first[0].run).failed is proves


def test_a_proof_holds_until_passed_runs_show_it(learned):
    stopped = [timed_out(number, outcome="success") for number in range(3)]
    for one in stopped:
        one["messages"].pop()
    run, excused = reading(stopped[0]).observed, trained(stopped)

    assert Detector().score(run).failed and learned.score(run).failed
    assert not excused.score(run).failed


def test_an_unusual_run_ranks_higher_but_is_no_failure_for_that_alone():
    detector = trained(bookings(range(30), labelled=False))
    usual, idle = reading(booking(50, fails=False)), reading(silent(51))

    assert detector.score(idle.observed).probability > detector.score(usual.observed).probability
    assert not detector.score(idle.observed).failed
    assert explain(detector, idle).reasons[0].text == "Tool calls: 0, where 2 is usual"


def test_the_threshold_keeps_the_stated_false_alarm_rate():
    random = np.random.default_rng(0)
    thresholds = [threshold_for(random.random(59), 0.05) for _ in range(500)]

    assert 0.04 < 1 - np.mean(thresholds) < 0.055
    assert threshold_for(random.random(18), 0.05) is None


def test_drift_is_reported_only_when_runs_change():
    labelled, alike = ([one.run for one in samples(bookings(part))] for part in (range(30), range(30, 60)))
    other = [one.run for one in samples(map(passed, range(30)))]

    assert drift_warnings(labelled, alike) == []
    assert "100% of the tool calls in new runs are in no labelled run." in drift_warnings(labelled, other)


def test_the_queue_prefers_doubt_and_skips_copies():
    copy, other, sure = (reading(run).observed for run in (booking(1, fails=True), passed(2), silent(3)))

    assert most_instructive([(sure, 0.99), (copy, 0.5), (copy, 0.5), (other, 0.4)], [], 2) == [1, 3]
