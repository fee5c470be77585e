from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from failgraph.graph_schema import IncompatibleStore
from failgraph.memory.index import FaissIndex
from failgraph.memory.matching import Matcher, exemplars, forget_exemplars, matcher
from failgraph.storage.models import Exemplar
from tests.embedders import real_embedder
from tests.memory.matching.shop_runs import refund_failed, refunded, refunded_twice

THINGS = ["lamp", "sofa", "bicycle", "piano", "teapot", "jacket"]


def stored_ids(memory):
    with memory.store.read() as tx:
        return {exemplar.id for exemplar in tx.find(Exemplar)}


@pytest.mark.parametrize("removals_listed", [1, 256])
def test_another_process_follows_what_is_remembered_and_forgotten(
    memory_on_each_store, monkeypatch, removals_listed
):
    monkeypatch.setattr(exemplars, "_REMOVALS_LISTED", removals_listed)
    memory = memory_on_each_store
    other = Matcher(memory.store, real_embedder(), FaissIndex())
    other.refresh("default")
    for number in range(3):
        memory.add(refund_failed(number), "gateway", step=4)
    assert len(memory.match(refund_failed(9), matcher=other).matches[0].similar_run_ids) == 3
    with memory.store.write() as tx:
        forget_exemplars(tx, ["run1", "run3", "never stored"])
    assert stored_ids(memory) == {"run2"}
    assert memory.match(refund_failed(9), matcher=other).matches[0].similar_run_ids == ["run2"]


def test_remembering_a_run_again_replaces_it(memory):
    memory.add(refund_failed(1), "old", step=4, run_id="same")
    memory.matcher.refresh("default")
    new = memory.add(refund_failed(1), "new", step=4, run_id="same")
    assert [match.pattern_id for match in memory.match(refund_failed(2)).matches] == [new]


def test_copies_do_not_crowd_out_variety(memory_on_each_store):
    memory = memory_on_each_store
    memory.add(refund_failed(0, "Return my piano"), "gateway", step=4, run_id="rare")
    for number in range(8):
        memory.add(refund_failed(number), "gateway", step=4)
    assert stored_ids(memory) == {"rare", "run4", "run5", "run6", "run7", "run8"}


def test_a_full_pool_keeps_the_latest_runs_and_every_correction(memory, monkeypatch):
    monkeypatch.setattr(exemplars, "FAILED_ROOM", 2)
    memory.add(refund_failed(0), "gateway", step=4, source="person", run_id="corrected")
    for thing in THINGS:
        memory.add(refund_failed(1, f"Return my {thing}"), "gateway", step=4, run_id=thing)
    assert stored_ids(memory) == {"corrected", "teapot", "jacket"}


def test_a_restart_gives_the_same_answer_and_embeds_nothing(memory):
    for number in range(24):
        memory.add(refund_failed(number, THINGS[number % 2]), f"cause{number % 3}", step=4)
        memory.add(refunded(number))
        memory.matcher.refresh("default")
    embedded = []

    def embed(texts):
        embedded.extend(texts)
        return real_embedder().embed(texts)

    restarted = Matcher(memory.store, SimpleNamespace(name=real_embedder().name, embed=embed), FaissIndex())
    assert memory.match(refund_failed(99), matcher=restarted) == memory.match(refund_failed(99))
    assert embedded == []


def test_another_model_or_signature_version_is_refused_until_a_reset(memory, monkeypatch):
    memory.add(refunded(1))
    other = Matcher(memory.store, SimpleNamespace(name="other-model"), FaissIndex())
    with pytest.raises(IncompatibleStore, match=r"other-model.*failgraph reindex"):
        other.refresh("default")
    with monkeypatch.context() as patch:
        patch.setattr(matcher, "SIGNATURE_VERSION", 99)
        with pytest.raises(IncompatibleStore, match=r"version 99.*failgraph reindex"):
            memory.matcher.refresh("default")
    with memory.store.write() as tx:
        other.reset(tx)
    other.refresh("default")
    assert stored_ids(memory) == set()
    with pytest.raises(IncompatibleStore):
        memory.add(refunded(2))


def test_threads_match_while_others_remember(memory):
    pattern = memory.add(refunded_twice(0), "twice", step=6)

    def work(number):
        memory.add(refunded_twice(number), "twice", step=6)
        return memory.known(refunded_twice(100 + number))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(24))) == {pattern}
