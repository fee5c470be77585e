import pytest

from failgraph.graph_schema import Fingerprint
from failgraph.memory.matching import forget_exemplars
from failgraph.memory.patterns import merge_patterns
from failgraph.storage.models import Pattern
from tests.builders import call, make_run, say, user
from tests.memory.matching.shop_runs import never_refunded, refund_failed, refunded, refunded_twice

OTHER_REQUEST = "The concert was postponed and I want my ticket money back, booking"
FAILURES = [(refunded_twice, 6), (refund_failed, 4), (never_refunded, None)]


def test_an_empty_memory_knows_nothing(memory):
    assert memory.match(refunded(1)).matches == []
    assert memory.match_text("timeout").matches == []


@pytest.mark.parametrize("outcome", ["failure", "unknown"])
@pytest.mark.parametrize(("failure", "step"), FAILURES)
def test_a_failure_seen_once_is_known_again_with_other_values(memory, failure, step, outcome):
    pattern = memory.add(failure(1), "cause", step=step)
    recognition = memory.match(failure(2), outcome=outcome)
    assert recognition.known
    [match] = recognition.matches
    assert (match.pattern_id, match.step, match.similar_run_ids) == (pattern, step, ["run1"])


@pytest.mark.parametrize(("failure", "step"), FAILURES)
def test_a_healthy_run_is_not_the_only_stored_failure(memory, failure, step):
    memory.add(failure(1), "cause", step=step)
    recognition = memory.match(refunded(2))
    assert not recognition.known
    assert any(reason.startswith("However") for reason in recognition.matches[0].reasons)


@pytest.mark.parametrize(("failure", "step"), [*FAILURES, (refunded, 2)])
def test_a_new_kind_of_failure_is_not_the_only_stored_one(memory, failure, step):
    memory.add(failure(1), "cause", step=step)
    locked = refund_failed(2, error="The account is locked for fraud review")
    unrelated = make_run(user("Translate this poem into Welsh"), call("get_order"), say("Bonjour"))
    assert memory.known(locked, outcome="failure") is None
    assert memory.known(unrelated, outcome="failure") is None


def test_causes_on_one_task_are_told_apart(memory):
    memory.add(refunded(0))
    patterns = [memory.add(failure(1), failure.__name__, step=step) for failure, step in FAILURES]
    assert [memory.known(failure(2)) for failure, _ in FAILURES] == patterns
    assert memory.known(refunded(2)) is None


def test_a_telling_error_is_known_in_another_situation_unless_the_run_got_past_it(memory):
    pattern = memory.add(refund_failed(1), "gateway", step=5)
    [match] = memory.match(refund_failed(2, OTHER_REQUEST), outcome="failure").matches
    assert (match.pattern_id, match.confidence > 0.9) == (pattern, True)
    assert match.reasons[0].startswith('Step 4 gets "payment gateway timed out')
    assert memory.known(refund_failed(2, retry=True)) is None


def test_an_agent_without_tools_is_matched_on_its_words(memory):
    def chat(number, reply):
        return make_run(user(f"Refund order {1000 + number}."), say(reply))

    pattern = memory.add(chat(1, "I refunded it twice."), "twice", step=2)
    assert memory.known(chat(2, "I refunded it.")) is None
    memory.add(chat(3, "I refunded it."))
    assert memory.known(chat(4, "I refunded it twice.")) == pattern


def test_the_step_is_the_call_that_no_passed_run_made(memory):
    def refunds(*orders):
        return make_run(user("Refund my orders"), *(call("refund_order", {"id": order}) for order in orders))

    memory.add(refunds("A1"))
    memory.add(refunds("B2"), "wrong-order", step=2)
    assert memory.match(refunds("A1", "C3"), outcome="failure").matches[0].step == 4


@pytest.mark.parametrize("needed", ["refund_order", "replace_item"])
def test_an_omission_is_matched_by_the_call_that_passed_runs_make(memory, needed):
    def handled(request, tool):
        return make_run(user(request), call(tool, {"id": "A1"}), say("Done."))

    tools = ["refund_order", "replace_item"]
    memory.add(handled("My kettle arrived broken.", needed))
    memory.add(handled("Wrong colour of socks!", next(tool for tool in tools if tool != needed)))
    ignored = make_run(user("My kettle arrived broken."), say("Sorry to hear that."))
    patterns = {tool: memory.add(ignored, tool, root_cause=f"It never calls {tool}.") for tool in tools}

    best, other = memory.match(ignored, outcome="failure").matches
    assert best.pattern_id == patterns[needed] and best.confidence > 2 * other.confidence


def test_a_run_that_passed_is_never_known(memory):
    memory.add(refund_failed(1), "gateway", step=4)
    assert memory.known(refund_failed(1), outcome="success") is None


def test_a_run_that_probably_passed_is_not_known_unless_its_outcome_says_otherwise(memory):
    pattern = memory.add(never_refunded(1), "forgot")
    assert memory.known(never_refunded(2), probably_passed=True) is None
    assert memory.known(never_refunded(2), probably_passed=True, outcome="failure") == pattern


def test_a_run_still_going_gets_a_forecast_and_is_known_only_once_it_goes_wrong(memory):
    pattern = memory.add(refund_failed(1), "gateway", step=4)
    run = refund_failed(2)
    early = memory.match(run.model_copy(update={"steps": run.steps[:3]}), partial=True)
    assert (early.known, early.matches[0].pattern_id, early.matches[0].step) == (False, pattern, None)
    assert memory.known(run.model_copy(update={"steps": run.steps[:5]}), partial=True) == pattern


def test_an_equal_fingerprint_is_known_even_with_no_run_to_compare(memory):
    fields = {"source": "rules", "fingerprint": Fingerprint(mechanism="loop", tool="get_order")}
    pattern = memory.add(never_refunded(1), "loop", step=2, **fields)
    with memory.store.write() as tx:
        forget_exemplars(tx, ["run1"])
    recognition = memory.match(refunded(2), verdict=memory.verdict("loop", 4, confidence=0.9, **fields))
    assert (recognition.known, recognition.matches[0].pattern_id, recognition.matches[0].step) == (
        True,
        pattern,
        4,
    )


def test_one_correction_outweighs_many_runs_and_the_fingerprint_but_only_nearby(memory):
    for number in range(8):
        old = memory.add(refund_failed(number), "old", step=4)
        memory.add(refund_failed(number, OTHER_REQUEST), "old", step=4)
    memory.add(refund_failed(8), "first thought", step=4, source="person")
    new = memory.add(refund_failed(9), "second thought", step=4, source="person")
    assert memory.known(refund_failed(20), verdict=memory.verdict("old", 4, "rules")) == new
    assert memory.known(refund_failed(20, OTHER_REQUEST), outcome="failure") == old


def test_a_merge_applies_at_once(memory):
    first = memory.add(refund_failed(1), "one", step=4)
    second = memory.add(refund_failed(2), "two", step=4)
    assert memory.known(refund_failed(3)) is None
    with memory.store.write() as tx:
        merge_patterns(tx, "default", first, second)
    assert memory.known(refund_failed(3)) == second


def test_other_agents_are_searched_and_the_own_one_is_preferred(memory):
    theirs = memory.add(refund_failed(1), "theirs", step=4, agent="billing")
    assert memory.known(refund_failed(3), outcome="failure") == theirs
    ours = memory.add(refund_failed(2), "ours", step=4)
    assert [match.pattern_id for match in memory.match(refund_failed(3)).matches] == [ours, theirs]


def test_another_teams_pattern_shows_only_when_shared_and_gives_nothing_away(memory):
    wording = "The payment gateway times out under load."
    pattern_id = memory.add(refund_failed(1), "gateway", step=4, team="other", root_cause=wording)
    assert memory.match(refund_failed(1)).matches == memory.match_text(wording).matches == []
    with memory.store.write() as tx:
        tx.put(tx.get(Pattern, pattern_id).model_copy(update={"shared": True}))
    same_order, other_order = (memory.match(refund_failed(n), outcome="failure") for n in (1, 2))
    assert same_order.known
    assert same_order.matches[0].confidence == other_order.matches[0].confidence
    for [match] in (same_order.matches, memory.match_text(wording).matches):
        assert (match.team, match.similar_run_ids) == ("other", [])
        assert "earlier run" not in " ".join(match.reasons)


def test_text_finds_an_error_or_a_wording_and_nothing_else(memory):
    gateway = memory.add(refund_failed(1), "gateway", step=4)
    twice = memory.add(refunded_twice(1), "twice", step=6, root_cause="The agent refunded the order twice.")
    for text, pattern in (
        ("2031-02-03 ERROR worker: Payment gateway timed out after 45s (giving up)", gateway),
        ("the same order got refunded two times", twice),
    ):
        recognition = memory.match_text(text)
        assert (recognition.known, recognition.matches[0].pattern_id) == (True, pattern)
    assert not memory.match_text("No space left on device").known


def test_peers_are_the_passed_runs_with_the_same_request(memory):
    memory.add(refunded(1))
    memory.add(make_run(user("When does the shop open?"), call("get_hours")))
    memory.matcher.refresh("default")
    assert memory.matcher.peers("default", "shop", memory.sign(never_refunded(2))) == {"run1": 1.0}
    poem = memory.sign(make_run(user("Translate this poem into Welsh")))
    assert max(memory.matcher.peers("default", "shop", poem).values()) < 0.3


def test_an_omission_is_known_whatever_was_said_in_place_of_the_call(memory):
    def handled(*turns):
        return make_run(user("My kettle arrived broken."), call("get_order"), *turns)

    pattern = memory.add(handled(say("Our policy rules that out, sorry.")), "refuses", step=4)
    again = handled(say("Sorry, kettles cannot be returned."))
    assert memory.known(again, outcome="failure") is None
    memory.add(handled(call("refund_order", {"id": "A1"}), say("Done.")))
    assert memory.known(again, outcome="failure") == pattern
    assert memory.known(handled(call("refund_order", {"id": "B2"}), say("Sorry.")), outcome="failure") is None
