"""What a rule sees of a call, and what is kept of it."""

import json

import pytest

from failgraph import Failgraph
from tests.stored import all_nodes

CAP = "args.amount <= 500"
ONCE = "!called('pay', {'order': args.order})"
SCHEMA = {
    "type": "object",
    "properties": {
        "amount": {"anyOf": [{"type": "number"}, {"type": "null"}]},
        "order": {"type": "integer"},
        "force": {"type": "boolean", "default": True},
        "code": {"type": "string"},
        "pair": {"type": "array", "prefixItems": [{"type": "string"}, {"type": "integer"}]},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}},
    },
    "$defs": {"Line": {"type": "object", "properties": {"count": {"type": "integer"}}}},
}


def enable(service, require):
    rule = service.rules.add(agent="shop", description="Not so.", when="tool == 'pay'", require=require)
    return service.rules.enable(rule.id).id


def run_of(*messages, schema=None, asked="Please pay."):
    """Each message is a list of calls, and all but the last have their results."""
    steps = [{"role": "user", "content": asked}]
    for turn, calls in enumerate(messages, 1):
        named = [call if isinstance(call, tuple) else ("pay", call) for call in calls]
        made = [
            {"id": f"c{turn}{n}", "name": name, "arguments": args} for n, (name, args) in enumerate(named)
        ]
        steps.append({"role": "assistant", "tool_calls": made})
        if turn < len(messages):
            steps += [{"role": "tool", "tool_call_id": call["id"], "content": "done"} for call in made]
    return {
        "agent": "shop",
        "messages": steps,
        "tools": [{"name": "pay", "parameters": schema}] if schema else [],
    }


def decide(service, *messages, **options):
    return service.guard([run_of(*messages, **options)]).results[0]


def test_rules_see_arguments_as_the_tool_gets_them(embedded):
    for require, allowed, blocked in [
        (CAP, [{"amount": "90"}, {"amount": 90.5}], [{"amount": "9000"}, {"amount": "nan"}, {}]),
        ("args.force != true", [{"force": "no"}], [{"force": "true"}, {"force": 1}, {}]),
        ("args.pair[1] != 0", [{"pair": ["0", "1"]}], [{"pair": ["1", "0"]}]),
        ("!has(args.code)", [{"order": 1}], [{"code": "7"}, '{"code": "7"']),
        ("args.code == '007'", [{"code": "007"}], [{"code": "7"}]),
        ("args.lines.all(l, l.count != 0)", [{"lines": [{"count": "1"}]}], [{"lines": [{"count": "0"}]}]),
    ]:
        rule_id = enable(embedded, require)
        decided = [decide(embedded, [call], schema=SCHEMA).decision == "block" for call in allowed + blocked]
        assert decided == [False] * len(allowed) + [True] * len(blocked), require
        embedded.rules.delete(rule_id)

    enable(embedded, ONCE)
    assert decide(embedded, [{"order": "7"}], [{"order": 7}], schema=SCHEMA).decision == "block"


def test_an_undecided_rule_blocks_says_why_and_replays_so(embedded):
    rule_id = enable(embedded, CAP)
    decision = decide(embedded, [{"amount": "9000"}])
    assert (decision.decision, "cannot be checked (" in decision.reasons[0]) == ("block", True)
    assert decide(embedded, [("find", {})]).decision == "allow"

    stored = [run_of([{"amount": "90"}], [("find", {})], schema=one) for one in (SCHEMA, None)]
    embedded.ingest([run | {"id": str(n), "outcome": "success"} for n, run in enumerate(stored)])
    replay = embedded.rules.replay(rule_id)
    assert (replay.passed.stopped, replay.passed.runs, replay.undecided) == (1, 2, 1)


def test_content_that_cannot_be_read_switches_no_rule_off(embedded):
    enable(embedded, CAP)
    run = run_of([{"amount": 9000}], asked=[{"type": "hologram", "frames": ["Pay."]}])
    run["messages"].insert(0, {"role": "user", "fragments": [{"words": "Hello."}]})
    assert embedded.guard([run]).results[0].decision == "block"


def test_the_calls_of_one_message_may_run_in_any_order(embedded):
    first, second, find = {"order": 1}, {"order": 2}, ("find", {})
    once = enable(embedded, ONCE)
    assert [decide(embedded, [first, call]).decision == "block" for call in (first, second)] == [True, False]
    only_last = embedded.guard([run_of([first, first, second])], last_call=True).results[0]
    assert only_last.decision != "block"

    embedded.rules.delete(once)
    enable(embedded, "called('find')")
    assert decide(embedded, [find, first]).decision == "block"
    assert decide(embedded, [find], [first]).decision == "allow"


def test_rules_see_real_values_and_only_redacted_ones_are_kept_or_returned(tmp_path):
    rival, password = {"to": "ann@rival.example"}, "Tr0ub4dor&3x"
    with Failgraph(tmp_path) as service:
        answers = []
        for require, messages in [
            ("!args.to.endsWith('@rival.example')", [[rival]]),
            ("{'a': true}[args.to]", [[rival]]),  # whose error quotes the key
            ("!called('pay', {'to': args.to})", [[rival], [rival]]),
            ("!last_user.contains('@rival')", [[rival]]),
            ("!args.note.startsWith('Tr0')", [[{"note": password}]]),
        ]:
            rule_id = enable(service, require)
            answers.append(decide(service, *messages, asked=f"Pay {rival['to']}. Password: {password}"))
            assert answers[-1].decision == "block", require
            service.rules.disable(rule_id)
        enable(service, "args.to in ['bob@corp.example']")
        assert decide(service, [{"to": "bob@corp.example"}]).decision != "block"

    kept = repr([answers, all_nodes(str(tmp_path))])
    assert "[EMAIL:" in kept and rival["to"] not in kept and password not in kept


def test_a_rule_may_name_a_value_by_its_placeholder(embedded):
    call = {"to": "ann@rival.example"}
    stored = embedded.runs.get(embedded.ingest([run_of([call])]).runs[0].id)
    enable(embedded, f"args.to != {json.dumps(stored.steps[1].tool_calls[0].arguments['to'])}")
    assert [decide(embedded, [one]).decision == "block" for one in (call, {"to": "b@c.example"})] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("require", "cannot_tell"),
    [
        ("args.to.endsWith('@corp.example')", 1),
        ("args['to'] != ''", 1),
        ("seen('bob@corp.example')", 1),
        ("last_user.contains('corp')", 1),
        ("seen(args.to) && !called('pay', {'to': args.to})", 0),
        (CAP, 0),
    ],
)
def test_a_replay_says_where_redaction_hides_the_answer(embedded, require, cannot_tell):
    run = run_of([{"to": "bob@corp.example", "amount": 5}], [("find", {})], asked="Pay bob@corp.example.")
    embedded.ingest([run | {"outcome": "success"}])
    replay = embedded.rules.replay(enable(embedded, require))
    assert (replay.redacted, replay.passed.runs, replay.passed.stopped) == (cannot_tell, 1 - cannot_tell, 0)


def test_the_log_tells_what_a_rule_did_and_on_what(embedded):
    rule_id = enable(embedded, CAP)
    for amount in (90, 900, 901, "many"):
        decide(embedded, [{"amount": amount, "name": "Ada"}])
    embedded.guard([run_of([{"amount": 902}])], dry_run=True)
    embedded.rules.shadow(rule_id)
    decide(embedded, [{"amount": 903}])

    log = embedded.rules.log(rule_id, limit=2)

    assert log.rule.activity.summary() == "2 blocked, 1 warned, 1 undecided"
    assert [(one.effect, one.subject, bool(one.error)) for one in log.entries] == [
        ("warned", 'pay {"amount": 903}', False),
        ("undecided", 'pay {"amount": "many"}', True),
    ]
