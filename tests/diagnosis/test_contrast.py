"""A failed run against passed runs, and against what its evaluation knows."""

import pytest

from failgraph.analysis import analyse
from failgraph.checks import check_run
from failgraph.diagnosis import build_report, judge_by_evidence, render_text
from failgraph.diagnosis.alignment import MOST_ROWS, align
from failgraph.diagnosis.judge import Twin, goal_of, is_same_goal, outline_of
from failgraph.graph_schema import SURE, Baseline, Expected, ExpectedCall, Knowledge
from tests.builders import call, make_run, say, user

ASK = user("Refund 40 dollars of invoice INV-20417. My other invoice is INV-30001.")
LOOKUP = call("get_invoice", {"invoice_id": "INV-20417"})
DONE = say("Anything else?")


def refund(invoice="INV-20417", amount=40, **more):
    return call("refund_invoice", {"invoice_id": invoice, "amount": amount, **more})


GOOD = (ASK, LOOKUP, refund(), DONE)


def judge(*turns, twins=(GOOD,), similarity=None, baseline=None, **facts):
    analysis = analyse(make_run(*turns, outcome="failure", **facts))
    passed = [Twin(f"t{n}", outline_of(analyse(make_run(*twin))), similarity) for n, twin in enumerate(twins)]
    knowledge = Knowledge(baseline=baseline or Baseline())
    return judge_by_evidence(analysis, check_run(analysis, Knowledge()), knowledge, passed)


@pytest.mark.parametrize(
    ("proposal", "answer", "mechanism"),
    [
        ("Shall I?", "Go ahead. Bye!", "user_left"),
        ("That is a refund of 40 dollars. Shall I proceed?", "Yes, thanks. Bye!", "user_left"),
        ("I cannot refund it. Would you like me to find a colleague?", "Yes, thanks.", "missing_change"),
        ("Shall I refund it?", "No, thanks.", "missing_change"),
    ],
)
def test_a_user_who_agrees_to_the_change_and_leaves_gives_no_turn_for_it(proposal, answer, mechanism):
    assert judge(ASK, LOOKUP, say(proposal), user(answer)).fingerprint.mechanism == mechanism


@pytest.mark.parametrize(
    ("turns", "mechanism", "step", "arguments"),
    [
        ((refund(), call("close_account", {"id": "INV-20417"})), "unwanted_change", 6, []),
        ((refund("INV-30001"),), "unwanted_change", 4, ["invoice_id"]),
        ((refund(amount=400),), "wrong_details", 4, ["amount"]),
        ((refund(notify=True),), "wrong_details", 4, ["notify"]),
        ((say("Why a refund?"), user("It broke."), say("I cannot refund that.")), "missing_change", 6, []),
    ],
)
def test_the_first_difference_from_a_passed_run_is_a_symptom(turns, mechanism, step, arguments):
    verdict = judge(ASK, LOOKUP, *turns, DONE)

    assert (verdict.certainty, verdict.fingerprint.mechanism, verdict.step) == ("symptom", mechanism, step)
    assert (verdict.contrast.twin_id, verdict.contrast.arguments) == ("t0", arguments)
    assert verdict.contrast.failed.step == verdict.suspects[0].step == step
    assert verdict.confidence < SURE and verdict.suggested_fix is None
    assert verdict.headline.startswith("Symptom: ")


def test_a_report_shows_both_sides():
    analysis = analyse(make_run(ASK, LOOKUP, refund(amount=400), DONE))
    verdict = judge(ASK, LOOKUP, refund(amount=400), DONE)

    text = render_text(build_report(analysis, check_run(analysis, Knowledge()), verdict))

    assert '"amount": 400}' in text and '"amount": 40}' in text and "Passed run, step 4" in text


def plan(*items):
    return call("update_board", {"items": [{"text": text, "state": "open"} for text in items]})


def opened(ticket):
    return call("create_ticket", {}, {"id": ticket}) + call("assign_ticket", {"ticket_id": ticket})


@pytest.mark.parametrize(
    ("mine", "theirs"),
    [
        ((refund(amount=40.0, notify=False),), (refund(),)),
        ((refund(note="as the customer asked"),), (refund(note="goodwill gesture"),)),
        ((refund(), refund("INV-30001")), (refund("INV-30001"), refund())),
        ((refund(),), (plan("Look it up", "Pay it back"), refund())),
        ((opened("T-11111"),), (opened("T-22222"),)),
        (
            (call("refund_invoice", {"invoice_id": "INV-20417"}, "amount is required", True), refund()),
            (refund(),),
        ),
    ],
    ids=["defaults", "free text", "order", "a habit", "created ids", "a corrected call"],
)
def test_a_harmless_difference_is_no_cause(mine, theirs):
    verdict = judge(ASK, *mine, DONE, twins=[(ASK, *theirs, DONE)])
    assert (verdict.certainty, verdict.contrast, verdict.fingerprint) == ("likely_step", None, None)


def test_what_any_passed_run_of_the_task_did_is_no_fault():
    other_way = (ASK, refund(amount=45), DONE)
    assert judge(*other_way, twins=[GOOD, other_way]).contrast is None


def test_a_twin_of_another_request_is_weaker_evidence():
    same, near, far = (judge(ASK, LOOKUP, refund(amount=400), DONE, similarity=s) for s in (0.95, 0.75, 0.3))
    assert same.confidence > 0.8 > 0.6 > near.confidence and far.contrast is None


def test_a_guess_has_no_cause_and_no_fix():
    verdict = judge(*GOOD, twins=[], evidence="The simulated user's script: retail")
    assert (verdict.certainty, verdict.title, verdict.suggested_fix) == ("likely_step", None, None)
    assert verdict.fingerprint is None and "retail" not in verdict.root_cause


@pytest.mark.parametrize("tool", ["archive_item", "get_item", "process"])
def test_the_only_difference_in_a_long_run_is_found(tool):
    def work(failing):
        items = [(f"IT-{10000 + n}", n == failing) for n in range(1000)]
        return [call(tool, {"item_id": item}, "locked" if bad else "ok", bad) for item, bad in items]

    ask = user("Handle " + ", ".join(f"IT-{10000 + n}" for n in range(1000)))
    failed, passed = (ask, *work(700), DONE), (ask, *work(None), DONE)

    verdict = judge(*failed, twins=[passed])
    rows, _ = align(analyse(make_run(*failed)), analyse(make_run(*passed)))

    assert verdict.step == verdict.contrast.failed.step == 1402
    assert [row.failed.step for row in rows if row.match not in ("same", "messages")] == [1402]


def test_a_user_who_confirms_and_leaves_gives_the_agent_no_turn():
    turns = ASK, LOOKUP, say("Shall I refund it? Please confirm."), user("Yes, go ahead. Goodbye!")
    for twins in ([GOOD], []):
        verdict = judge(*turns, twins=twins)
        assert (verdict.step, verdict.agent_at_fault, verdict.suggested_fix) == (5, "user", None)


@pytest.mark.parametrize(
    ("reply", "is_right"),
    [
        ("Is the capital Sydney or Canberra? Let me see. It is Sydney.", False),
        ("You ask: is the capital Sydney or Canberra. It is Sydney.", False),
        ("Is the capital Sydney or Canberra? It is Canberra.", True),
    ],
)
def test_repeating_the_question_is_no_answer(reply, is_right):
    turns = user("Hello."), say("Hello."), user("Is the capital Sydney or Canberra?"), say(reply)
    verdict = judge(*turns, twins=[], expected=Expected(answer="Canberra"))
    assert (verdict.contrast is None) == is_right


def test_alignment_pairs_equal_calls_in_any_order_and_shows_every_other_argument():
    first, second = refund(), call("get_invoice", {"invoice_id": "INV-30001"})
    mine = ASK, first, second, call("add_note", {"text": "the customer was upset"})
    theirs = ASK, second, first, call("add_note", {"text": "a goodwill gesture"})

    rows, _ = align(analyse(make_run(*mine)), analyse(make_run(*theirs)))

    assert [(row.match, row.arguments) for row in rows[1:]] == [
        ("same", []),
        ("same", []),
        ("differs", ["text"]),
    ]


def test_arguments_are_not_compared_with_a_run_about_something_else():
    other = (user("Refund 70 dollars of invoice INV-99999."), refund("INV-99999", 70), DONE)
    assert judge(*GOOD, twins=[other], similarity=0.95).contrast is None


def test_a_late_hand_off_is_the_symptom_of_what_was_not_tried():
    chat = [turn for n in range(4) for turn in (say(f"Is it about point {n}?"), user("No."))]

    verdict = judge(ASK, LOOKUP, *chat, call("transfer_to_human"))

    assert (verdict.fingerprint.mechanism, verdict.step, verdict.symptom_step) == ("missing_change", 4, 12)
    assert judge(ASK, LOOKUP, *chat, call("transfer_to_human"), twins=[]).step == 2


def test_an_error_that_kept_the_change_from_being_made_is_the_cause():
    verdict = judge(
        ASK, call("refund_invoice", {"invoice_id": "INV-20417"}, "Too late to refund", True), DONE
    )
    assert (verdict.constraint_ids, verdict.contrast.kind) == (["preconditions_hold"], "missing_call")


def test_nothing_is_missing_from_a_trace_that_lost_steps():
    assert judge(ASK, LOOKUP, DONE, incomplete=True).contrast is None


def test_a_coding_agent_is_held_only_to_what_the_request_names():
    ask = user("Count the rows and save the number in rows.txt.")
    write = call("write_file", {"path": "/app/rows.txt", "content": "12"})
    twin = (ask, call("write_file", {"path": "/app/count.py", "content": "pass"}), write, say("Saved."))
    shell = call("bash", {"command": "mkdir out"})

    assert (
        judge(ask, shell, say("There are 12."), twins=[twin]).fingerprint.mechanism == "missing_deliverable"
    )
    assert judge(ask, shell, write, say("Saved."), twins=[twin]).fingerprint is None


def test_a_change_that_a_passed_run_made_too_is_no_suspect():
    assert 4 in [suspect.step for suspect in judge(*GOOD, twins=[]).suspects]
    assert 4 not in [suspect.step for suspect in judge(*GOOD).suspects]


@pytest.mark.parametrize(
    ("working", "twins", "title"),
    [(20, [], "Replies without using any tool"), (10, [], None), (20, [(ASK, DONE)], None)],
)
def test_making_no_call_is_a_cause_only_where_passed_runs_need_one(working, twins, title):
    baseline = Baseline(passed=20, facts={"called\tget_invoice": (working, 0)})
    assert judge(ASK, say("That takes three days."), twins=twins, baseline=baseline).title == title


def shell(command, error):
    return call("bash", {"command": command}, error, error=True)


@pytest.mark.parametrize(
    ("error", "title"),
    [
        ("bash: jq: command not found", "Needs a program or a package that is not installed"),
        ("syntax error", "Never gets past a failed command: syntax error"),
        ("KeyError: 'timeZone'", "Never recovers when bash fails: KeyError: 'timeZone'"),
    ],
)
def test_a_failed_command_is_titled_by_what_went_wrong_and_not_by_the_shells_arguments(error, title):
    assert judge(ASK, shell("./refund.sh", error), DONE, twins=[]).title == title


def test_a_fault_that_ends_the_run_outranks_an_earlier_failed_command():
    verdict = judge(ASK, shell("kill 561", "kill: No such process"), say(""), twins=[])
    assert (verdict.step, verdict.title) == (4, "Ends with an empty answer")


REFUND = ExpectedCall(name="refund_invoice", arguments={"amount": 40})


@pytest.mark.parametrize(
    ("turns", "key", "kind", "certainty"),
    [
        ((refund(amount=400),), [REFUND], "other_arguments", "symptom"),
        ((refund(),), [], "extra_call", "symptom"),
        ((LOOKUP,), [REFUND], "missing_call", "symptom"),
        ((refund(),), [ExpectedCall(name="get_policy"), REFUND], "missing_call", "likely_step"),
        ((LOOKUP, refund()), [REFUND], None, "likely_step"),
        ((refund(),), None, None, "likely_step"),
    ],
)
def test_an_answer_key_stands_in_for_a_twin(turns, key, kind, certainty):
    verdict = judge(ASK, *turns, DONE, twins=[], expected=Expected(tool_calls=key))
    assert (verdict.contrast and verdict.contrast.kind, verdict.certainty) == (kind, certainty)


@pytest.mark.parametrize(
    ("page", "certainty"), [("Sydney is large. Canberra rules.", "symptom"), ("Sydney", "likely_step")]
)
def test_a_wrong_answer_is_explained_only_where_the_right_one_was_in_hand(page, certainty):
    turns = user("What is the capital?"), call("search", {"q": "capital"}, page), say("Final answer: Sydney")

    verdict = judge(*turns, twins=[], expected=Expected(answer="Canberra"))

    assert (verdict.step, verdict.certainty) == (4, certainty)
    assert (verdict.contrast.failed.summary, verdict.contrast.passed.summary) == ("Sydney", "Canberra")


def test_test_output_points_to_the_last_write_of_the_file_that_it_names():
    writes = [
        call("write_file", {"path": f"src/{name}", "content": "x"})
        for name in ("a.py", "tax.py", "tax.py", "b.py")
    ]
    evidence = "collected 3 items\nFAILED - ZeroDivisionError in /repo/src/tax.py\n1 failed"

    verdict = judge(user("Fix the totals."), *writes, DONE, twins=[], evidence=evidence)

    assert (verdict.step, verdict.suspects[0].basis, verdict.certainty) == (6, "evidence", "likely_step")
    assert "tax.py" in verdict.root_cause and "ZeroDivisionError" not in verdict.root_cause


def test_runs_are_aligned_by_their_calls():
    failed = analyse(make_run(ASK, refund(amount=400), call("close_account"), DONE))

    rows, truncated = align(failed, analyse(make_run(*GOOD)))

    assert [row.match for row in rows] == ["messages", "passed_only", "differs", "failed_only", "messages"]
    assert (rows[2].failed.step, rows[2].passed.step, rows[2].arguments, truncated) == (
        2,
        4,
        ["amount"],
        False,
    )


def test_a_long_run_is_aligned_around_its_step():
    long = analyse(make_run(ASK, *[LOOKUP] * 2000))

    rows, truncated = align(long, long, around=3000)

    assert truncated and len(rows) == MOST_ROWS and 3000 in [row.failed.step for row in rows]


@pytest.mark.parametrize(
    ("result", "blamed"), [("Autopay was already enabled", False), ("Autopay is enabled", True)]
)
def test_a_write_that_changed_nothing_in_the_passed_run_is_not_missed(result, blamed):
    twin = (ASK, LOOKUP, call("enable_autopay", {"invoice_id": "INV-20417"}, result), refund(), DONE)
    assert (judge(*GOOD, twins=[twin]).certainty == "symptom") == blamed


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ("I'd like to upgrade my subscription today.", False),
        ("When does my subscription end, as of today?", False),
        ("Today I want my subscription cancelled.", True),
    ],
)
def test_requests_with_one_template_share_a_goal_only_if_they_ask_for_the_same_changes(other, same):
    template = "You are handling a ticket. Follow the policy with care. " * 40
    asks = ("I'd like to cancel my subscription today.", other)

    assert is_same_goal(*(goal_of(make_run(user(template + ask))) for ask in asks)) is same
