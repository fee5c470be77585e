import stat

import pytest

from failgraph.graph_schema import InvalidInput
from failgraph.storage import open_store, store_exists


def test_a_folder_is_created_for_its_user_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    store = open_store(" ~/new/my store?#%20\n")
    folder = tmp_path / "new" / "my store?#%20"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}
    store.close()
    assert {file.name for file in folder.iterdir()} == {"failgraph.db", "reserve"}


@pytest.mark.parametrize(
    ("location", "advice"),
    [
        ("", "must be a folder"),
        ("file.txt", "must be a folder"),
        ("file.txt/inside", "must be a folder"),
        ("~no-such-user-here/store", "home folder"),
        ("me:hunter2@127.0.0.1:5432/failgraph", "postgresql://"),
        ("http://me:hunter2@127.0.0.1:7474", "postgresql://"),
        ("postgresql://me:hunter2%zz@127.0.0.1/failgraph", "percent-encoded"),
        ("bolt://me:hunter2@127.0.0.1", "failgraph import NEO4J_URL"),
    ],
)
def test_a_bad_location_gets_advice_and_no_echo_of_a_password(location, advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file.txt").touch()
    with pytest.raises(InvalidInput, match=advice) as raised:
        open_store(location)
    assert "hunter2" not in str(raised.value)
    assert [path.name for path in tmp_path.iterdir()] == ["file.txt"]


def test_a_postgres_database_holds_a_store_once_one_was_opened(postgres_url):
    assert not store_exists(postgres_url)
    open_store(postgres_url.replace("postgresql:", "postgres:")).close()
    assert store_exists(postgres_url)
