"""What people decided about a pattern outlasts a change in how its runs are diagnosed."""

import pytest

from failgraph.graph_schema import ValidationLog
from failgraph.memory.diagnoses import record_diagnosis
from failgraph.memory.patterns import (
    describe_pattern,
    follow_rediagnosis,
    is_small_edit,
    list_patterns,
    require_pattern,
    update_pattern,
)
from failgraph.memory.patterns.placement import Drafts
from failgraph.storage.models import FixNode, RunNode
from tests.memory.patterns.memories import TEAM, TWICE, TWICE_AGAIN, add_fix, fail, place, ruled, worded

OLD = ruled("skipped_tool", "get_order", title="Finishes without calling get_order")
OTHER = ruled("no_confirmation", "refund", title="Refunds without asking")
NEW = ruled("unwanted_change", "refund", title="Refunds where passed runs do not")


def rediagnose(tx, cause, verdict, limit=None):
    for node in tx.find(RunNode, root_cause_id=cause.id, limit=limit):
        record_diagnosis(tx, node, verdict, place(tx, verdict), ValidationLog(), Drafts())


def listed(tx):
    return [(one.id, one.title, one.runs, one.muted) for one in list_patterns(tx, TEAM).patterns]


def test_a_pattern_follows_its_runs_with_its_id_fix_name_and_mute(tx):
    cause = fail(tx, OLD, 4)
    pattern_id, fix_id = cause.pattern_id, add_fix(tx, cause.pattern_id)
    update_pattern(tx, TEAM, pattern_id, title="Hasty refunds", muted=True)
    rediagnose(tx, cause, NEW)
    follow_rediagnosis(tx, TEAM)
    assert listed(tx) == [(pattern_id, "Hasty refunds", 4, True)]
    assert tx.get(FixNode, fix_id).pattern_id == place(tx, NEW).pattern_id == pattern_id


def test_it_takes_the_new_title_and_does_not_keep_the_cause_that_was_given_up(tx):
    cause = fail(tx, OLD, 2)
    pattern_id = cause.pattern_id
    rediagnose(tx, cause, NEW)
    follow_rediagnosis(tx, TEAM)
    assert listed(tx) == [(pattern_id, NEW.title, 2, False)]
    assert fail(tx, OLD).pattern_id != pattern_id


def test_two_that_become_one_keep_the_larger_id_and_a_small_mute_hides_nothing(tx):
    small, large = fail(tx, OLD, 1), fail(tx, OTHER, 5)
    small_id, large_id = small.pattern_id, large.pattern_id
    update_pattern(tx, TEAM, small_id, muted=True)
    for cause in (small, large):
        rediagnose(tx, cause, NEW)
    follow_rediagnosis(tx, TEAM)
    assert listed(tx) == [(large_id, NEW.title, 6, False)]
    assert require_pattern(tx, TEAM, small_id).id == large_id


def test_a_pattern_with_runs_of_its_own_keeps_its_id_when_an_older_one_joins(tx):
    older = fail(tx, OLD)
    live_id = fail(tx, NEW, 3).pattern_id
    fail(tx, OLD)
    rediagnose(tx, older, NEW)
    follow_rediagnosis(tx, TEAM)
    assert listed(tx) == [(live_id, NEW.title, 5, False)]


def test_a_pattern_that_keeps_runs_is_left_alone(tx):
    cause = fail(tx, OLD, 4)
    rediagnose(tx, cause, NEW, limit=1)
    follow_rediagnosis(tx, TEAM)
    assert [(title, runs) for _, title, runs, _ in listed(tx)] == [(OLD.title, 3), (NEW.title, 1)]


@pytest.mark.parametrize(
    ("before", "after", "joins"),
    [
        (("tool_error", "get", "cannot reach db.example.com"), ("tool_error", "get", "cannot reach …"), True),
        (("tool_error", "get", "keyerror: …"), ("tool_error", "get", "keyerror: 'timezone'"), "with a fix"),
        (("tests", "bash", None), ("tests", None, "test_login"), "with a fix"),
        (("loop", "get", None), ("loop", None, None), True),
        (("tool_error", "get", "not found"), ("tool_error", "get", "too many requests"), False),
        (("loop", "get", None), ("stall", "get", None), False),
    ],
)
@pytest.mark.parametrize("fixed", [False, True])
def test_todays_fingerprint_joins_the_pattern_that_format_1_gave_the_failure(tx, before, after, joins, fixed):
    old = fail(tx, ruled(*before, title="Before"))
    old.outdated = True
    tx.put(old)
    if fixed:
        add_fix(tx, old.pattern_id)
    assert (place(tx, ruled(*after, title="After")).pattern_id == old.pattern_id) is (
        fixed if joins == "with a fix" else joins
    )


def test_each_cause_says_why_it_is_in_its_pattern(tx):
    first = fail(tx, TWICE, 3)
    fail(tx, TWICE_AGAIN, 2)
    place(tx, worded("It hangs up.", source="person"), pattern_id=first.pattern_id)
    reasons = [cause.joined_because for cause in describe_pattern(tx, TEAM, first.pattern_id).causes]
    assert reasons[0] is None
    assert reasons[1].startswith(f"It says what {first.id} says")
    assert reasons[2] == "A person put it here."


def test_a_slip_of_the_pen_founds_no_pattern(tx):
    first = place(tx, "It cancels the reservation without checking the insurance.")
    assert (
        place(tx, "It cancels the reservation without checking the insurence.").pattern_id == first.pattern_id
    )


@pytest.mark.parametrize(
    ("after", "small"),
    [
        ("It books the meeting in the wrong room, again.", True),
        ("The agent books the weekly meeting in the wrong room.", True),
        ("It books the meeting in the wrong week.", False),
        ("It books the meeting in the room twice.", False),
        ("It never reads the calendar.", False),
    ],
)
def test_a_small_edit_leaves_the_cause_as_it_is(after, small):
    assert is_small_edit("It books the meeting in the wrong room.", after) is small


def test_patterns_that_were_kept_apart_by_tool_are_joined_with_their_ids_names_and_fixes(tx):
    causes = [fail(tx, ruled("made_up", tool, tool)) for tool in ("mail", "invite", "assign")]
    first, named, muted = ids = [cause.pattern_id for cause in causes]
    for cause in causes:
        cause.fingerprint = cause.fingerprint.model_copy(update={"error": "address"})
    tx.put(*causes)
    update_pattern(tx, TEAM, named, title="Mine")
    update_pattern(tx, TEAM, muted, muted=True)
    fix = add_fix(tx, named)

    follow_rediagnosis(tx, TEAM)

    found = [require_pattern(tx, TEAM, one) for one in ids]
    assert [(one.id, one.muted) for one in found] == [(first, False), (first, False), (muted, True)]
    assert (found[0].title, tx.get(FixNode, fix).pattern_id) == ("Mine", first)
