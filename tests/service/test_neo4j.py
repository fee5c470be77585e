"""Neo4j follows SQL, whatever happens to either."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import pytest
from neo4j import GraphDatabase

from failgraph import Conflict, Failgraph, InvalidInput, NotFound, Unavailable
from failgraph.memory.graph import knowledge
from failgraph.service.local import TeamService
from failgraph.storage import changes
from tests.made_up import CURE, PROMPT, guessed, lines, passed, silent, timed_out
from tests.neo4j.dumps import load_dump
from tests.neo4j.server import wipe
from tests.servers import eventually, serving
from tests.stored import on_both_databases

SECRET = {"root_cause": "It told Grace Hopper of another guest.", "mechanism": "Leaks data to Grace Hopper"}


def ask(url, query):
    with GraphDatabase.driver(url, notifications_min_severity="OFF") as driver:
        return [record.values() for record in driver.execute_query(query).records]


def runs_in(url):
    return sorted(name for [name] in ask(url, "MATCH (run:Run) RETURN run.external_id"))


def everything(url):
    nodes = ask(url, "MATCH (n:Failgraph) RETURN n.id, labels(n), properties(n) ORDER BY n.id")
    edges = ask(url, "MATCH (a)-[r]->(b) RETURN a.id, type(r), b.id")
    return [(node_id, set(labels), values) for node_id, labels, values in nodes], sorted(edges)


def test_a_diagnosis_is_readable_when_ingest_returns(neo4j_url, tmp_path):
    with Failgraph(tmp_path, graph=neo4j_url) as service:
        found = service.ingest([guessed(1), guessed(2, agent="spa"), passed(3)]).runs[0].diagnosis
        [[diagnosis, cause, pattern]] = ask(
            neo4j_url,
            "MATCH (:Run {external_id: 'r1'})<-[:OF]-(d)-[:CAUSED_BY]->(c)-[:PART_OF]->(p) RETURN d, c, p",
        )
        assert service.stats().graph.state == "ok"

    assert (diagnosis["step"], diagnosis["root_cause"]) == (found.step, found.root_cause)
    assert isinstance(diagnosis["created_at"].to_native(), datetime)
    assert sum(part**2 for part in cause["vector"]) == pytest.approx(1)
    assert (pattern["id"], pattern["runs"], pattern["agents"]) == (found.pattern_id, 2, ["hotel", "spa"])


def change_something(service, chance):
    def any_of(items):
        if not items:
            raise NotFound
        return chance.choice(items)

    def run():
        return any_of(service.runs.list().runs).id

    def pattern():
        return any_of(service.patterns.list().patterns).id

    def split(found):
        service.patterns.split(found.id, root_cause_ids=[any_of(found.causes).id])

    def new_run():
        told = {"key": f"k{chance.randrange(4)}", "root_cause": "It reuses an old reference.", "step": 3}
        return chance.choice(
            [passed, guessed, timed_out, silent, lambda n, **f: guessed(n, diagnosis=told, **f)]
        )(
            chance.randrange(30),
            agent=agent,
            release=release,
            model=chance.choice(["small", "large"]),
            task=f"t{chance.randrange(3)}",
            user=f"u{chance.randrange(3)}",
            prompt=f"{PROMPT}\n{CURE}" if release == "1.1" else PROMPT,
        )

    agent, release = chance.choice(["hotel", "spa"]), chance.choice(["1.0", "1.1"])
    actions = [
        *[lambda: service.ingest([new_run() for _ in range(4)], wait=chance.random() < 0.8)] * 6,
        lambda: service.runs.set_outcome(run(), chance.choice(["success", "failure"])),
        lambda: service.runs.correct(run(), root_cause=f"It skips check {chance.randrange(3)}.", step=2),
        lambda: service.runs.rediagnose(everything=True),
        lambda: service.runs.delete(run()),
        lambda: service.runs.delete_all(user="u1"),
        lambda: service.runs.prune(older_than_days=0, task="t1"),
        lambda: service.patterns.merge(pattern(), into=pattern()),
        lambda: split(service.patterns.get(pattern())),
        lambda: service.patterns.update(pattern(), title="Renamed", muted=True),
        lambda: service.patterns.taxonomy(),
        lambda: service.fixes.record(pattern(), agent=agent, release="1.1", description=CURE),
        lambda: service.fixes.delete(any_of(service.fixes.list().fixes).id),
        lambda: service.rules.add(agent=agent, description="Look", require="true", pattern_id=pattern()),
        lambda: service.agents.delete(agent),
    ]
    with suppress(NotFound, Conflict, InvalidInput):
        chance.choice(actions)()


@on_both_databases
def test_after_any_changes_and_a_catch_up_the_graph_equals_a_rebuild(neo4j_url, store_location, monkeypatch):
    monkeypatch.setattr(changes, "_ROWS_IN_A_CHANGE", 20)  # so that a batch names nodes of the next
    chance = random.Random(store_location.startswith("postgres"))
    with Failgraph(store_location, graph=neo4j_url) as service, Failgraph(store_location) as unaware:
        writers = [service, unaware, unaware, TeamService(unaware._runtime, "another")]
        for _ in range(8):
            for _ in range(12):
                change_something(chance.choice(writers), chance)
            assert service.maintenance.graph_differences() == []
        followed = everything(neo4j_url)
        service._runtime.graph.rebuild()

    assert followed == everything(neo4j_url)
    assert {"Run", "Diagnosis", "Pattern"} <= {label for _, labels, _ in followed[0] for label in labels}
    assert ask(neo4j_url, "MATCH (a)-->(b) WHERE a.team <> b.team RETURN a.id") == []


def test_catch_ups_side_by_side_lose_nothing(neo4j_url, tmp_path):
    with Failgraph(tmp_path, graph=neo4j_url) as service, ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: service.ingest(guessed(number)), range(12)))
        assert service.maintenance.graph_differences() == []
    assert ask(neo4j_url, "MATCH (pattern:Pattern) RETURN pattern.runs") == [[12]]


def test_damage_is_found_and_reindex_mends_it_and_spares_other_nodes(neo4j_url, tmp_path):
    with Failgraph(tmp_path / "earlier", graph=neo4j_url, team="gone") as earlier:
        earlier.ingest(guessed(9))
    with Failgraph(tmp_path, graph=neo4j_url) as service:
        service.ingest([guessed(1), passed(2)])
        ask(neo4j_url, "MATCH (d:Diagnosis)-[r:OF]->(), (m:Model) DELETE r SET m.name = 'x'")
        ask(neo4j_url, "CREATE (:Failgraph:Task {id: 'stray', team: 'default'}), (:Tool {team: 'default'})")
        found = [line.split()[0] for line in service.maintenance.graph_differences()]
        service.maintenance.reindex()
        assert (found, service.maintenance.graph_differences()) == (["Model", "Diagnosis", "Task"], [])
    assert runs_in(neo4j_url) == ["r1", "r2"]
    assert ask(neo4j_url, "MATCH (own:Tool&!Failgraph) RETURN count(own)") == [[1]]


def test_an_erasure_by_a_process_that_knows_no_graph_reaches_it(neo4j_url, tmp_path):
    with Failgraph(tmp_path, graph=neo4j_url) as service:
        service.ingest([guessed(1, user="grace", diagnosis=SECRET), guessed(2)])
    assert "Hopper" in str(everything(neo4j_url))

    with Failgraph(tmp_path) as unaware:
        unaware.runs.delete_all(user="grace")
    Failgraph(tmp_path, graph=neo4j_url).close()

    assert "Hopper" not in str(everything(neo4j_url))
    assert runs_in(neo4j_url) == ["r2"]


@pytest.mark.parametrize("mishap", ["emptied", "store restored", "long gone"])
def test_a_graph_that_cannot_follow_is_rebuilt(neo4j_url, tmp_path, monkeypatch, mishap):
    with Failgraph(tmp_path / "store", graph=neo4j_url) as service:
        service.ingest(guessed(1))
    store = tmp_path / "store"
    if mishap == "emptied":
        wipe(neo4j_url)
    elif mishap == "store restored":
        backup = shutil.copytree(store, tmp_path / "backup")
        with Failgraph(store, graph=neo4j_url) as service:
            service.ingest(guessed(7))
        store = backup
    else:
        with monkeypatch.context() as patch, Failgraph(store) as unaware:
            patch.setattr(changes, "MOST_WAITING", 1)
            unaware.ingest(guessed(1, agent="spa"))
            unaware.runs.rediagnose(everything=True)
            with unaware._store.read() as tx:
                assert changes.read_feed(tx.connection, "default") is None

    with Failgraph(store, graph=neo4j_url) as service:
        assert service.graph.related(tool="cancel_booking").total == 1
        service.ingest(passed(2))
        assert set(runs_in(neo4j_url)) == {"r1", "r2"}
        assert service.maintenance.graph_differences() == []


def test_a_server_goes_on_while_neo4j_is_frozen_or_down_and_then_catches_up(
    neo4j_server, tmp_path, monkeypatch
):
    monkeypatch.setattr(knowledge, "LAGGING_SECONDS", 0)

    def works(number):
        assert http.post("/api/v1/runs?wait=true", content=lines([guessed(number)])).is_success
        assert http.post("/api/v1/triage", content=lines([guessed(99)])).json()["results"][0]["known"]
        assert http.get("/api/v1/related?tool=cancel_booking").json()["patterns"][0]["runs"] == number

    def becomes(state):
        eventually(lambda: http.get("/healthz").json()["graph"] == state)

    with serving(tmp_path, graph=neo4j_server.url) as http:
        works(1)
        becomes("ok")
        with neo4j_server.frozen():
            works(2)
            becomes("down")
            assert "no answer" in http.get("/api/v1/stats").json()["graph"]["error"]
        becomes("ok")
        assert runs_in(neo4j_server.url) == ["r1", "r2"]
        neo4j_server.kill()
        works(3)
        becomes("down")
        neo4j_server.start()
        becomes("ok")
    assert runs_in(neo4j_server.url) == ["r1", "r2", "r3"]


def test_the_store_of_an_earlier_version_is_left_alone(neo4j_url, tmp_path):
    load_dump(neo4j_url, Path(__file__).parent.parent / "format_2" / "neo4j.json.gz")
    before = ask(neo4j_url, "MATCH (n) RETURN count(n)")
    with Failgraph(tmp_path, graph=neo4j_url) as service:
        service.ingest(guessed(1))
        assert "failgraph import NEO4J_URL" in service.stats().graph.error
        with pytest.raises(Unavailable):
            service.maintenance.reindex()
    assert ask(neo4j_url, "MATCH (n) RETURN count(n)") == before


@pytest.mark.parametrize("url", ["127.0.0.1:7687", "http://127.0.0.1:7474", "bolt://me:hunter2@127.0.0.1"])
def test_a_wrong_url_is_refused_and_not_repeated(tmp_path, url):
    with pytest.raises(InvalidInput, match="FAILGRAPH_GRAPH must be like") as refusal:
        Failgraph(tmp_path, graph=url)
    assert url not in str(refusal.value)
