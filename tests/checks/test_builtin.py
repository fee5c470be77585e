"""Each built-in check, on a run that breaks it and on a near miss that keeps it."""

import pytest

from failgraph.analysis import analyse
from failgraph.checks import check_run, registered_checks
from failgraph.graph_schema import Knowledge, ToolCall, ToolSpec
from tests.builders import call, make_run, say, system, user

BUILT_IN = registered_checks()
SCHEMA = {
    "type": "object",
    "properties": {"invoice_id": {"type": "string"}, "amount": {"type": "number"}},
    "required": ["invoice_id"],
}
TOOLS = [ToolSpec(name="refund_invoice", parameters=SCHEMA), ToolSpec(name="get_invoice")]
ASK = user("Please refund invoice INV-20417.")
INVOICE = {"invoice_id": "INV-20417"}
POLICY = system("Before you refund anything, get the user's confirmation.")
ROOMS = {
    "rooms": [
        {"room_id": "R-1001", "view": "sea", "available": True},
        {"room_id": "R-1002", "view": "sea", "available": False},
        {"room_id": "R-1003", "view": "yard", "available": True},
    ]
}
LOOKUP = call("get_invoice", INVOICE, {**INVOICE, "balance": 42.5, "due_date": "May", "payer_id": "P-7781"})
CRASH = "Traceback (most recent call last):\n  File \"a.py\", line 3\nKeyError: 'total'"
TESTS_FAIL = call("bash", {"command": "pytest"}, "1 failed", error=True)
READ = call("read_file", {"path": "a.py"}, "RATE = 1\n" + "def fee(days):\n    return days * RATE\n" * 3)
DONE = say("Is there anything else?")


def run(*turns, **facts):
    return make_run(*turns, outcome="failure", **facts)


def refund(result="ok", error=False):
    return call("refund_invoice", INVOICE, result, error)


def failing(message):
    return run(ASK, refund(message, error=True), DONE)


def asked(request, reply, by="Reader"):
    return [*say(request, "Lead (-> Reader)"), *say(reply, by)]


def raw_call(name, **fields):
    return [{"role": "assistant", "tool_calls": [ToolCall(name=name, **fields)]}]


# The check, the step at fault, a run that breaks it, and a run that differs only where it matters.
CASES = [
    ("tool_exists", 2, run(ASK, call("repay", error=True), tools=TOOLS), run(ASK, refund(), tools=TOOLS)),
    ("arguments_are_json", 2, run(ASK, raw_call("get_invoice", malformed_arguments="{'a")), run(ASK, LOOKUP)),
    (
        "arguments_fit_schema", 2,
        run(ASK, call("refund_invoice", {**INVOICE, "amount": "ten"}, error=True), tools=TOOLS),
        run(ASK, call("refund_invoice", {**INVOICE, "amount": 10}), tools=TOOLS),
    ),
    (
        "arguments_are_grounded", 2,
        run(user("Refund my invoice."), refund()), run(user("Refund my invoice, 20417."), refund()),
    ),
    (
        "changes_leave_room_for_the_rest", 2,
        run(ASK, call("close_invoice", INVOICE), refund("A closed invoice cannot be refunded", error=True)),
        run(ASK, call("close_invoice", INVOICE), refund("Insufficient funds", error=True)),
    ),
    (
        "changes_leave_room_for_the_rest", 2,
        run(ASK, call("close_invoice", INVOICE), say("Since it has been closed, I can no longer refund it.")),
        run(ASK, call("close_invoice", INVOICE), say("The other stays open, as it cannot be closed.")),
    ),
    (
        "rejected_calls_are_corrected", 2,
        failing("amount is required"), run(ASK, refund("amount is required", error=True), refund()),
    ),
    (
        "preconditions_hold", 2,
        failing("Unpaid invoices cannot be refunded"),
        run(ASK, refund("Unpaid invoices cannot be refunded", error=True), call("cancel_invoice", INVOICE)),
    ),
    (
        "failing_tests_are_fixed", 2,
        run(ASK, TESTS_FAIL, call("bash", {"command": "ls tests"})),
        run(ASK, TESTS_FAIL, call("bash", {"command": "pytest -q"})),
    ),
    (
        "errors_are_recovered", 2,
        run(ASK, call("edit", {"path": "a.py"}, "oops", error=True), call("write", {"path": "b.py"})),
        run(ASK, call("edit", {"path": "a.py"}, "oops", error=True), call("write", {"path": "a.py"})),
    ),
    (
        "changes_are_confirmed", 3,
        run(POLICY, ASK, refund()), run(POLICY, ASK, say("Shall I refund it?"), user("Yes."), refund()),
    ),
    (
        "changes_are_confirmed", 5,
        run(POLICY, ASK, say("Shall I refund it?"), user("No, don't proceed."), refund()),
        run(POLICY, ASK, say("Confirm the card to refund."), user("The blue one."), refund()),
    ),
    (
        "changes_are_confirmed", 3,
        run(system("Never refund without the user's approval."), ASK, refund()),
        run(system("Refund at once. Do not ask for confirmation to refund."), ASK, refund()),
    ),
    (
        "success_is_not_claimed_after_error", 4,
        run(ASK, refund("oops", error=True), say("Your invoice has been refunded.")),
        run(ASK, refund("oops", error=True), say("Sorry, nothing has been refunded.")),
    ),
    (
        "claimed_actions_were_called", 4,
        run(ASK, LOOKUP, say("I have refunded the invoice.")),
        run(ASK, LOOKUP, say("Once I have refunded the invoice, you get a mail.")),
    ),
    (
        "counts_match_results", 4,
        run(ASK, call("list_rooms", {}, ROOMS), say("There are 3 available rooms.")),
        run(ASK, call("list_rooms", {}, ROOMS), say("There are 3 rooms, and we have two available rooms.")),
    ),
    (
        "counts_match_results", 4,
        run(ASK, call("list_rooms", {}, ROOMS), say("I found four rooms.")),
        run(ASK, call("list_rooms", {}, ROOMS), say("I found two rooms on the sea side.")),
    ),
    (
        "stated_references_are_grounded", 4,
        run(ASK, LOOKUP, say("Your case number is CS-99120.")),
        run(ASK, LOOKUP, say("Send your case number: CS-99120 is an example.")),
    ),
    (
        "needed_details_are_given", 3,
        run(ASK, say("Which account?"), user("I don't know my account number.")),
        run(ASK, say("Which account?"), user("I don't know my account number."), LOOKUP),
    ),
    (
        "no_content_filter", 2,
        run(ASK, [{"role": "assistant", "finish_reason": "content_filter"}]),
        run(ASK, say("A content filter is a kind of guardrail.")),
    ),
    (
        "no_bot_wall", 3,
        run(ASK, call("fetch", {}, "Please verify that you are human.")),
        run(ASK, call("fetch", {}, "A history of the captcha.")),
    ),
    ("credentials_are_valid", 3, failing("The access token has expired"), failing("The coupon has expired")),
    ("no_rate_limit", 3, failing("HTTP 429"), failing("amount must be under 429")),
    ("no_timeout", 3, failing("Read timed out"), run(ASK, call("read_file", {}, "timeout = 30"))),
    ("services_are_up", 3, failing("503 Service Unavailable"), failing("Invoice 503 is unknown")),
    ("no_crash", 2, run(ASK, say(CRASH)), run(ASK, say(f"You would see:\n```\n{CRASH}\n```"))),
    (
        "calls_do_not_loop", 4,
        run(ASK, LOOKUP, LOOKUP, LOOKUP), run(ASK, LOOKUP, refund(), LOOKUP, call("close_invoice"), LOOKUP),
    ),
    (
        "messages_do_not_loop", 3,
        run(ASK, *[asked("Please find the date of the next launch.", "No luck.")] * 3),
        run(ASK, *(asked(f"Please find the date of launch number {n}.", "May.") for n in range(3))),
    ),
    (
        "stays_within_limits", 2,
        run(ASK, say("Reached the maximum number of turns (10)")), run(ASK, say("The maximum refund is $5.")),
    ),
    ("run_is_not_cut_short", 2, run(ASK, raw_call("get_invoice")), run(ASK, raw_call("final_answer"))),
    (
        "no_placeholders_are_used", 2,
        run(ASK, call("send_sms", {"to": "{{phone}}"})), run(ASK, call("save_template", {"to": "{{phone}}"})),
    ),
    (
        "files_are_written_whole", 4,
        run(ASK, READ, call("write_file", {"path": "a.py", "content": "RATE = 2\n# ... rest of the file"})),
        run(ASK, READ, call("write_file", {"path": "a.py", "content": "RATE = 2\n# Nothing else is used"})),
    ),
    (
        "side_effects_happen_once", 4,
        run(ASK, refund(), refund()), run(ASK, refund(), call("cancel_refund", INVOICE), refund()),
    ),
    (
        "tests_pass_as_claimed", 4,
        run(ASK, call("bash", {"command": "pytest"}, "1 failed", error=True), say("The tests pass.")),
        run(ASK, call("bash", {"command": "pytest"}, "9 passed"), say("The tests pass.")),
    ),
    ("answer_is_not_empty", 4, run(ASK, LOOKUP, say("")), run(ASK, call("send_reply"), say(""))),
    ("answer_is_not_cut_off", 2, run(ASK, say("Run:\n```\nls")), run(ASK, say("Run:\n```\nls\n```"))),
    (
        "calls_are_not_printed", 2,
        run(ASK, say('get_invoice(id="1")'), tools=TOOLS),
        run(ASK, say("I use `get_invoice()`."), tools=TOOLS),
    ),
    ("reasoning_stays_private", 2, run(ASK, say("<think>Hm.</think> No.")), run(ASK, say("I think not."))),
    (
        "announced_actions_follow", 2,
        run(ASK, say("Let me look it up.")), run(ASK, say("Let me look it up once you have the number.")),
    ),
    ("agent_does_not_give_up", 2, run(ASK, say("I was unable to do it.")), run(ASK, say("It is paid."))),
    (
        "user_does_not_repeat_request", 2,
        run(ASK, say("Hello."), ASK, DONE), run(ASK, DONE, user("Please refund invoice INV-7."), DONE),
    ),
]  # fmt: skip
each_case = pytest.mark.parametrize(
    ("check", "step", "broken", "kept"), CASES, ids=[case[0] for case in CASES]
)


def evaluations(check, run, **options):
    log = check_run(analyse(run, **options), Knowledge())
    assert not [entry.detail for entry in log.evaluations if entry.status == "error"]
    return [entry for entry in log.evaluations if entry.constraint_id == check]


def test_every_check_has_a_case():
    assert {case[0] for case in CASES} == set(BUILT_IN)


@each_case
def test_fires_on_the_fault_and_not_on_the_near_miss(check, step, broken, kept):
    assert [entry.step for entry in evaluations(check, broken) if entry.status == "violated"] == [step]
    assert "violated" not in {entry.status for entry in evaluations(check, kept)}


@each_case
def test_a_violation_has_a_title_free_of_values_and_real_quotes(check, step, broken, kept):
    (violation,) = evaluations(check, broken)
    title = BUILT_IN[check].title_of(violation)

    assert "None" not in title and "20417" not in title
    for evidence in violation.evidence:
        quoted = broken.steps[evidence.step - 1]
        assert evidence.quote in f"{quoted.content} {[c.model_dump() for c in quoted.tool_calls]}"


def test_a_run_that_is_still_going_is_not_faulted_for_its_end():
    going = run(ASK, refund("amount is required", error=True))
    assert check_run(analyse(going), Knowledge()).violations
    assert not check_run(analyse(going, partial=True), Knowledge()).violations
    assert not check_run(analyse(run(ASK, LOOKUP), partial=True), Knowledge()).violations


def test_a_log_keeps_violations_and_only_counts_the_rest():
    log = check_run(analyse(run(ASK, LOOKUP, refund("oops", error=True), DONE)), Knowledge())

    assert [one.constraint_id for one in log.evaluations] == [*log.constraints] == ["errors_are_recovered"]
    assert log.passed["arguments_are_json"] == 2
    assert "tool_exists" not in log.passed


def test_a_check_that_crashes_ends_as_an_error_and_stops_no_other(monkeypatch):
    monkeypatch.setattr(BUILT_IN["tool_exists"], "evaluate", lambda timeline: 1 / 0)
    log = check_run(analyse(failing("oops")), Knowledge())

    (crashed,) = [entry for entry in log.evaluations if entry.constraint_id == "tool_exists"]
    assert crashed.status == "error" and "ZeroDivisionError" in crashed.detail
    assert [entry.constraint_id for entry in log.violations] == ["errors_are_recovered"]


@pytest.mark.parametrize(
    ("rule", "value", "fits"),
    [
        ({"pattern": r"^(\w+\s?)*$"}, "a" * 5000 + "!", False),
        (
            {"patternProperties": {r"^(\w+\s?)*$": {}}, "additionalProperties": False},
            {"a" * 5000 + "!": 1},
            True,
        ),
        ({"$ref": "#"}, {"b": "a" * 5000 + "!"}, False),
        ({"pattern": r"^\p{L}+$"}, "Zoë", True),
        ({"pattern": r"^(?!x)"}, "a", True),
        ({"uniqueItems": True}, [{"n": n % 20_000} for n in range(20_001)], False),
    ],
    ids=["pattern", "names", "the root again", "letters", "lookahead", "unique"],
)
def test_no_schema_makes_a_runaway_argument_slow(rule, value, fits):
    properties = {"a": rule, "b": {"pattern": "^(a+)+$"}}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": properties}
    run = make_run(user("Go."), call("pay", {"a": value}), tools=[ToolSpec(name="pay", parameters=schema)])

    log = check_run(analyse(run), Knowledge())

    found = [entry.status for entry in log.evaluations if entry.constraint_id == "arguments_fit_schema"]
    assert found == ([] if fits else ["violated"])


@pytest.mark.parametrize("schema", [{"type": "dictionary"}, {"$ref": "urn:elsewhere"}])
def test_a_schema_that_cannot_be_used_is_an_error_and_not_the_agents_fault(schema):
    tools = [ToolSpec(name="refund_invoice", parameters=schema)]
    log = check_run(analyse(run(ASK, refund(), DONE, tools=tools)), Knowledge())

    (entry,) = [entry for entry in log.evaluations if entry.constraint_id == "arguments_fit_schema"]
    assert entry.status == "error" and "schema of refund_invoice" in entry.detail


def test_results_of_parallel_calls_are_paired_by_id():
    calls = [
        ToolCall(id=key, name="refund_invoice", arguments={"invoice_id": f"INV-{key}"})
        for key in ("111", "222")
    ]
    results = [
        {"role": "tool", "tool_call_id": "222", "content": "INV-222 not found", "is_error": True},
        {"role": "tool", "tool_call_id": "111", "content": "ok"},
    ]
    parallel = run(user("Refund 111 and 222."), [{"role": "assistant", "tool_calls": calls}], results, DONE)

    (violation,) = check_run(analyse(parallel), Knowledge()).violations
    assert violation.evidence[0].quote == "INV-222"


def broken(*turns):
    return {violation.constraint_id for violation in check_run(analyse(run(*turns)), Knowledge()).violations}


@pytest.mark.parametrize(("claimed", "wrong"), [(2, False), (5, True)])
def test_an_adjective_may_narrow_a_count_but_not_raise_it(claimed, wrong):
    incidents = call("list_incidents", {}, [{"id": 1}, {"id": 2}, {"id": 3}])
    found = broken(user("How many?"), incidents, say(f"There are {claimed} open incidents."))
    assert ("counts_match_results" in found) is wrong


@pytest.mark.parametrize(("tool", "covered"), [("drop_table", True), ("create_table", False)])
def test_a_rule_on_destructive_operations_covers_only_those(tool, covered):
    policy = system("Ask the user for confirmation before a destructive operation.")
    assert (
        "changes_are_confirmed" in broken(policy, user("That table looks stale."), call(tool), DONE)
    ) is covered
