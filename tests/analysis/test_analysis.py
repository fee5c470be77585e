from dataclasses import FrozenInstanceError
from importlib.metadata import EntryPoint

import pytest

from failgraph.analysis import Signal, analyse, mask_error
from failgraph.checks import check_run, registry
from failgraph.graph_schema import Category, Knowledge, ToolSpec
from failgraph.service.settings import Settings
from tests.builders import call, make_run, say, system, user

ASK = user("Please refund order A-20417.")
TRACEBACK = "Traceback (most recent call last):\n  File \"a.py\", line 3\nKeyError: '{}'"


def violated(*turns):
    return {v.constraint_id for v in check_run(analyse(make_run(*turns)), Knowledge()).violations}


def test_it_says_where_values_came_from_and_what_was_claimed():
    refund = call("refund", {"order": "A-20417", "code": "Z-999"})
    analysis = analyse(make_run(ASK, refund, say("I have refunded it.")))

    assert [analysis.origin(value, 2) for _, value in analysis.calls[0].values] == [1, None]
    assert [(claim.step, claim.verb) for claim in analysis.claims_at(4, "action")] == [(4, "refund")]
    assert (analysis.request.index, analysis.final_answer.index, analysis.ending.kind) == (1, 4, "completed")
    with pytest.raises(FrozenInstanceError):
        analysis.partial = True


@pytest.mark.parametrize(
    ("hints", "setting", "effect"),
    [
        ({}, None, "write"),
        ({}, "read", "read"),
        ({"read_only": True}, "write", "read"),
        ({"destructive": True}, "read", "write"),
    ],
)
def test_hints_overrule_the_setting_and_that_the_name(hints, setting, effect):
    run = make_run(ASK, call("price_change"), tools=[ToolSpec(name="price_change", **hints)])
    effects = Settings(tool_effects=f" price_change = {setting.upper()}," if setting else "").tool_effects
    assert analyse(run, effects=effects).calls[0].effect == effect


@pytest.mark.parametrize(
    ("arguments", "effect"),
    [
        ({"command": "cd app && git log | head -3 2>/dev/null"}, "read"),
        ({"command": "grep '>' a.txt"}, "read"),
        ({"command": "ls && rm a.txt"}, "write"),
        ({"command": "cat > a.py <<EOF\nprint(1)\nEOF"}, "write"),
        ({"command": "sudo apt-get install -y jq"}, "write"),
        ({"command": "python report.py"}, "other"),
        ({"query": "SELECT 1 FROM t WHERE note = '; drop it'"}, "read"),
        ({"query": "WITH old AS (SELECT id FROM t) DELETE FROM t"}, "write"),
    ],
)
def test_a_command_or_a_statement_decides_its_calls_effect(arguments, effect):
    assert analyse(make_run(ASK, call("execute", arguments))).calls[0].effect == effect


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Cannot connect to db-1.prod.internal:5432", "Cannot connect to eu.api.example.com:443", True),
        ("could not resolve host: cache-a", "could not resolve host: cache-b", True),
        ("User 'kim' not found in /srv/a/users", "User 'lee' not found in /opt/b/users", True),
        ("/bin/bash: line 1: jq: command not found", "/bin/sh: line 9: jq: command not found", True),
        ("Exit code 1\nfatal: no remote\nhint: see help", "fatal: no remote", True),
        (TRACEBACK.format("timezone"), "KeyError: 'timezone'", True),
        (TRACEBACK.format("timezone"), TRACEBACK.format("attendees"), False),
        ("FAILED t.py::test_tax\n1 failed in 1s", "FAILED t.py::test_vat\n1 failed in 1s", False),
        ("--- FAIL: TestTax (0.01s)\nFAIL", "--- FAIL: TestTax (0.52s)\nFAIL", True),
    ],
)
def test_a_masked_error_is_equal_only_for_the_same_error(one, other, same):
    assert (mask_error(one) == mask_error(other)) is same


@pytest.mark.parametrize(
    ("error", "masked"),
    [
        ("No patient named John Smith was found", "no patient named … was found"),
        ("Maria Lopez has no active plan", "… has no active plan"),
        ("User Bob not found", "user … not found"),
        ("the room of Zoë O'Neil is locked", "the room of … is locked"),
        ("unknown recipient bo@shop.example", "unknown recipient …"),
        ("Connection to Stripe failed", "connection to stripe failed"),
        ("User Not Found", "user not found"),
        ("Die Bestellung ist gesperrt", "die bestellung ist gesperrt"),
    ],
)
def test_a_masked_error_names_no_person(error, masked):
    assert mask_error(error) == masked


def test_a_bug_is_not_a_refusal():
    failed = call("total", {}, "TypeError: can only concatenate str", error=True)
    assert analyse(make_run(ASK, failed)).calls[0].error.kind == "unexplained"


@pytest.mark.parametrize(
    ("written", "answer", "name", "arguments", "failed"),
    [
        ("```python\nprint(1)\n```", "Observation: 1", "python", {"code": "print(1)"}, False),
        ("```bash\nls x\n```", "<returncode>2</returncode>", "bash", {"command": "ls x"}, True),
        ('Action: find\nAction Input: {"q": "a"}', "Observation: Error: down", "find", {"q": "a"}, True),
        (
            "Thought: look.\nAction 1: Search[Lima]",
            "Observation 1: A city.",
            "Search",
            {"input": "Lima"},
            False,
        ),
        (
            '<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>',
            "<tool_response>2",
            "f",
            {"a": 1},
            False,
        ),
        (
            "<function=f>\n<parameter=a>b</parameter>\n</function>",
            "EXECUTION RESULT of [f]: ok",
            "f",
            {"a": "b"},
            False,
        ),
    ],
)
def test_a_call_in_text_is_read_with_its_result_at_the_same_steps(written, answer, name, arguments, failed):
    analysis = analyse(make_run(ASK, say(written), user(answer), say("So it is.")))
    (found,) = analysis.calls

    assert (found.step, found.result.index, found.name, found.failed) == (2, 3, name, failed)
    assert found.request.arguments == arguments
    assert len(analysis.user_turns) == 1


def test_code_that_a_person_answers_is_no_call():
    turns = [ASK, say("```python\nprint(1)\n```"), user("Thanks, now add one.")]
    assert analyse(make_run(*turns)).calls == ()
    assert len(analyse(make_run(system("Your code will be executed."), *turns)).calls) == 1


@pytest.mark.parametrize("blocks", [(0, 1), (1, 0)])
def test_code_that_a_thought_quotes_is_not_what_ran(blocks):
    written = "\n".join(["```python\nopen('a', 'w')\n```", "```bash\ngrep -r x .\n```"][at] for at in blocks)
    run = make_run(system("Give one bash block."), ASK, say(written), user("<returncode>0</returncode>"))
    (found,) = analyse(run).calls

    assert (found.command, found.effect) == ("grep -r x .", "read")


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff", "completed"),
        ('echo "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"', "completed"),
        ("submit", "completed"),
        ("make && echo done", "cut_short"),
    ],
)
def test_a_command_that_submits_ends_a_run_normally(command, ending):
    assert analyse(make_run(ASK, call("bash", {"command": command})[:1])).ending.kind == ending


@pytest.mark.parametrize(
    ("code", "ending"), [("n = 4\nfinal_answer(n)", "completed"), ("print(4)", "cut_short")]
)
def test_so_does_code_that_gives_the_answer(code, ending):
    assert analyse(make_run(ASK, call("python", {"code": code}))).ending.kind == ending


def test_a_user_who_confirms_and_leaves_is_no_fault_of_the_agent():
    turns = [ASK, say("Shall I refund it?"), user("Yes, go ahead. Goodbye!")]

    assert analyse(make_run(*turns)).loose_end.by_user
    assert violated(*turns) == set()


@pytest.mark.parametrize(
    ("tool", "result", "changes"),
    [
        ("charge_card", {"status": "declined"}, False),
        ("charge_card", {"success": False}, False),
        ("charge_card", "The user rejected this call.", False),
        ("cancel_order", "The order was already cancelled.", False),
        ("reject_claim", {"status": "rejected"}, True),
        ("charge_card", {"status": "paid", "refunded": False}, True),
    ],
)
def test_a_call_that_was_declined_or_had_nothing_to_do_changes_nothing(tool, result, changes):
    assert analyse(make_run(ASK, call(tool, {}, result))).calls[0].changes_state is changes


def test_german_is_checked_as_english_is():
    ask, error = user("Bitte stornieren."), "Fehler: Zeitüberschreitung"
    failed = call("bestellung_stornieren", {"nr": 7}, error, error=True)
    claim = "success_is_not_claimed_after_error"

    assert {"no_timeout", claim} <= violated(ask, failed, say("Ich habe Ihre Bestellung storniert."))
    assert claim not in violated(ask, failed, say("Leider hat das nicht geklappt."))


def test_a_sub_agent_that_answers_and_returns_is_no_failure():
    def hand_off(agent, tool):
        asking, answer = call(tool)
        return [{**asking, "agent": agent}, answer]

    answer = say("Refunds take five working days to reach your card.", "billing")
    there, back = hand_off("lead", "transfer_to_billing"), hand_off("billing", "transfer_back_to_lead")
    assert violated(ASK, there, answer, back, say("It takes five working days.", "lead")) == set()


class NoGuarantees(Signal):
    id = "no_guarantees"
    category = Category.PLAN_ADHERENCE
    guard = assertion = title = fix = "No guarantees."

    def violations(self, analysis):
        return (self.shown(reply.index, "guarantee", "It did.") for reply in analysis.replies)


def test_another_packages_check_is_run_and_a_broken_one_is_skipped(monkeypatch, caplog):
    ours = EntryPoint("acme", f"{__name__}:NoGuarantees", registry.ENTRY_POINT_GROUP)
    broken = EntryPoint("broken", "no_such_package.checks", registry.ENTRY_POINT_GROUP)
    monkeypatch.setattr(registry, "entry_points", lambda group: [ours, broken])
    monkeypatch.setattr(registry, "registered_checks", registry.registered_checks.__wrapped__)

    assert "no_guarantees" in violated(ASK, say("I guarantee it."))
    assert "'broken' cannot be loaded" in caplog.text
