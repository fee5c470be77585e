"""Runs that come at once, or go through other processes, get the answers that they would alone."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

from failgraph import Failgraph
from failgraph.service.ingest import intake
from failgraph.service.operate import sampling
from failgraph.storage.models import Pattern, RunNode
from tests.made_up import guessed, lines, passed, release, timed_out
from tests.made_up_spans import chat_span, export, root_span, tool_span
from tests.servers import eventually, serving
from tests.stored import all_nodes, assert_whole


def test_each_of_many_callers_gets_its_own_answer(embedded, tmp_path):
    embedded.ingest(passed(0))
    sent = [passed(0, outcome="failure"), *(guessed(n) for n in range(1, 12)), guessed(1)]

    with ThreadPoolExecutor(len(sent)) as pool:
        clash, *results = pool.map(embedded.ingest, sent)

    assert ([error.reason for error in clash.errors], clash.runs) == (["conflict"], [])
    assert [[run.external_id for run in result.runs] for result in results] == [
        [run["id"]] for run in sent[1:]
    ]
    assert sum(result.runs[0].status == "created" for result in results) == 11
    assert all(result.runs[0].diagnosis and not result.errors for result in results)
    assert_whole(tmp_path / "store")


def test_a_bulk_ingest_on_two_processes_answers_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "_IN_ORDER", 0)
    runs, finished = [(passed, guessed, timed_out)[n % 3](n) for n in range(420)], []

    with Failgraph(tmp_path, workers=2) as service:
        result = service.ingest(lines(runs) + b"not a run\n", progress=finished.append)
        assert service._runtime.pool._executor

    assert [run.external_id for run in result.runs] == [run["id"] for run in runs]
    assert (len(result.errors), sum(finished), any(run.pending for run in result.runs)) == (1, 420, False)
    assert len(all_nodes(tmp_path)[Pattern]) == 2
    assert_whole(tmp_path)


def test_a_backlog_of_traces_is_worked_off_in_other_processes_and_counted(tmp_path):
    trace = [root_span(), chat_span(1), tool_span(), chat_span(2)]
    spans = [span | {"traceId": f"{number:032x}"} for number in range(1, 61) for span in trace]

    with serving(tmp_path, workers=2) as http:
        http.post("/v1/traces", json=export(*spans)).raise_for_status()
        eventually(lambda: 'runs_total{status="created"} 60' in http.get("/metrics").text)
        eventually(lambda: not http.get("/api/v1/stats").json()["pending"])
        assert multiprocessing.active_children()
    assert_whole(tmp_path)


def test_sampling_passed_runs_changes_no_rate(graph, store_location, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_LABELS", 5)
    graph.ingest(release("1.0", failures=6, runs=46))
    before = graph.releases.trends("hotel")

    def sample(days):
        return sampling.sample_passed_runs(graph._runtime, "default", "hotel", days, 0.25)

    assert sample(days=1) == 0
    pruned = sample(days=0)

    left = all_nodes(store_location)[RunNode]
    assert 15 < pruned < 35 and len(left) == 46 - pruned and sum(run.failed for run in left) == 6
    assert {f"r{n}" for n in range(41, 46)} <= {run.external_id for run in left}
    assert (graph.releases.trends("hotel"), sample(days=0)) == (before, 0)
