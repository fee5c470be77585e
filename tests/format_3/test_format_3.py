"""A store and an export that format 3 wrote. Every later version must open them as they are."""

import gzip
from pathlib import Path

from alembic import command

from failgraph import Failgraph
from tests.format_3.write import migrating
from tests.made_up import CURE, guessed
from tests.stored import assert_whole, on_both_databases

HERE = Path(__file__).parent


def assert_remembered(location):
    assert_whole(location)
    with Failgraph(location) as service:
        [match] = service.triage(guessed(50)).results[0].matches[:1]
        assert (match.title, [fix.description for fix in match.fixes]) == ("Guesses the booking", [CURE])
        assert service.runs.list(tag=["plan=free"], environment="staging").total == 2
        assert [run.external_id for run in service.runs.list(search="rooms timed").runs] == ["r70"]
        assert service.runs.delete_all(user="ada@example.com").deleted == 1
        assert service.runs.list(search="rooms timed").total == 0


def test_the_revisions_bring_the_store_to_the_models():
    """If this fails, run `make migration`."""
    with migrating() as config:
        command.check(config)


def test_the_store_opens_whole(tmp_path):
    (tmp_path / "failgraph.db").write_bytes(gzip.decompress((HERE / "failgraph.db.gz").read_bytes()))
    assert_remembered(tmp_path)


@on_both_databases
def test_the_export_imports_whole(store_location):
    with Failgraph(store_location) as service:
        service.maintenance.restore(HERE / "export.jsonl.gz")

    assert_remembered(store_location)
