import random

import pytest

from failgraph.graph_schema import InvalidInput, NotFound
from failgraph.memory.order import hotfixes, ordered, release_order, set_release_order


@pytest.mark.parametrize(
    "names",
    [
        "1.2.0 1.9.0 1.10.0 2 10.0",
        "v1.9 1.10.0 V1.11 release-1.12 release/v1.13",
        "app@1.9.0 app@1.10.0 @shop/app@v2.0.0",
        "1.2.3 1.2.3.4 1.2.3.10 1.2.4",
        "2025.12.31 2026.1.5 2026.01.05-2 2026-01-20 20260201 2026-02-01T09:30:00Z 2026-10-01",
        "2026-W09 2026-W10",
        "0.9 1.0.dev3 1.0.0-alpha 1.0a2 1.0.0-beta.2 1.0.0-beta.11 1.0rc1 1.0.0-RC.2 1.0.0 1.0.post1 1.0.1",
        "1.0rc1.dev2 1.0rc1 1.0 1.0.post1.dev1 1.0.post1",
        "1.2.0 1.2.0-hotfix 1.2.0-hotfix.2 1.2.1",
        "1.2.0 1.2.0-5-gabc1234 1.2.0-12-g0fe1234",
        "build-9 build-10 build100",
        "9 10 v11",
    ],
)
def test_versions_are_ordered_however_they_arrive(names):
    names = names.split()
    assert ordered(names[::-1]) == names
    assert ordered(random.Random(1).sample(names, len(names))) == names


@pytest.mark.parametrize(
    "names",
    [
        "f00dfee 9876543 12b3456 1234567 a123456 0e12345 00c0ffe",
        "main-9876543 main-3f2a1bc main-1234567",
        "1.2.0-9876543 1.2.0-1234abc 1.2.0-a123456 1.2.0+b7",
        "pr-20 pr-12 PR7 23/merge 19/merge",
        "gpt-4.1 claude-3.5 baseline",
        "12-31-2025 01-05-2026",
        "25.12.2025 01.01.2026",
        "12/20/2025 01/05/2026",
        "zebra apple " + "9" * 5000,
    ],
)
def test_other_names_stay_as_first_seen(names):
    assert ordered(names.split()) == names.split()


def test_a_hash_keeps_its_place_among_versions():
    assert ordered(["1.0", "abc1234", "2.0", "1.5", "def5678"]) == ["1.0", "abc1234", "1.5", "2.0", "def5678"]


def test_unlisted_releases_fall_in_around_a_chosen_order():
    assert ordered(["0.9", "1.0", "2.0", "3.0"], ["2.0", "gone", "1.0"]) == ["0.9", "2.0", "1.0", "3.0"]


def test_only_a_late_patch_of_a_line_that_was_once_the_newest_is_a_hotfix():
    assert list(hotfixes(["1.9.0", "1.9.1", "1.10.0", "1.9.2", "1.10.1"])) == ["1.9.2"]
    assert not hotfixes(["1.10.0", "1.9.1", "1.9.0"])


def test_a_user_sets_and_resets_the_order(shop):
    for name in ("bbb", "aaa", "ccc"):
        shop.ship(name, 1)
    for chosen, expected in ((["aaa", "bbb"], ["aaa", "bbb", "ccc"]), ([], ["bbb", "aaa", "ccc"])):
        with shop.store.write() as tx:
            set_release_order(tx, "default", "host", chosen)
            assert release_order(tx, "default", "host") == expected


@pytest.mark.parametrize(("names", "error"), [(["1.0", "1.O"], NotFound), (["1.0", "1.0"], InvalidInput)])
def test_a_mistyped_order_is_refused(shop, names, error):
    shop.ship("1.0", 1)
    with pytest.raises(error), shop.store.write() as tx:
        set_release_order(tx, "default", "host", names)
