import json
import threading

import pytest

from failgraph import Client, Conflict, Failgraph, Forbidden, InvalidInput, NotFound
from failgraph.guard import call_model, learning
from tests import made_up
from tests.cli.test_commands import anywhere, cli  # noqa: F401
from tests.made_up import CURE, PROMPT, lines
from tests.scripted_llm import rule as written_rule
from tests.servers import eventually, serving
from tests.stored import all_nodes

LOOK_FIRST = {
    "agent": "hotel",
    "description": "Find the booking first.",
    "when": "tool == 'cancel_booking'",
    "require": "called('find_booking')",
}


def with_ids(run):
    """Before the call, only its name says that an argument must be an id that exists."""
    return json.loads(json.dumps(run).replace(r"\"booking\"", r"\"booking_id\""))


def guessed(number, **facts):
    return with_ids(made_up.guessed(number, **facts))


def passed(number, **facts):
    return with_ids(made_up.passed(number, **facts))


def release(name, **options):
    return with_ids(made_up.release(name, **options))


def teach(service):
    return service.ingest(release("1.0", failures=4, runs=10)).runs[0].diagnosis.pattern_id


def cut(run, step):
    return run | {"messages": run["messages"][:step], "outcome": "unknown", "diagnosis": None}


GUESS, GOOD = cut(guessed(77), 3), cut(passed(77), 5)


def decide(service, run):
    (decision,) = service.guard([run]).results
    return decision


def test_a_rule_blocks_only_while_it_is_enabled(graph):
    pattern_id = teach(graph)
    best = graph.rules.propose(pattern_id).proposals[0]
    assert (best.pattern.stopped, best.passed.stopped, best.passed.runs) == (4, 0, 6)
    warned = decide(graph, GUESS)
    assert (warned.decision, warned.objections[0].pattern_id) == ("warn", pattern_id)

    graph.rules.shadow(best.rule.id)
    shadowed = decide(graph, GUESS)
    assert (shadowed.decision, [one.rule_id for one in shadowed.shadowed]) == ("warn", [best.rule.id])
    graph.ingest([guessed(20), passed(21)])
    assert graph.rules.replay(best.rule.id).shadow.model_dump() == {"stopped": 1, "runs": 2}

    fix = graph.rules.enable(best.rule.id, release="1.1").fix
    blocked = decide(graph, GUESS)
    assert (blocked.decision, best.rule.description in blocked.reasons[0]) == ("block", True)
    assert decide(graph, GOOD).decision == "allow"
    assert decide(graph, GUESS | {"agent": "other"}).decision == "warn"
    assert [(one.id, one.pattern_id) for one in graph.fixes.list().fixes] == [(fix.id, pattern_id)]

    graph.rules.disable(best.rule.id)
    assert decide(graph, GUESS).decision == "warn"
    assert graph.fixes.list().fixes == []  # no run had met it


def test_a_warning_stores_nothing_and_calls_no_llm(llm, tmp_path):
    with Failgraph(tmp_path / "store") as service:
        teach(service)
    before, asked = all_nodes(str(tmp_path / "store")), len(llm.requests)

    with Failgraph(tmp_path / "store") as service:
        assert decide(service, GUESS | {"release": "9.0"}).decision == "warn"

    assert (all_nodes(str(tmp_path / "store")), len(llm.requests)) == (before, asked)


def test_a_warning_names_the_fix_that_held_until_its_pattern_is_muted(embedded):
    pattern_id = embedded.ingest(release("1.0", failures=9)).runs[0].diagnosis.pattern_id
    embedded.fixes.record(pattern_id, agent="hotel", release="1.1", description=CURE)
    assert CURE not in decide(embedded, GUESS).reasons[0]

    embedded.ingest(release("1.1", failures=0, prompt=f"{PROMPT}\n{CURE}"))
    assert f"What fixed it: {CURE}" in decide(embedded, GUESS).reasons[0]

    embedded.patterns.update(pattern_id, muted=True)
    assert decide(embedded, GUESS).decision == "allow"


def test_a_signal_warns_at_its_own_step_with_no_memory(embedded):
    run = guessed(1)
    run["messages"][-1]["content"] = "Your booking has been cancelled."
    later = [{"role": "user", "content": "Thanks."}, {"role": "assistant", "content": "You are welcome."}]

    claim = decide(embedded, cut(run, 5))

    assert (claim.decision, claim.objections[0].source) == ("warn", "check")
    assert decide(embedded, cut(run | {"messages": run["messages"] + later}, 7)).decision == "allow"


def test_a_run_that_ends_with_no_step_of_the_agents_is_not_checked(embedded):
    decision = decide(embedded, cut(guessed(1), 4))
    assert (decision.checked, decision.notes[0].startswith("Nothing was checked")) == (False, True)


def test_a_misspelt_agent_is_blocked_and_an_unknown_one_is_not_checked(embedded):
    embedded.rules.enable(embedded.rules.add(**LOOK_FIRST).id)
    for name in ("hotle", "Hotel"):
        slip = decide(embedded, GOOD | {"agent": name})
        assert (slip.decision, "the rules are for 'hotel'" in slip.reasons[0]) == ("block", True)
    other = decide(embedded, GOOD | {"agent": "bank"})
    assert (other.decision, other.checked, "No agent is named" in other.notes[0]) == ("allow", False, True)


def test_a_misspelt_tool_is_refused_or_named(embedded):
    slip = LOOK_FIRST | {"when": "tool == 'cancel_boking'"}
    early = embedded.rules.enable(embedded.rules.add(**slip | {"require": "false"}).id)
    assert "No run of 'hotel' is stored" in early.notes[0]
    tools = [{"name": name} for name in ("find_booking", "cancel_booking")]
    assert "Did you mean 'cancel_booking'" in decide(embedded, GOOD | {"tools": tools}).notes[0]

    embedded.ingest([passed(1)])
    for wrong in (slip, LOOK_FIRST | {"require": 'called("find_bookings")'}):
        with pytest.raises(InvalidInput, match="did you mean"):
            embedded.rules.add(**wrong)
    assert "'cancel_boking'" in embedded.rules.add(**slip, new_tool=True).notes[0]
    assert embedded.rules.add(**LOOK_FIRST).notes == []


def test_the_same_cel_overwrites_no_rule(embedded):
    rule = embedded.rules.add(**LOOK_FIRST)
    with pytest.raises(Conflict, match=rule.id):
        embedded.rules.add(**LOOK_FIRST | {"description": "A draft."})
    assert embedded.rules.add(**LOOK_FIRST) == rule


def test_a_rule_that_exists_apart_from_the_pattern_is_named_and_not_proposed(embedded):
    pattern_id = teach(embedded)
    best = embedded.rules.propose(pattern_id).proposals[0].rule
    embedded.rules.delete(best.id)
    own = embedded.rules.add(agent="hotel", description="Mine.", when=best.when, require=best.require)

    again = embedded.rules.propose(pattern_id)

    assert own.id in again.notes[0] and own.id not in [one.rule.id for one in again.proposals]


def test_a_rule_can_be_replaced_by_one_with_the_same_description(embedded):
    facts = LOOK_FIRST | {"pattern_id": teach(embedded)}
    old, new = (embedded.rules.add(**facts | {"require": cel}) for cel in ("false", facts["require"]))
    for rule in (old, new):
        embedded.rules.enable(rule.id)

    embedded.rules.disable(old.id)
    assert embedded.fixes.list().fixes == [embedded.rules.log(new.id).rule.fix]
    embedded.rules.delete(new.id)
    assert embedded.fixes.list().fixes == []


def test_a_rule_is_a_fix_only_while_it_is_enabled(embedded):
    rule = embedded.rules.propose(teach(embedded)).proposals[0].rule
    embedded.rules.enable(rule.id, release="1.1")
    embedded.ingest(release("1.1", failures=0, runs=10))

    with pytest.raises(Conflict, match="disable the rule"):
        embedded.fixes.delete(embedded.fixes.list().fixes[0].id)
    assert (embedded.rules.disable(rule.id).fix, embedded.fixes.list().fixes) == (None, [])
    assert embedded.rules.enable(rule.id).fix == embedded.fixes.list().fixes[0]


def cancels(number, rate, **facts):
    """A saver rate must not be cancelled, which only the outcomes say."""
    run = passed(number, **facts)
    booking = json.loads(run["messages"][3]["content"])
    run["messages"][2]["tool_calls"][0]["function"]["arguments"] = json.dumps(booking)
    run["messages"][3]["content"] = json.dumps(booking | {"rate": rate})
    run["messages"][1]["content"] = f"Cancel {booking['booking_id']}."
    wrong = {"outcome": "failure", "diagnosis": {"root_cause": "It cancelled a saver rate.", "step": 5}}
    return run | wrong if rate == "saver" else run


def test_memory_learns_a_situation_from_each_ingest_and_forgets_it_with_its_runs(graph):
    graph.ingest([cancels(number, "flexible") for number in range(24)])
    assert decide(graph, cut(cancels(90, "saver"), 5)).decision == "allow"

    wrong = graph.ingest([cancels(number, "saver") for number in range(30, 36)]).runs
    graph._runtime.call_models.refresh()
    (objection,) = decide(graph, cut(cancels(90, "saver"), 5)).objections
    assert (objection.source, objection.pattern_id) == ("memory", wrong[0].diagnosis.pattern_id)
    assert objection.similar_run_ids and set(objection.similar_run_ids) <= {run.id for run in wrong}
    assert decide(graph, cut(cancels(91, "flexible"), 5)).decision == "allow"

    for run in wrong:
        graph.runs.delete(run.id)
    assert decide(graph, cut(cancels(90, "saver"), 5)).decision == "allow"


def test_a_call_does_not_wait_for_relearning(embedded, monkeypatch):
    embedded.ingest([cancels(number, "flexible") for number in range(24)])
    saver, lesson_of = cut(cancels(90, "saver"), 5), learning.lesson_of
    assert decide(embedded, saver).decision == "allow"
    started, may_go_on = threading.Event(), threading.Event()

    def held_up(*arguments):
        started.set()
        assert may_go_on.wait(60)
        return lesson_of(*arguments)

    monkeypatch.setattr(learning, "lesson_of", held_up)
    embedded.ingest([cancels(number, "saver") for number in range(30, 36)])
    assert started.wait(60) and decide(embedded, saver).decision == "allow"
    may_go_on.set()
    eventually(lambda: decide(embedded, saver).decision == "warn")


def test_good_calls_do_not_crowd_the_mistakes_out(embedded, monkeypatch):
    monkeypatch.setattr(call_model, "_MOST_EXAMPLES", 45)
    embedded.ingest([cancels(number, "saver") for number in range(6)])
    embedded.ingest([cancels(number, "flexible") for number in range(10, 60)])
    assert decide(embedded, cut(cancels(90, "saver"), 5)).decision == "warn"


def test_memory_learns_that_an_argument_must_not_be_made_up(embedded):
    embedded.ingest(made_up.release("1.0", failures=5))
    asked = [cut(made_up.guessed(77), 3), cut(made_up.passed(77), 5)]
    assert [[o.source for o in one.objections] for one in embedded.guard(asked).results] == [["memory"], []]


def test_with_few_passed_runs_memory_warns_only_of_what_it_has_seen(tmp_path):
    with Failgraph(tmp_path) as service:
        service.ingest([cancels(number, "saver" if number < 3 else "flexible") for number in range(8)])
        assert decide(service, cut(cancels(90, "saver"), 5)).decision == "allow"
        assert "This very call" in decide(service, cut(cancels(1, "saver"), 5)).reasons[0]
    with Failgraph(tmp_path, guard_disturb_rate=0) as service:
        assert decide(service, cut(cancels(1, "saver"), 5)).decision == "allow"


def test_memory_warns_of_acting_on_what_passed_runs_left_alone(embedded):
    left_alone = cancels(50, "flexible")
    left_alone["messages"][4:] = [{"role": "assistant", "content": "Your stay has begun, so it stands."}]
    runs = [cancels(number, "saver" if number < 3 else "flexible") for number in range(6)]
    embedded.ingest([*runs, left_alone])

    assert "1 passed run dealt with" in decide(embedded, cut(cancels(50, "flexible"), 5)).reasons[0]
    assert decide(embedded, cut(cancels(51, "flexible"), 5)).decision == "allow"


def test_a_new_wording_of_free_text_departs_from_nothing(embedded):
    def with_note(run, note):
        call = run["messages"][4]["tool_calls"][0]["function"]
        call["arguments"] = json.dumps(json.loads(call["arguments"]) | {"note": note * 3})
        return run

    runs = [cancels(number, "saver" if number < 3 else "flexible") for number in range(8)]
    embedded.ingest([with_note(run, "The guest asked for it. ") for run in runs])

    assert (
        decide(embedded, cut(with_note(cancels(7, "flexible"), "As the guest wishes. "), 5)).decision
        == "allow"
    )


def test_a_rule_is_mined_from_a_records_field(embedded):
    runs = [cancels(number, "saver" if number < 4 else "flexible") for number in range(12)]
    best = embedded.rules.propose(embedded.ingest(runs).runs[0].diagnosis.pattern_id).proposals[0]
    embedded.rules.enable(best.rule.id)

    decisions = embedded.guard([cut(cancels(90, rate), 5) for rate in ("saver", "flexible")]).results

    assert [one.decision for one in decisions] == ["block", "allow"]
    assert best.rule.description == 'Do not call cancel_booking when the rate from find_booking is "saver".'


def test_of_mined_and_written_rules_only_those_that_replay_well_are_proposed(llm, tmp_path):
    with Failgraph(tmp_path) as service:
        runs = [guessed(n, diagnosis={"root_cause": "It guessed.", "step": 3}) for n in range(3)]
        pattern_id = service.ingest(runs).runs[0].diagnosis.pattern_id
        when = {"scope": "call", "when_cel": "tool == 'cancel_booking'"}
        sources = ["count('find_booking') > 0", "true", "!failed"]
        llm.script({"rules": [written_rule(**when, must_cel=source) for source in sources]})

        proposals = service.rules.propose(pattern_id).proposals

    assert [(one.rule.source, one.rule.require, one.rule.state) for one in proposals] == [
        ("mined", "seen(args.booking_id)", "proposed"),
        ("llm", sources[0], "proposed"),
    ]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"require": "called("}, "does not compile"),
        ({"require": "!failed"}, "not known before a call"),
        ({"description": " "}, "needs a description"),
        ({"require": "args.key != 'sk-" + "a1B2" * 8 + "'"}, "holds a secret"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(embedded, change, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        embedded.rules.add(**LOOK_FIRST | change)
    assert embedded.rules.list().rules == []


@pytest.mark.parametrize(
    ("rule", "step", "decision"),
    [
        ({"when": "tool == 'find_booking' && true"}, 5, "allow"),
        ({"when": "tool == 'find_booking' && true || has(args.booking_id)"}, 5, "block"),
        ({"when": "tool == 'find_booking' && true ? false : true"}, 5, "block"),
        ({"when": None}, 7, "allow"),
        ({"when": None, "scope": "step"}, 7, "block"),
    ],
)
def test_a_rule_applies_wherever_its_cel_says(embedded, rule, step, decision):
    embedded.rules.enable(embedded.rules.add(**LOOK_FIRST | {"require": "false"} | rule).id)
    assert decide(embedded, cut(passed(1), step)).decision == decision


def test_a_read_key_may_ask_but_not_switch_and_teams_are_apart(store_location):
    with Failgraph(store_location, team="north") as north:
        rule = north.rules.enable(north.rules.add(**LOOK_FIRST).id)
        keys = north.keys.create(access="read").key, north.keys.create(team="south").key

    with serving(store_location) as http:
        with Client(str(http.base_url), keys[0]) as reader:
            assert decide(reader, GUESS).decision == "block"
            with pytest.raises(Forbidden):
                reader.rules.disable(rule.id)
        with Client(str(http.base_url), keys[1]) as south:
            assert (decide(south, GUESS).decision, south.rules.list().rules) == ("warn", [])
            with pytest.raises(NotFound):
                south.rules.disable(rule.id)


def test_the_commands(anywhere):  # noqa: F811
    def guard(*arguments, runs=()):
        return anywhere("guard", *arguments, stdin=lines(runs))

    anywhere("ingest", "-", stdin=lines(release("1.0", failures=4, runs=10)))
    pattern_id = anywhere("patterns", "--json").json()["patterns"][0]["id"]
    assert "It stops 4 of the pattern's 4 runs. It disturbs 0 of 6" in guard("propose", pattern_id).out
    rule_id = guard("list", "--json").json()["rules"][0]["id"]
    assert [guard("check", *flag, runs=[GUESS]).code for flag in ([], ["--strict"])] == [0, 1]
    guard("shadow", rule_id)
    assert rule_id in guard("check", runs=[GUESS]).out

    assert "1.1, waiting: Guard rule" in guard("enable", rule_id, "--release", "1.1").out
    blocked = guard("check", "--step", "3", runs=[guessed(77), passed(78)])
    assert (blocked.code, "r77, step 3: block" in blocked.out, "r78, step 3: allow" in blocked.out) == (
        1, True, True
    )  # fmt: skip
    assert guard("check", "--step", "30", runs=[guessed(77)]).code == 2
    assert "Last 30 days" in guard("log", rule_id).out
    guard("disable", rule_id)
    assert guard("check", runs=[GUESS]).code == 0

    never = guard("add", "[red]Never.\x1b[2J", "--require", "tool != 'find_booking'", "--json").json()["id"]
    replayed = guard("replay", never).out
    assert (replayed.count("disturbed"), "[red]Never." in replayed, "\x1b" in replayed) == (6, True, False)
    guard("delete", never)
    assert guard("replay", never).code == 2
