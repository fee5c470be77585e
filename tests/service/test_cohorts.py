import random

import pytest

from failgraph.analysis import analyse
from failgraph.service.investigate import cohorts
from failgraph.service.investigate.cohorts import Sample, conditions_of, find_cohorts
from failgraph.storage.models import RunNode
from tests.builders import call, make_run, say, user

WORDS = [
    f"{first}{second}" for first in ("bal", "cor", "dim", "fen", "gul", "hop") for second in "aeioumnrst"
]


def support_run(number, failed, abroad=False, where="request", **facts):
    """Noise in every part, and with `abroad` one fact that is planted in the part named."""
    rng = random.Random(number)
    planted = {where: abroad}
    line = {
        "plan": rng.choice(["basic", "plus"]),
        "roaming": bool(planted.get("result")),
        "id": f"L{number:05}",
    }
    return make_run(
        user(" ".join([*rng.sample(WORDS, 15), "abroad" * bool(planted.get("request"))])),
        call("get_line", {"id": line["id"]}, line),
        *(call(f"check_{word}") for word in rng.sample(WORDS[:6], 3)),
        call("get_roaming") if planted.get("tool") else [],
        call("get_bill") if where == "no_tool" and not abroad else [],
        say("Done."),
        external_id=f"r{number}",
        agent="support",
        outcome="failure" if failed else "success",
        model="small" if planted.get("model") else "large",
        tags={"region": "away" if planted.get("tag") else "home"},
        **facts,
    )


def planted_runs(where="request"):
    """19 of 21 fail abroad, and 3 of 19 at home."""
    abroad = [support_run(number, number < 19, True, where) for number in range(21)]
    return abroad + [support_run(100 + number, number < 3, False, where) for number in range(19)]


def cohorts_in(runs, outcomes=None, conditions=None):
    outcomes = outcomes or [run.outcome for run in runs]
    nodes = [
        RunNode(
            id=run.external_id, team="t", agent="a", config_id="", tally_id="", outcome=outcome, task=run.task
        )
        for run, outcome in zip(runs, outcomes, strict=True)
    ]
    conditions = conditions or {run.external_id: conditions_of(analyse(run)) for run in runs}
    sample = Sample(nodes, outcomes.count("failure"), outcomes.count("success"))
    return [*find_cohorts(sample, conditions).values()]


@pytest.mark.parametrize(
    ("where", "condition"),
    [
        ("request", 'the request says "abroad"'),
        ("result", "a result has roaming = true"),
        ("tool", "it calls get_roaming"),
        ("no_tool", "it never calls get_bill"),
        ("model", "the model is small"),
        ("tag", "the tag region is away"),
    ],
)
def test_a_planted_cohort_is_found_alone_with_both_rates(where, condition):
    [cohort] = cohorts_in(planted_runs(where))
    assert cohort.condition == condition
    assert (cohort.failed, cohort.runs, cohort.other_failed, cohort.other_runs) == (19, 21, 3, 19)


def test_shuffled_outcomes_give_a_cohort_less_than_one_time_in_twenty():
    runs, rng = planted_runs(), random.Random(0)
    conditions = {run.external_id: conditions_of(analyse(run)) for run in runs}
    outcomes = [run.outcome for run in runs]
    found = [cohorts_in(runs, rng.sample(outcomes, len(runs)), conditions) for _ in range(60)]
    assert sum(map(bool, found)) < 3


def test_trials_of_one_hard_task_do_not_make_a_cohort_of_its_words():
    def trials(named):
        return [
            support_run(task, task < 2).model_copy(
                update={"external_id": f"{task}-{trial}", "task": f"t{task}" if named else None}
            )
            for task in range(10)
            for trial in range(10)
        ]

    assert cohorts_in(trials(named=False))
    assert cohorts_in(trials(named=True)) == []


def test_runs_of_one_outcome_have_no_cohort():
    assert cohorts_in([support_run(number, True) for number in range(20)]) == []


def test_the_service_reports_cohorts_and_groups_the_unexplained(graph):
    runs = [run.model_copy(update={"steps": run.steps[:1] + say_done()}) for run in planted_runs()]
    for run in runs[21:24]:
        run.task = "reset"
    graph.ingest(runs)

    report = graph.patterns.cohorts("support")

    assert (report.runs, report.failed, report.runs_read) == (40, 22, 40)
    assert [cohort.condition for cohort in report.cohorts] == ['the request says "abroad"']
    assert [(group.title, group.runs) for group in report.unexplained] == [
        ("Other runs, ending: completed", 19),
        ("Task reset, ending: completed", 3),
    ]


def say_done():
    return make_run(user(""), say("Here you are.")).steps[1:]


def test_a_sample_is_read_and_stands_for_the_rest(embedded, monkeypatch):
    monkeypatch.setattr(cohorts, "SAMPLE", 20)
    embedded.ingest([support_run(number, number < 20, number < 20) for number in range(120)])

    report = embedded.patterns.cohorts("support")

    [cohort] = report.cohorts
    assert (report.runs, report.runs_read, cohort.runs, cohort.other_runs) == (120, 40, 20, 100)
