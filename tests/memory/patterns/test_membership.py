from failgraph.memory.patterns import drop_unused_causes, merge_patterns
from failgraph.storage.models import Pattern, RootCause
from tests.memory.patterns.memories import TEAM, TIMEOUT, TWICE, TWICE_AGAIN, add_fix, fail, pattern_of, place


def test_an_unused_cause_goes_with_its_pattern_and_the_aliases(tx):
    one, other = place(tx, TWICE), place(tx, TIMEOUT)
    merge_patterns(tx, TEAM, one.pattern_id, other.pattern_id)
    drop_unused_causes(tx, "other", [one.id, other.id])
    assert tx.count(RootCause) == 2
    drop_unused_causes(tx, TEAM, [one.id, other.id])
    assert tx.count(RootCause) == tx.count(Pattern) == 0


def test_the_next_cause_takes_over_from_a_first_that_goes(tx):
    first, used = place(tx, TWICE), fail(tx, TWICE_AGAIN)
    drop_unused_causes(tx, TEAM, [first.id, used.id])
    assert [cause.id for cause in tx.find(RootCause)] == [used.id]
    assert pattern_of(tx, used).title == used.title
    assert place(tx, TWICE).pattern_id == used.pattern_id


def test_a_fix_keeps_its_pattern_for_the_cause_to_return_to(tx):
    cause = place(tx, TWICE)
    add_fix(tx, cause.pattern_id)
    drop_unused_causes(tx, TEAM, [cause.id])
    assert (tx.count(RootCause), tx.count(Pattern)) == (0, 1)
    assert place(tx, TWICE).pattern_id == cause.pattern_id
    assert tx.count(Pattern) == 1
