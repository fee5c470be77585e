import pytest

from failgraph import NotFound
from failgraph.storage.models import Exemplar
from tests.made_up import guessed, passed, release, timed_out
from tests.stored import all_nodes, all_text, assert_whole


def test_deleting_a_run_removes_its_text_vectors_and_counts(graph, store_location):
    lonely = timed_out(3, prompt="A prompt of its own.", release="0.9")
    graph.ingest([passed(1), guessed(2), lonely])
    assert graph.triage(timed_out(4)).results[0].known

    graph.runs.delete("r3")

    text = all_text(store_location)
    assert [words for words in ("Which rooms", "A prompt of its own", "timed out") if words in text] == []
    assert not graph.triage(timed_out(4)).results[0].known
    assert (graph.stats().runs, graph.stats().patterns) == (2, 1)
    assert graph.agents.list().agents[0].releases == ["1.0"]
    assert_whole(store_location)


def test_deleting_an_agent_leaves_nothing_of_it_and_all_of_the_others(llm, graph, store_location):
    graph.ingest([passed(1), guessed(2)])
    doomed = graph.ingest(timed_out(3, agent="concierge", model="rare-model", domain="rare-domain")).runs[0]
    graph.fixes.record(
        doomed.diagnosis.pattern_id, agent="concierge", release="2", description="Retry twice."
    )

    assert graph.agents.delete("concierge").runs == 1

    text = all_text(store_location)
    assert [words for words in ("concierge", "rare-", "Which rooms", "Retry twice") if words in text] == []
    assert graph.stats().runs == 2
    with pytest.raises(NotFound):
        graph.runs.get(doomed.id)
    assert_whole(store_location)


def test_pruning_removes_text_and_keeps_trends(graph, store_location):
    runs = release("1.0", failures=4, runs=10)
    graph.ingest(runs)
    trends = graph.releases.trends("hotel")

    assert graph.runs.prune(older_than_days=1).runs == 0
    assert graph.runs.prune(older_than_days=0).runs == 10

    assert "Ada Stone" not in all_text(store_location)
    assert all_nodes(store_location)[Exemplar] == []
    assert {run.status for run in graph.ingest(runs).runs} == {"unchanged"}
    assert graph.releases.trends("hotel") == trends
    assert graph.patterns.list().patterns[0].runs == 4
