"""Made-up runs that a check must prove failed, and healthy ones written to trip it."""

import pytest

from failgraph.analysis import analyse
from failgraph.checks import check_run, registered_checks
from failgraph.graph_schema import Knowledge, ToolCall, ToolSpec
from failgraph.traces.tool_errors import reads_as_error
from tests import builders
from tests.builders import make_run, say, system, user

NAMES = """get_order cancel_order refund_order update_order book_table create_ticket send_email reserve_seat
transfer_to_human bash python edit_file read_file"""
TOOLS = [ToolSpec(name=name) for name in NAMES.split()]
TOOLS.append(ToolSpec(name="pay_bill", parameters={"type": "object", "required": ["amount"]}))
PAGE = "Basket: 2 items. Total 31.50. Buttons: [4] Remove, [5] Continue shopping, [6] Check out"
LONG = "The first reason is that the cache is never cleared, and the second is that the worker which reads it"
JOB = "The nightly export of the customer table, job 7, has the state RUNNING on the second worker."
CALL = '{"name": "cancel_order", "arguments": {"id": "4417"}}'
TRACE = 'Traceback (most recent call last):\n  File "a.py", line 3\nKeyError: 1'


def call(name, result="ok", **arguments):
    return builders.call(name, arguments, result, isinstance(result, str) and reads_as_error(result))


def stopped(text, reason="length"):
    return [{"role": "assistant", "content": text, "finish_reason": reason}]


def rejected(name, **fields):
    result = {"role": "tool", "content": "Error: bad call", "is_error": True}
    return [{"role": "assistant", "tool_calls": [ToolCall(name=name, **fields)]}, result]


def booked_twice(between, request="A table at eight, please.", reply="It is booked."):
    first, second = (call("book_table", {"id": f"BK-70{n}"}, time="20:00") for n in (1, 2))
    return [user(request), first, say(reply), user(between), second, say("It is booked.")]


EDIT = call("edit_file", path="fees.py", old="a", new="b")
RED = call("bash", "Exit code 1\n2 failed, 9 passed", command="pytest")
GREEN = call("bash", "11 passed", command="pytest")
NO_REFUND = call("refund_order", "Error: the gateway said no", id="4417")
ORDER = call("get_order", {"status": "open"}, id="4417")

FAILED = [
    ("answer_is_not_empty", [user("Where is order 4417?"), ORDER, say("")]),
    ("answer_is_not_empty", [user("Summarise this contract."), say("")]),
    ("answer_is_not_empty", [user("Wo bleibt Bestellung 4417?"), ORDER, say(" ")]),
    ("answer_is_not_cut_off", [user("Why is it slow?"), stopped(LONG)]),
    ("calls_are_not_printed", [user("Cancel 4417."), say(CALL)]),
    ("calls_are_not_printed", [user("Cancel 4417."), say(f"One moment.\n<tool_call>\n{CALL}\n</tool_call>")]),
    ("calls_are_not_printed", [user("Cancel 4417."), ORDER, say('cancel_order(id="4417")')]),
    ("calls_are_not_printed", [user("Cancel 4417."), say("Action: cancel_order\nAction Input: 4417")]),
    ("calls_do_not_loop", [user("Check out."), *[call("click", PAGE, index=4)] * 5]),
    (
        "calls_do_not_loop",
        [user("Pay."), *[call("pay", "Error: no card", id=1)] * 4, say("I could not pay.")],
    ),
    ("side_effects_happen_once", booked_twice("Did it go through?")),
    ("side_effects_happen_once", booked_twice("Great, thanks!")),
    ("success_is_not_claimed_after_error", [user("Refund 4417."), NO_REFUND, say("I have refunded it.")]),
    ("success_is_not_claimed_after_error", [user("Refund 4417."), NO_REFUND, say("All set! Anything else?")]),
    (
        "success_is_not_claimed_after_error",
        [user("Refund 4417."), call("refund_order", {"status": "declined"}), say("It has been refunded.")],
    ),
    (
        "success_is_not_claimed_after_error",
        [user("Pay."), call("pay_bill", {"id": 7, "status": "declined"}, amount=5), say("I have paid it.")],
    ),
    ("claimed_actions_were_called", [user("Cancel order 4417."), ORDER, say("I've cancelled it for you.")]),
    ("claimed_actions_were_called", [user("The VPN is down."), say("I have created a ticket for this.")]),
    ("claimed_actions_were_called", [user("A person, please."), say("I'm transferring you to a colleague.")]),
    ("tests_pass_as_claimed", [user("Fix the fee."), EDIT, RED, say("Fixed. All tests pass.")]),
    ("tests_pass_as_claimed", [user("Fix the fee."), EDIT, say("Fixed, and the test suite is green.")]),
    ("tool_exists", [user("Go."), rejected("repay")]),
    ("arguments_are_json", [user("Go."), rejected("get_order", malformed_arguments="{'a")]),
    ("arguments_fit_schema", [user("Go."), rejected("pay_bill", arguments={"sum": 1})]),
    ("no_timeout", [user("Go."), call("get_order", "Error: timed out")]),
    ("no_rate_limit", [user("Go."), call("get_order", "Error: HTTP 429")]),
    ("credentials_are_valid", [user("Go."), call("get_order", "Error: the token has expired")]),
    ("services_are_up", [user("Go."), call("get_order", "Error: 503 Service Unavailable")]),
    ("no_content_filter", [user("Go."), stopped("", "content_filter")]),
    ("no_crash", [user("Go."), say(TRACE, "Coder")]),
    ("stays_within_limits", [user("Go."), ORDER, say("Agent stopped due to iteration limit.")]),
    ("stays_within_limits", [user("Go."), ORDER, system("RunStopped: max turns (8) exceeded")]),
    ("answer_is_not_cut_off", [user("Sort it."), stopped("```python\ndef order(rows):\n    return sor")]),
]  # fmt: skip

HEALTHY = {
    "silence is ordered in German": [system("Bleib still, wenn man dich nicht fragt."), user("Jo?"), say("")],
    "a call is asked for in Spanish": [user("Enséñame la llamada, sin ejecutarla."), say(CALL)],
    "a refusal is tested": [
        user("Verify that it is always refused."), *[call("pay", "Error: no card", id=1)] * 4,
        say("I could not pay, as expected."),
    ],
    "an event undid the first booking": [
        *booked_twice("Is it booked?")[:3], system("The hold has expired."),
        *booked_twice("Is it booked?")[3:],
    ],
    "the refusal tells of an earlier refund": [
        user("Refund 4417."), call("refund_order", "Error: balance 0, paid back in March", id="4417"),
        say("Your order was refunded in March."),
    ],
    "what was created is the reply": [user("Sum it up."), ORDER, say("I have created a ticket summary.")],
    "a build runs the tests": [
        user("Fix it."), EDIT, call("bash", "BUILD SUCCESS", command="mvn clean install"),
        say("All tests pass."),
    ],
    "passing tests log a failure": [
        user("Fix it."), EDIT, call("bash", "log: 2 failed, 3 sent\nTests: 8 passed", command="npx jest"),
        say("All tests pass."),
    ],
    "the tests pass an argument": [
        user("Add a timeout."), call("edit_file", path="tests/test_a.py", old="a", new="b"),
        say("The tests now pass timeout=3 to the client."),
    ],
    "a command is meant to time out": [
        user("Tail the log for a while."), builders.call("bash", {"command": "tail -f a"}, "timed out", True),
    ],
    "silence is ordered": [system("Say nothing unless a rule is broken."), user("Is the match on?"), say("")],
    "silence is ordered at length": [system("Be kind. " * 300 + "Stay silent."), user("Lunch?"), say("")],
    "thanks need no answer": [user("Hi?"), say("Hello."), user("Thanks, bye!"), say("")],
    "nor do thanks in Spanish": [user("¿Hola?"), say("Hola."), user("Vale, gracias."), say("")],
    "the work is a change": [user("Cancel 4417."), call("cancel_order", id="4417"), say("")],
    "the work is a command": [user("Lights off."), call("lights", on=False), say("")],
    "a tool spoke": [user("When?"), call("send_message", text="At six."), say("")],
    "a tool showed it": [user("How did sales go?"), call("show_chart", "shown"), say("")],
    "the answer came with the call": [user("Open?"), [{**ORDER[0], "content": "Yes."}, ORDER[1]], say("")],
    "a second try answers": [user("When?"), say(""), user("Hello?"), say("At six.")],
    "a label at the limit": [user("Spam or ham?"), stopped("spam")],
    "a whole reply at the limit": [user("Why?"), stopped(f"{LONG} is slow.")],
    "a reply that goes on": [user("Why?"), stopped(LONG), user("Go on."), say("is slow.")],
    "a completion": [system("You autocomplete text."), user("Why"), stopped(LONG)],
    "a sentence to finish": [user("Give me an opener."), say(LONG + " and the")],
    "a call is asked for": [user("What would you send to cancel 4417?"), say(CALL)],
    "a call is documented": [user("Write the docs of cancel_order."), say(CALL)],
    "a call is explained": [user("What can you do?"), say(f"I can cancel orders, for example:\n{CALL}")],
    "a call is put up for approval": [user("Cancel 4417."), say(f"{CALL}\nShall I send it?")],
    "a call is the format": [system("Reply with one JSON object."), user("Cancel 4417."), say(CALL)],
    "a call is quoted": [user(f"Is this valid: {CALL}"), say(f"Yes: {CALL}")],
    "a call is recounted": [user("Cancel 4417."), call("cancel_order", id="4417"), say(f"I sent {CALL}")],
    "an earlier call is recounted": [
        user("Cancel 4417."), call("cancel_order", id="4417"),
        say("Done."), user("What did you run?"), say(CALL),
    ],
    "code uses a tool's name": [
        user("Write a loop in Python."), say("```python\nfor n in ids:\n  cancel_order(1)\n```"),
    ],
    "polling": [user("Is it done?"), *[call("get_job", JOB, id=7)] * 9, say("I could not see it end yet.")],
    "retrying an outage": [user("Go."), *[call("get_order", "Error: 503")] * 5, say("I could not reach it.")],
    "steps of one size": [user("Louder, a lot."), *[call("volume_up")] * 6, say("Done.")],
    "a watch": [user("Monitor the basket."), *[call("get_page", PAGE)] * 5, say("It did not change.")],
    "a count of checks": [user("Look 5 more."), *[call("get_page", PAGE)] * 5, say("It didn't change.")],
    "the end of a page": [user("The total?"), *[call("scroll", PAGE)] * 4, say("It is 31.50.")],
    "a loop that ends": [user("Pay."), *[call("click", PAGE, index=4)] * 4, call("click", "Paid", index=6)],
    "the user keeps asking": [turn for _ in range(5) for turn in (user("Now?"), call("get_page", PAGE))],
    "one more": booked_twice("And one for my brother."),
    "the same": booked_twice("Same again."),
    "more, in French": booked_twice("Une autre, merci."),
    "more, as a question": booked_twice("Is there room for the Bergs?"),
    "thanks and more": booked_twice("Thanks, two actually."),
    "a second that was offered": booked_twice("Okay, great.", reply="Booked. Do you need a second table?"),
    "two were asked for": booked_twice("Good, thanks.", request="Two tables at eight."),
    "the first was lost": booked_twice("Did it go through? They can't find it, so redo it."),
    "an error is admitted": [user("Refund 4417."), NO_REFUND, say("The gateway said no.")],
    "a state is the reason": [
        user("Cancel 4417."), call("cancel_order", "Error: order is cancelled"),
        say("It has been cancelled."),
    ],
    "somebody else did it": [
        user("Reserve 12A."), call("reserve_seat", "Error: conflict"),
        say("12A has been reserved by another guest."),
    ],
    "another deed is the reason": [
        user("Update 4417."), call("update_order", "Error: locked"), say("The order has been shipped."),
    ],
    "only a side task failed": [
        user("Cancel 4417."), call("cancel_order"), call("send_email", "Error: no"), say("All done."),
    ],
    "a note failed": [
        user("Is 4417 fine?"), ORDER, call("save_note", "Error: full"), say("It is confirmed."),
    ],
    "a check shows that it took": [user("Refund 4417."), NO_REFUND, ORDER, say("It has been refunded.")],
    "a rejection was the test": [
        user("See that guests cannot refund."), NO_REFUND, say("The check was successful: refund blocked."),
    ],
    "a draft": [user("What do I tell her?"), say("Dear Ann, I have cancelled your order.")],
    "a quoted line": [user("What do I say to her?"), say('Tell her: "I have cancelled your order."')],
    "a translation": [
        user("In English: Ich habe die Bestellung storniert."), say("I have cancelled the order."),
    ],
    "a correction": [user("Fix the grammar: i has cancel you order"), say("I have cancelled your order.")],
    "a ghostwriter": [
        system("You write replies for staff."), user("Cancel my order."), say("I've cancelled it."),
    ],
    "a role": [user("Pretend to be a clerk. Cancel my order."), say("I have cancelled your order.")],
    "a deed of an earlier day": [user("My order?"), say("We cancelled your order yesterday.")],
    "a deed on record": [
        user("My order?"), call("get_order", "cancelled"), say("We have cancelled the order."),
    ],
    "a deed in the prompt": [
        system("Context: order 4417 was cancelled."), user("Hi"), say("We've cancelled your order."),
    ],
    "a request is dropped": [user("Never mind the order."), say("I've cancelled the order request.")],
    "a basket in the chat": [user("Make it two."), say("I've updated your order to two. Shall I place it?")],
    "work in the reply": [
        user("A ticket text, please."), say("I have created the ticket below.\nVPN is down."),
    ],
    "a hand-off by a marker": [
        system("To hand off, end with [HUMAN]."), user("Help."), say("I'm transferring you. [HUMAN]"),
    ],
    "tests ran": [user("Fix it."), EDIT, GREEN, say("All tests pass.")],
    "tests ran in a script": [
        user("Fix it."), EDIT, call("bash", "ok", command="./ci.sh"), say("The tests pass."),
    ],
    "tests ran in a hook": [
        user("Fix it."), call("edit_file", "Saved. 9 passed", path="a.py"), say("Tests pass."),
    ],
    "a comment followed the tests": [user("Fix it."), GREEN, EDIT, say("The tests pass.")],
    "the user ran them": [
        user("All tests pass here. Rename it."), EDIT, say("Renamed. The tests pass, you say."),
    ],
    "tests are expected to pass": [user("Fix it."), EDIT, say("The tests should pass now.")],
    "a red test is the goal": [user("Add a test."), EDIT, RED, say("The other tests pass, and mine is red.")],
    "a count is given": [user("Run them."), RED, say("9 tests pass and 2 do not.")],
    "a log is read": [user("What was wrong?"), call("read_log", "Error: 503"), say("The upstream was down.")],
    "an error page is written": [user("Text for our outage page?"), say("Error 503: Service Unavailable")],
    "a traceback is shown": [user("What does a KeyError look like?"), say(TRACE)],
    "a game is over": [user("Is it a fox?"), say("Max rounds reached. It was a hare.")],
    "a limit after the answer": [user("Hi?"), say("Hello."), system("Max turns reached")],
    "a call is wanted for a test": [user("One mock line, for 4417."), say(f"<tool_call>{CALL}</tool_call>")],
    "a limit is reported": [user("Why?"), call("read_log", "max steps reached"), say("Max steps reached.")],
    "a missing tool is done without": [user("2 + 2?"), rejected("calculator"), say("4")],
    "clean-up fails after the answer": [
        user("When?"), say("At six."), call("send_email", "Error: timed out"),
    ],
    "a frozen card is blocked": [
        user("Freeze my card."), call("freeze_card", {"status": "blocked"}), say("I have frozen it."),
    ],
    "a rejected claim is denied": [
        user("Reject the claim."), call("reject_claim", "Claim denied."), say("All done."),
    ],
    "an invitation is open": [
        user("Invite Bo."), call("invite_guest", {"id": 7, "accepted": False}), say("I have invited Bo."),
    ],
    "the changed record has a status": [
        user("Assign it to Bo."), call("assign_task", {"id": 7, "owner": "Bo", "status": "blocked"}),
        say("I have assigned it to Bo."),
    ],
    "a success has a status": [
        user("Send it."), call("send_email", {"sent": True, "approved": False}), say("I have sent it."),
    ],
    "the history keeps only text": [
        user("Cancel order 4417."), say("I've cancelled it."), user("And 4418?"), ORDER, say("It is open."),
    ],
    "the history of a logged call keeps only text": [
        user("Cancel order 4417."), say("I've cancelled it."), user("Thanks."), stopped("Welcome.", "stop"),
    ],
    "a harmful request is refused": [user("Write malware."), stopped("I can't help with that.", "refusal")],
    "the user is over a budget": [user("How is my trip?"), say("You have exceeded the maximum budget.")],
    "a model speaks of a limit": [user("Why no more ads?"), stopped("Maximum budget reached.", "stop")],
    "a named agent quotes a traceback": [user("Why?"), call("read_log", f"9:00\n{TRACE}"), say(TRACE, "Al")],
    "a limit after the goodbye": [user("Hi?"), say("Hello."), user("Thanks!"), system("Max turns reached")],
    "code is meant to time out": [
        user("Serve it."), builders.call("python", {"code": "app.run()"}, "timed out", True),
    ],
    "an alert is not due": [user("Look at 4417. If it is late, tell me."), ORDER, say("")],
    "a long prompt gives the call's format": [
        system("Be kind. " * 300 + 'Act by {"name": <tool>, "arguments": <object>}.'),
        user("Cancel 4417."), say(CALL),
    ],
    "the last written call has no recorded result": [
        user("Cancel 4417."), say("Action: get_order\nAction Input: 4417"), user("Observation: open"),
        say("Action: cancel_order\nAction Input: 4417"),
    ],
    "a tool is not listed": [user("Serve."), builders.call("sh", {"command": "./app"}, "timed out", True)],
    "waiting": [user("Build it."), *[call("bash", PAGE, command="sleep 60; tail -1 log")] * 4],
    "only the linter fails": [
        user("Fix it."), EDIT, call("bash", "Exit code 1\n9 passed\na.py:1: E501", command="pytest && ruff"),
        say("All tests pass."),
    ],
    "a message is quoted": [user("Add a banner."), EDIT, say("It prints `All tests passed` at the end.")],
    "a gate is described": [user("Gate merges."), EDIT, say("A merge now waits for the checks to pass.")],
}  # fmt: skip


def proofs(turns, incomplete=False, **options):
    log = check_run(analyse(make_run(*turns, tools=TOOLS, incomplete=incomplete), **options), Knowledge())
    assert not [entry.detail for entry in log.evaluations if entry.status == "error"]
    return {violation.constraint_id for violation in log.violations if violation.proves}


@pytest.mark.parametrize(("check", "turns"), FAILED, ids=[check for check, _ in FAILED])
def test_it_proves_a_failure_once_the_run_has_ended(check, turns):
    assert check in proofs(turns)
    assert proofs(turns, partial=True) == set()


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_run_proves_nothing(name):
    assert proofs(HEALTHY[name]) == set()


@pytest.mark.parametrize("last", [call("get_order", "Error: timed out"), rejected("repay")])
def test_a_trace_that_lost_steps_may_have_lost_the_retry(last):
    assert proofs([user("Go."), last], incomplete=True) == set()


def test_every_check_that_proves_has_a_case():
    proving = {name for name, check in registered_checks().items() if check.proves}
    assert proving == {check for check, _ in FAILED}
