"""What only the Neo4j store promises, checked in Cypher on a real server."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from neo4j import GraphDatabase

from failgraph.graph_schema import IncompatibleStore, Unavailable
from failgraph.graph_schema.nodes import NODE_KINDS, AgentConfig, DiagnosisNode, RunNode, Team, Tool
from failgraph.storage import Above, Below, open_store
from failgraph.storage.neo4j.session import select_statement
from failgraph.storage.queries import Query
from tests.storage.samples import START, filled, ids, put, run_node, stored, team

DESIGNED_EDGES = """
Team OWNS Agent, Agent HAS_RELEASE Release, Run IN_RELEASE Release, Run IN_DOMAIN TaskDomain,
Run USED AgentConfig, AgentConfig USES_MODEL Model, AgentConfig HAS_TOOL Tool,
AgentConfig REQUIRES Constraint, Diagnosis OF Run, Diagnosis CITES Constraint,
Diagnosis CLASSIFIED_AS FailureCategory, Diagnosis CAUSED_BY RootCause, RootCause PART_OF Pattern,
Pattern IN Subcategory, Subcategory UNDER FailureCategory, Fix ADDRESSES Pattern, Fix SHIPPED_IN Release,
Run OF_TASK Task, RootCause INVOLVES Tool, Pattern IS_A FailureCategory, Tally COUNTS AgentConfig,
Tally SAW RootCause, Fix MADE Change, Change OF_TOOL Tool, Change OF_MODEL Model, GuardRule PREVENTS Pattern
"""


@pytest.fixture
def store_location(neo4j_url):
    return neo4j_url


@pytest.fixture
def driver(neo4j_url):
    with GraphDatabase.driver(neo4j_url) as opened:
        yield opened


def cypher(driver, statement, **parameters):
    return [record[0] for record in driver.execute_query(statement, parameters, database_="neo4j").records]


def config(*tool_ids):
    return AgentConfig(id="cfg", team="t", agent="a", tool_ids=list(tool_ids))


def test_the_graph_has_the_designed_edges_whatever_the_order_of_puts(store, driver):
    nodes = {kind.label: filled(kind) for kind in NODE_KINDS}
    nodes["FailureCategory"].id = nodes["Diagnosis"].category.value
    with store.write() as tx:
        for node in reversed(nodes.values()):
            tx.put(node)
            tx.count(type(node))
    edges = cypher(driver, "MATCH (a)-[r]->(b) RETURN labels(a)[0] + ' ' + type(r) + ' ' + labels(b)[0]")
    assert sorted(edges) == sorted(edge.strip() for edge in DESIGNED_EDGES.split(","))


def test_a_put_replaces_the_edges_that_the_node_owns_and_no_others(store, driver):
    edges = "MATCH (a)-->(b) RETURN a.id + '>' + b.id AS edge ORDER BY edge"
    put(store, *(Tool(id=name, team="t", name=name) for name in "xyz"), config("x", "y"), run_node("r"))
    put(store, config("y", "z", "z", "unknown"))
    assert cypher(driver, edges) == ["cfg>y", "cfg>z", "r>cfg"]
    put(store, config())
    assert cypher(driver, edges) == ["r>cfg"]
    with store.write() as tx:
        tx.delete(AgentConfig, ["cfg"])
    assert cypher(driver, edges) == []


def test_a_person_can_query_fields_as_native_properties(store, driver):
    put(store, filled(DiagnosisNode))
    assert cypher(
        driver,
        "MATCH (d:Diagnosis) WHERE d.current AND d.confidence < 0.5 AND d.step IN d.path "
        "AND d.created_at > datetime('2030-01-01') AND d.category = 'inconclusive' "
        "RETURN d.evidence STARTS WITH '[{'",
    ) == [True]
    assert cypher(driver, "MATCH (meta:FailgraphStore) RETURN meta.format_version") == [2]


def test_a_page_reads_little_more_than_its_own_nodes(store, driver):
    put(store, *(run_node(f"{number:03}", number, root_cause_id="x") for number in range(400)))
    for query in [
        Query(RunNode, {"team": "t"}, "received_at", descending=True, limit=5),
        Query(RunNode, {"team": "t", "agent": "a", "received_at": Above(START)}, "received_at", limit=5),
        Query(RunNode, {"team": "t", "root_cause_id": ["x"]}, "received_at", descending=True, limit=5),
        Query(RunNode, {"stage": "stored"}, "received_at", limit=5),
        Query(RunNode, {"id": Below("300")}, descending=True, limit=5),
        Query(RunNode, {"id": ["001", "002"]}),
    ]:
        statement, parameters = select_statement(query)
        step = driver.execute_query(f"PROFILE {statement}", parameters, database_="neo4j").summary.profile
        while step.get("children"):
            step = step["children"][0]
        assert step["rows"] < 10, (query, step["operatorType"])


def test_stores_that_define_the_indexes_at_once_all_open(neo4j_url, driver):
    open_store(neo4j_url).close()
    indexes = "SHOW INDEXES YIELD name RETURN name ORDER BY name"
    before = cypher(driver, indexes)
    for definition in ("CONSTRAINT FailgraphStore", "CONSTRAINT Run", "INDEX Run__team__received_at"):
        cypher(driver, f"DROP {definition}")
    cypher(driver, "MATCH (n) DELETE n")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda url: open_store(url).close(), [neo4j_url] * 4))
    assert cypher(driver, indexes) == before
    assert cypher(driver, "MATCH (n) RETURN count(n)") == [1]


def test_a_routing_url_works(store, neo4j_url):
    with closing(open_store(neo4j_url.replace("bolt://", "NEO4J://"))) as routed:
        put(routed, team("a"))
    assert ids(stored(store, Team)) == ["a"]


def test_an_unknown_database_is_named(neo4j_url):
    with pytest.raises(Unavailable, match="has no database 'other'"):
        open_store(neo4j_url, database="other")


@pytest.mark.parametrize("scheme", ["bolt", "bolt+s", "bolt+ssc", "neo4j", "neo4j+s", "neo4j+ssc"])
def test_an_unreachable_server_is_one_error_and_no_log(scheme, caplog):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"{scheme}://127.0.0.1:{not_listening.getsockname()[1]}"
        with pytest.raises(Unavailable) as raised:
            open_store(url, password="hunter2")
    assert str(raised.value).startswith(f"{url}: cannot reach Neo4j;")
    assert caplog.records == []


def test_a_crash_loses_no_commit_and_service_returns(neo4j_server, caplog):
    with closing(open_store(neo4j_server.url)) as store:
        put(store, team("committed"))
        with pytest.raises(Unavailable, match="cannot reach"), store.write() as tx:
            tx.put(team("half"))
            tx.flush()
            neo4j_server.kill()
        with pytest.raises(Unavailable, match="cannot reach"):
            stored(store, Team)
        neo4j_server.start()
        put(store, team("later"))
        assert ids(stored(store, Team)) == ["committed", "later"]
    assert caplog.records == []


def test_a_password_is_checked_and_never_shown(neo4j_server):
    neo4j_server.restart(auth=True)
    try:
        with GraphDatabase.driver(neo4j_server.url, auth=("neo4j", "neo4j")) as driver:
            change = "ALTER CURRENT USER SET PASSWORD FROM 'neo4j' TO 'the right one'"
            driver.execute_query(change, database_="system")
        open_store(neo4j_server.url, password="the right one").close()
        for password in ("hunter2", None):
            with pytest.raises(Unavailable, match="refused the credentials") as raised:
                open_store(neo4j_server.url, user="neo4j", password=password)
            assert "hunter2" not in str(raised.value)
    finally:
        neo4j_server.stop()


def test_an_older_server_is_refused_by_name(neo4j_url, monkeypatch):
    monkeypatch.setattr("failgraph.storage.neo4j.schema.OLDEST_SERVER", (9999, 1))
    with pytest.raises(IncompatibleStore, match=r"is Neo4j \d+\.\d+.*needs 9999\.1 or later"):
        open_store(neo4j_url)


def test_the_home_database_is_used_where_the_usual_one_is_missing(neo4j_url, monkeypatch):
    monkeypatch.setattr("failgraph.storage.neo4j.store._USUAL_DATABASE", "missing")
    with closing(open_store(neo4j_url)) as store:
        put(store, team("a"))
    with closing(open_store(neo4j_url, database="neo4j")) as home:
        assert stored(home, Team) == [team("a")]
