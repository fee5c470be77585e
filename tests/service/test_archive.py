import gzip

import networkx
import pytest

from failgraph import Conflict, Failgraph, IncompatibleStore, InvalidInput
from tests.made_up import CURE, PROMPT, guessed, release, timed_out
from tests.stored import all_nodes


def fill(service):
    pattern_id = service.ingest(release("1.0", failures=8)).runs[0].diagnosis.pattern_id
    service.fixes.record(pattern_id, agent="hotel", release="1.1", description=CURE)
    service.ingest([*release("1.1", failures=0, prompt=f"{PROMPT}\n{CURE}"), timed_out(99, release="1.1")])
    service.patterns.update(pattern_id, title="Guesses the booking")


def answers(service):
    mailed = guessed(50, prompt="Write to desk@example.com.")
    return [
        service.patterns.list(),
        service.triage([guessed(50), timed_out(51)]),
        service.diagnose(mailed),
        service.releases.regressions("hotel", "1.1"),
        service.releases.risk("hotel", system_prompt=PROMPT),
        service.runs.list(),
        service.stats(),
    ]


def test_a_memory_moves_to_postgres_and_back_with_equal_answers(embedded, postgres_url, tmp_path):
    fill(embedded)
    embedded.maintenance.export(tmp_path / "out.jsonl")

    with Failgraph(postgres_url) as served, Failgraph(tmp_path / "back") as back:
        served.maintenance.restore(tmp_path / "out.jsonl")
        served.maintenance.export(tmp_path / "back.jsonl.gz")
        back.maintenance.restore(tmp_path / "back.jsonl.gz")

        assert answers(embedded) == answers(served) == answers(back)
    assert all_nodes(tmp_path / "store") == all_nodes(tmp_path / "back")


@pytest.mark.parametrize(
    ("damage", "error", "cause"),
    [
        (lambda lines: lines[:-1], InvalidInput, "cut short"),
        (lambda lines: [*lines[:20], b"{broken", *lines[21:]], InvalidInput, "line 21"),
        (lambda lines: [b'{"failgraph_export": 99}', *lines[1:]], IncompatibleStore, "format 99"),
        (lambda lines: [gzip.compress(b"x")], InvalidInput, "line 1"),
    ],
)
def test_a_damaged_export_is_refused_whole(embedded, tmp_path, damage, error, cause):
    embedded.ingest(guessed(1))
    export = tmp_path / "out.jsonl"
    embedded.maintenance.export(export)
    export.write_bytes(b"\n".join(damage(export.read_bytes().splitlines())))

    with Failgraph(tmp_path / "new") as new, pytest.raises(error, match=cause):
        new.maintenance.restore(export)

    assert {kind.label for kind, nodes in all_nodes(tmp_path / "new").items() if nodes} == {"FailureCategory"}


def test_an_import_never_overwrites_runs(embedded, tmp_path):
    embedded.ingest(guessed(1))
    embedded.maintenance.export(tmp_path / "out.jsonl")

    with pytest.raises(Conflict, match="already holds runs"):
        embedded.maintenance.restore(tmp_path / "out.jsonl")


def test_an_empty_store_never_overwrites_a_backup(embedded, tmp_path):
    backup = tmp_path / "backup.jsonl"
    backup.write_text("a good backup")

    with pytest.raises(Conflict, match="holds no runs"):
        embedded.maintenance.export(backup)

    assert backup.read_text() == "a good backup"


def test_an_export_holds_no_destination(embedded, tmp_path):
    added = embedded.destinations.add("http://127.0.0.1:9/hooks/only-we-know")
    embedded.maintenance.export(tmp_path / "out.jsonl")

    written = (tmp_path / "out.jsonl").read_text()
    assert "only-we-know" not in written and added.secret not in written


@pytest.mark.parametrize("keep_keys", [False, True])
def test_imported_keys_work_only_when_asked_and_the_stores_own_stay(embedded, tmp_path, keep_keys):
    embedded.keys.create(name="theirs")
    embedded.keys.revoke(embedded.keys.create(name="revoked").id)
    embedded.maintenance.export(tmp_path / "out.jsonl")

    with Failgraph(tmp_path / "copy") as copy:
        copy.keys.create(name="own")
        copy.maintenance.restore(tmp_path / "out.jsonl", keep_keys=keep_keys)
        working = {key.name for key in copy.keys.list().keys if not key.revoked_at}

    assert working == ({"own", "theirs"} if keep_keys else {"own"})


def test_graphml_leads_from_a_fix_to_the_config_that_failed(embedded, tmp_path):
    fill(embedded)
    embedded.ingest(guessed(70, prompt="A bell \x07 and a NUL \x00 are not XML."))
    embedded.maintenance.export_graphml(tmp_path / "graph.graphml")

    graph = networkx.read_graphml(tmp_path / "graph.graphml")

    def follow(nodes, label, view=graph.succ):
        return {other for node in nodes for other, edge in view[node].items() if edge["label"] == label}

    fixes = {node for node, label in graph.nodes(data="labels") if label == "Fix"}
    causes = follow(follow(fixes, "ADDRESSES"), "PART_OF", graph.pred)
    configs = follow(follow(follow(causes, "CAUSED_BY", graph.pred), "OF"), "USED")
    assert PROMPT in {graph.nodes[config]["system_prompt"] for config in configs}
