"""Questions that follow edges. Neo4j and this process give the same answers."""

import pytest

from failgraph import Failgraph, InvalidInput, NotFound
from failgraph.memory.graph import connection
from failgraph.memory.index import embed_description
from failgraph.service.local import TeamService
from failgraph.storage.models import ConfigChange, RootCause, Task
from tests.made_up import CURE, PROMPT, guessed, release, timed_out
from tests.stored import all_nodes, assert_whole

OTHER_CAUSE = {"key": "stale", "root_cause": "It reuses an old reference.", "step": 3}


@pytest.fixture(params=["networkx", "neo4j"])
def graph(request, store_location, monkeypatch):
    """With Neo4j, a question that this process had to answer fails the test."""
    url = request.getfixturevalue("neo4j_url") if request.param == "neo4j" else None
    with Failgraph(store_location, graph=url) as service:
        if url:
            monkeypatch.setattr(connection, "QUESTION_SECONDS", 60)
            service._runtime.graph._local.paths = None
        yield service


def walk(path):
    return [f"{node.edge} {node.label}" for node in path[1:]]


def mended_hotel_and_broken_spa(service):
    guess = service.ingest(release("1.0", failures=15, runs=40)).runs[0].diagnosis.pattern_id
    service.fixes.record(guess, agent="hotel", release="1.1", description=CURE)
    service.ingest(release("1.1", failures=0, runs=40, prompt=f"{PROMPT}\n{CURE}"))
    spa = {"agent": "spa", "model": "large", "prompt": "You run a spa.", "task": "t1"}
    given = OTHER_CAUSE | {"category": "invented_information"}
    stale, timeout = service.ingest([guessed(1, **spa, diagnosis=given), timed_out(2, **spa)]).runs
    return guess, stale.diagnosis.pattern_id, timeout.diagnosis.pattern_id


def test_patterns_are_reached_from_a_tool_a_model_a_line_a_category_or_a_pattern(graph, store_location):
    guess, stale, timeout = mended_hotel_and_broken_spa(graph)
    with Failgraph(store_location, team="another", graph=graph._runtime.settings.graph) as other:
        other.ingest(guessed(1))

    def found(**start):
        return {pattern.pattern_id: pattern for pattern in graph.graph.related(**start).patterns}

    by_tool = found(tool="cancel_booking")
    assert list(by_tool) == [guess, stale]
    assert [(each.agent, each.rate.count, each.rate.runs) for each in by_tool[guess].rates] == [
        ("hotel", 15, 80)
    ]
    assert ([fix.description for fix in by_tool[guess].fixes], by_tool[stale].fixes) == ([CURE], [])
    assert walk(by_tool[stale].path) == ["INVOLVES RootCause", "PART_OF Pattern"]

    assert (set(found(model="large")), set(found(model="small"))) == ({stale, timeout}, {guess})
    assert set(found(prompt_line="you RUN a spa")) == {stale, timeout}
    assert walk(found(prompt_line=f"**{CURE}**")[guess].path) == ["MADE Fix", "ADDRESSES Pattern"]
    assert set(found(category="Invented information")) == {guess, stale}
    assert set(found(pattern_id=stale)) == {guess}

    with pytest.raises(NotFound, match="known ones: cancel_booking"):
        found(tool="cancel")
    with pytest.raises(InvalidInput, match="exactly one"):
        found(tool="cancel_booking", model="small")


def test_a_fix_that_held_elsewhere_is_offered_with_its_path(graph, store_location):
    _, stale, timeout = mended_hotel_and_broken_spa(graph)

    risks = {risk.pattern_id: risk.related_fixes for risk in graph.releases.risk("spa").risks}
    [answer] = graph.triage(guessed(1, agent="spa", prompt="You run a spa.")).results

    [offer] = risks[stale]
    assert (offer.fix.agent, offer.fix.description, risks[timeout]) == ("hotel", CURE, [])
    assert [node.name for node in offer.path if node.label in ("Tool", "Fix")] == ["cancel_booking", CURE]
    best = answer.matches[0]
    assert [fix.description for fix in [*best.fixes, *(offer.fix for offer in best.related_fixes)]] == [CURE]
    assert graph.graph.related_fixes(stale).fixes == [offer]
    assert_whole(store_location)


def test_the_nearest_mechanisms_are_the_teams_own_however_many_others_have(graph, store_location):
    def told(number, mechanism):
        return guessed(
            number, diagnosis={"key": f"k{number}", "root_cause": "A fault.", "mechanism": mechanism}
        )

    mechanisms = ["Acts on an id that it made up", "Loops on a failing call", "Replies in the wrong language"]
    graph.ingest([told(number, mechanism) for number, mechanism in enumerate(mechanisms)])
    runtime = graph._runtime
    TeamService(runtime, "crowd").ingest([told(number, "Invents an id") for number in range(20)])
    if runtime.settings.graph:
        runtime.graph._local.nearest = None

    with runtime.store.read() as tx:
        vector = embed_description(runtime.embedder, "Invents an id")
        own, crowd = (runtime.graph.nearest(tx, team, vector, 2) for team in ("default", "crowd"))
        assert [tx.get(RootCause, one).team for one in own + crowd] == ["default"] * 2 + ["crowd"] * 2
        assert tx.get(RootCause, own[0]).mechanism == mechanisms[0]
    [answer] = graph.triage_text("Keeps looping on a call that fails").results
    assert answer.matches[0].mechanism == mechanisms[1]


def test_tasks_and_changes_go_with_their_runs_and_fixes(embedded, tmp_path):
    mended_hotel_and_broken_spa(embedded)
    nodes = all_nodes(tmp_path / "store")
    assert [task.name for task in nodes[Task]] == ["t1"]
    assert [(one.part, one.action, one.subject) for one in nodes[ConfigChange]] == [("prompt", "added", CURE)]

    embedded.fixes.delete(embedded.fixes.list().fixes[0].id)
    for run in embedded.runs.list(agent="spa").runs:
        embedded.runs.delete(run.id)

    nodes = all_nodes(tmp_path / "store")
    assert nodes[Task] == nodes[ConfigChange] == []
    assert_whole(tmp_path / "store")


def test_a_pattern_that_lost_all_its_runs_is_not_reached(embedded):
    embedded.ingest(guessed(1))
    mended = embedded.runs.correct("r1", root_cause="It reuses an old reference.", step=3)
    related = embedded.graph.related(tool="cancel_booking")
    assert ([found.pattern_id for found in related.patterns], related.total) == (
        [mended.diagnosis.pattern_id],
        1,
    )
