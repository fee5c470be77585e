"""What needs real runs in the store, and not their counts alone."""

import json
from datetime import UTC, datetime, timedelta
from itertools import product

import pytest

from failgraph import NotFound
from failgraph.storage.models import DayTally, FixNode, Tally, TaskTally
from tests.made_up import passed
from tests.shared_data import SHARED_DATA, needs_shared_data
from tests.stored import all_nodes


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}


def run(number, failed):
    call = {"id": "c1", "type": "function", "function": {"name": "cancel_table", "arguments": "{}"}}
    return {
        "id": f"run-{number}",
        "agent": "host",
        "release": "1.0",
        "outcome": "failure" if failed else "success",
        "tools": [tool("book_table"), tool("cancel_table")],
        "messages": [
            {"role": "user", "content": "Change my booking."},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": "done"},
            {"role": "assistant", "content": "It is cancelled."},
        ],
        "diagnosis": {"key": "cancelled", "step": 2, "root_cause": "It cancelled."} if failed else None,
    }


def test_a_risk_has_example_runs_and_goes_with_the_tool_at_its_critical_step(graph):
    stored = graph.ingest([run(number, failed=number < 2) for number in range(5)]).runs
    (risk,) = graph.releases.risk("host", tools=[tool("cancel_table")]).risks
    assert set(risk.example_runs) == {each.id for each in stored[:2]}
    assert graph.releases.risk("host", tools=[tool("book_table")]).risks == []


@needs_shared_data
def test_a_real_rerun_passes_without_labels(embedded):
    paths = sorted((SHARED_DATA / "airline").glob("1.0.[01].jsonl"))
    embedded.ingest(paths)
    agent = json.loads(paths[0].read_bytes().splitlines()[0])["agent"]
    assert embedded.releases.regressions(agent, "1.0.1").verdict == "pass"


def evaluation(release, failing, *, tasks=40, trials=1, lookups=1, prompt="You find parcels.", **facts):
    runs = []
    for task, trial in product(range(tasks), range(trials)):
        messages = [
            {"role": "system", "content": prompt(task) if callable(prompt) else prompt},
            {"role": "user", "content": f"Where is parcel {task}?"},
        ]
        for page in range(lookups(task) if callable(lookups) else lookups):
            name = "find_parcel" if task % 5 else "phone_depot"
            call = {"id": f"c{page}", "function": {"name": name, "arguments": json.dumps({"page": page})}}
            messages += [
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "content": f"Page {page}"},
            ]
        failed = task in failing or (task, trial) in failing
        runs.append(
            {"id": f"{task}-{trial}", "agent": "post", "release": release, "task": f"t{task}", **facts}
            | {"outcome": "failure" if failed else "success", "messages": messages}
        )
    return runs


def test_shared_tasks_are_tested_in_pairs_and_compared_down_to_their_runs(graph):
    graph.ingest(evaluation("1.0", range(20)) + evaluation("1.1", range(28)))
    assert graph.releases.regressions("post", "1.1").verdict == "fail"
    tasks = graph.releases.compare("post", "1.0", "1.1").tasks
    assert (tasks.broke, tasks.mended) == ([f"t{task}" for task in range(20, 28)], [])
    runs = [graph.runs.get(name) for name in (tasks.pairs[0].base_run, tasks.pairs[0].release_run)]
    assert [(run.external_id, run.release) for run in runs] == [("20-0", "1.0"), ("20-0", "1.1")]
    with pytest.raises(NotFound, match=r"1\.2"):
        graph.releases.compare("post", "1.0", "1.2")


def test_the_trials_of_a_task_are_one_unit(embedded):
    embedded.ingest(
        evaluation("1.0", [(9, 0)], tasks=10, trials=4) + evaluation("1.1", [0, 1, 2], tasks=10, trials=4)
    )
    report = embedded.releases.regressions("post", "1.1")
    assert (report.verdict, report.tasks.broke, report.tasks.flaky) == (
        "insufficient_data",
        ["t0", "t1", "t2"],
        ["t9"],
    )


def test_many_trials_of_a_few_tasks_are_too_little_data(embedded):
    embedded.ingest(evaluation("1.0", [], tasks=3, trials=7))
    report = embedded.releases.regressions("post", "1.0")
    assert (report.verdict, "only 3 tasks" in report.summary) == ("insufficient_data", True)


def test_a_release_that_fails_every_task_has_a_rate(embedded):
    embedded.ingest(evaluation("1.0", [0], tasks=12) + evaluation("1.1", range(12), tasks=12))
    assert embedded.releases.regressions("post", "1.1").verdict == "fail"
    assert embedded.releases.risk("post").failure_rate == 1


def test_harder_new_tasks_are_a_shift_and_no_regression(embedded):
    embedded.ingest(evaluation("1.0", [], tasks=20) + evaluation("1.1", range(20, 32), tasks=32))
    report = embedded.releases.regressions("post", "1.1")
    assert report.verdict == "pass"
    assert "12 of the 32 tasks are new" in report.notes[0]


def test_asking_as_runs_arrive_changes_nothing(embedded):
    embedded.ingest(evaluation("1.0", [], tasks=24))
    runs = evaluation("1.1", range(18, 24), tasks=24)
    for part in (runs[:12], runs[12:]):
        embedded.releases.regressions("post", "1.1")
        embedded.ingest(part)
    assert embedded.releases.regressions("post", "1.1").verdict == "fail"


def test_a_cost_of_nothing_with_tokens_spent_is_unknown(embedded):
    for release, cost in (("1.0", 0.01), ("1.1", 0)):
        embedded.ingest(evaluation(release, [], tasks=10, usage={"cost": cost, "input_tokens": 50}))
    assert [each.measure for each in embedded.releases.compare("post", "1.0", "1.1").costs] == [
        "steps",
        "tokens",
    ]


def test_costs_are_reported_and_block_only_past_a_limit(embedded):
    embedded.ingest(evaluation("1.0", [], tasks=20, usage={"cost": 0.01}))
    embedded.ingest(
        evaluation("1.1", [], tasks=20, usage={"cost": 0.02}, lookups=lambda task: 1 + 19 * (task < 2))
    )
    report = embedded.releases.regressions("post", "1.1")
    assert (report.verdict, [each.cost.measure for each in report.findings]) == ("pass", ["cost"])
    for limit, blocking in ((0.5, {"cost", "steps"}), (1.5, set())):
        findings = embedded.releases.regressions("post", "1.1", max_cost_increase=limit).findings
        assert {each.cost.measure for each in findings if each.blocking} == blocking


@pytest.mark.parametrize("guest", [lambda n: f"U{48000 + n}", lambda n: f"{'Ab' * (n + 1)} {'Cd' * (n + 1)}"])
def test_a_prompt_for_each_user_is_one_template_and_its_changed_limit_shows(graph, guest):
    for release, limit, first in (("1.0", 10000, 0), ("1.1", 10000, 12), ("1.2", 90000, 24)):
        lines = f"You find parcels.\nThe guest is {{}}.\nRefund at most {limit} euros."
        runs = evaluation(
            release, [], tasks=12, prompt=lambda n, lines=lines, first=first: lines.format(guest(first + n))
        )
        assert len({run.config_id for run in graph.ingest(runs).runs}) <= 3
    assert not graph.releases.compare("post", "1.0", "1.1").changes
    changes = graph.releases.compare("post", "1.1", "1.2").changes
    assert changes.prompt_removed + changes.prompt_added == [
        f"Refund at most {n} euros." for n in (10000, 90000)
    ]


def test_a_fix_keeps_what_its_release_changed(embedded, tmp_path):
    pattern_id = embedded.ingest([run(0, failed=True) | {"model": "small"}]).runs[0].diagnosis.pattern_id
    embedded.fixes.record(pattern_id, agent="host", release="1.1", description="A larger model")
    embedded.ingest([run(0, failed=False) | {"model": "large", "release": "1.1"}])
    assert all_nodes(tmp_path / "store")[FixNode][0].changes.models_added == ["large"]


def test_risk_leads_with_the_change_and_the_tasks_that_would_show_it(embedded):
    rule = "Use phone_depot when a parcel is lost."
    offered = [tool("find_parcel"), tool("phone_depot")]
    embedded.ingest(evaluation("1.0", [1], tasks=20, prompt=f"You find parcels.\n{rule}", tools=offered))

    report = embedded.releases.risk("post", tools=offered[:1])
    assert list(map(str, report.impacts)) == [
        "Tool dropped: phone_depot; 4 of 19 runs with no known failure used phone_depot"
    ]
    assert report.warnings == ["The prompt names the tool phone_depot, which the candidate does not have."]
    assert {each.task for each in report.smoke_test} == {"t0", "t5", "t10", "t15"}
    report = embedded.releases.risk("post", tools=offered[1:])
    assert "find_parcel, used by 78.9%" in report.warnings[0]
    assert "t1" not in {each.task for each in report.smoke_test}, "it fails with the tool too"

    report = embedded.releases.risk(
        "post", system_prompt=f"You find parcels.\n{rule.replace('lost', 'late')}", tools=[]
    )
    assert [(each.action, each.subject, each.relied_on_by) for each in report.impacts] == [
        ("reworded", rule, 4)
    ]
    assert "taken as unchanged" in report.notes[0]


def test_a_candidate_past_a_limit_is_refused(http):
    reply = http.post("/api/v1/risk", json={"agent": "post", "tools": [tool(f"t{n}") for n in range(2100)]})
    assert (reply.status_code, "at most 2,000 tools" in reply.text) == (413, True)


def test_traffic_without_a_release_is_followed_by_day(graph):
    today = datetime.now(UTC) - timedelta(seconds=1)
    for days, failing in ((9, range(1)), (0, range(14))):
        runs = evaluation(
            None, failing, tasks=24, task=None, started_at=(today - timedelta(days)).isoformat()
        )
        graph.ingest([run | {"id": f"{days}-{run['id']}"} for run in runs])
    overview = graph.releases.overview("post")
    assert [(day.runs, day.confirmed, day.failure_rate.coverage) for day in overview.days] == [
        (24, 1, 1),
        (24, 14, 1),
    ]
    assert len(graph.releases.overview("post", days=3).days) == 1


def test_deleting_runs_takes_them_out_of_every_tally(embedded, tmp_path):
    kept = evaluation("1.0", [0], tasks=1, usage={"cost": 0.1, "input_tokens": 7})
    embedded.ingest(kept)

    def counters():
        nodes = all_nodes(tmp_path / "store")
        found = (node for kind in (Tally, DayTally, TaskTally) for node in nodes[kind])
        return [node.model_dump(exclude={"last_seen", "batches"}) for node in found]

    before = counters()
    for stored in embedded.ingest(evaluation("1.0", [1], tasks=3, lookups=4, usage={"cost": 0.7})[1:]).runs:
        embedded.runs.delete(stored.id)
    assert counters() == before


def test_readings_of_the_random_sample_give_the_failure_rate(llm, embedded, monkeypatch):
    monkeypatch.setattr("failgraph.service.ingest.pipeline.SAMPLE_SHARE", 1)
    embedded.ingest([passed(number, outcome="unknown", release="1.0") for number in range(12)])
    rates = (
        embedded.releases.regressions("hotel", "1.0").failure_rate,
        embedded.releases.overview("hotel").total.failure_rate,
    )
    assert [(rate.basis, rate.estimate) for rate in rates] == [("readings", rates[0].rate)] * 2


def test_the_config_that_is_shown_is_the_one_that_risk_assesses(embedded):
    for release, environment in (("1.0", "production"), ("1.1", "staging")):
        embedded.ingest(
            evaluation(release, [], tasks=2, prompt=f"You work in {environment}.", environment=environment)
        )
    report = embedded.releases.risk("post", system_prompt=embedded.agents.config("post").system_prompt)
    assert (report.latest_release, bool(report.changes)) == ("1.0", False)
