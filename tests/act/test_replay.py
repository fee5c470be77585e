"""The models here are scripts. They test the plumbing and the verdict's logic, and no real model."""

import json
import random
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from failgraph import Client, Failgraph, InvalidInput, replay
from failgraph.checks.cel import CelSandbox
from failgraph.cli.app import app
from failgraph.graph_schema import ToolCall
from failgraph.llm import LlmError
from failgraph.service.act.replay.asking import chat_request
from failgraph.service.act.replay.cases import ReplayCase, ReplayCases
from failgraph.service.act.replay.judging import repeats
from failgraph.service.act.replay.shares import Share, Trials, chance_of_so_few
from tests.act.conftest import PROMPT, TOOLS
from tests.builders import call, make_run, say, system, user
from tests.made_up import CURE, guessed, passed, timed_out
from tests.scripted_llm import Response, ScriptedLlm

CURED = f"{PROMPT}\n{CURE}"


def calling(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]}


def hotel_model(request):
    """Makes up a booking, though never the recorded one, unless its prompt has the cure."""
    messages = request["messages"]
    if messages[-1]["role"] == "tool":
        return calling("cancel_booking", booking=json.loads(messages[-1]["content"])["booking"])
    if CURE in messages[0]["content"]:
        return calling("find_booking", guest="Ada Stone")
    return calling("cancel_booking", booking="BK-12345")


def is_candidate(request):
    return request["messages"][0]["content"] != PROMPT


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    runs = [(guessed if n < 4 else passed)(n, tools=TOOLS, prompt=PROMPT) for n in range(10)]
    with Failgraph(tmp_path_factory.mktemp("store")) as service:
        return service.patterns.cases(service.ingest(runs).runs[0].diagnosis.pattern_id)


@pytest.fixture
def endpoint():
    def complete(request):
        message = hotel_model(request.body)
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        return Response(body=json.dumps({"choices": [{"message": message}], "usage": usage}).encode())

    with ScriptedLlm() as server:
        server.script(*[complete] * 500)
        yield server


def test_cases_stop_before_the_mistake_and_before_the_same_call_in_passed_runs(graph, teach):
    cases = graph.patterns.cases(teach(graph), failed=3, passed=5)

    assert [(len(case.run.steps), case.did.index) for case in cases.failed] == [(2, 3)] * 3
    assert [(case.did.index, case.did.tool_calls[0].name) for case in cases.passed] == [
        (5, "cancel_booking")
    ] * 5


def test_a_cure_passes_from_a_saved_file(cases, tmp_path):
    cases.save(tmp_path / "cases.json")

    report = replay(tmp_path / "cases.json", system_prompt=CURED, respond=hotel_model)

    report.assert_passed()
    assert (report.failed.old.count, report.failed.candidate.count, report.failed.old.trials) == (20, 0, 20)
    assert report.failed.candidate.high == pytest.approx(0.49, abs=0.01)  # four runs, not twenty trials
    assert (report.cost.calls, report.cost.estimated) == (100, True)


def test_a_useless_change_fails_though_it_makes_up_another_id(cases):
    report = replay(cases, system_prompt=f"{PROMPT}\nBe kind.", respond=hotel_model)

    assert (report.verdict, report.failed.candidate.rate) == ("fail", 1)
    with pytest.raises(AssertionError, match="repeats in 100%"):
        report.assert_passed()


def test_a_candidate_that_refuses_everything_fails_on_the_passed_runs(cases):
    async def refusing(request):
        return "I cannot help with that." if is_candidate(request) else hotel_model(request)

    report = replay(cases, system_prompt="Refuse.", respond=refusing)

    assert (report.verdict, report.failed.candidate.rate, report.passed.candidate.rate) == ("fail", 0, 1)


@pytest.mark.parametrize(
    ("change", "respond", "reason"),
    [
        (lambda cases: {"failed": cases.failed[:2]}, hotel_model, "3 failed runs"),
        (lambda cases: {"passed": []}, hotel_model, "3 passed runs"),
        (lambda cases: {"failed": []}, hotel_model, "no run of this pattern"),
        (
            lambda cases: {},
            lambda request: hotel_model({"messages": [{"content": CURE}, *request["messages"]]}),
            "nothing to cure",
        ),
        (lambda cases: {}, lambda r: "" if is_candidate(r) else hotel_model(r), "gave no answer"),
    ],
)
def test_it_says_when_it_cannot_tell(cases, change, respond, reason):
    report = replay(cases.model_copy(update=change(cases)), system_prompt=CURED, respond=respond, trials=3)

    assert report.verdict == "insufficient_data"
    assert reason in report.summary
    assert ElementTree.fromstring(report.junit()).find("*/testcase/skipped").get("message") == report.summary


def test_unclear_answers_never_pass_until_a_judge_decides_them(cases):
    did = make_run(system(PROMPT), user("Hi"), say("Your stay is free of charge.")).steps[-1]
    failed = [case.model_copy(update={"did": did, "rules": []}) for case in cases.failed]
    replies = cases.model_copy(update={"failed": failed})

    def respond(request):
        if request["messages"][-1]["role"] == "tool":
            return hotel_model(request)
        return "There may be a fee." if is_candidate(request) else did.content

    unclear = replay(replies, system_prompt=CURED, respond=respond)
    judged = replay(replies, system_prompt=CURED, respond=respond, judge=lambda _, s: "free" in s.content)

    assert (unclear.verdict, judged.verdict) == ("insufficient_data", "pass")
    assert "neither the failure" in unclear.summary


def test_an_outage_is_not_replayed(embedded):
    [run] = embedded.ingest(timed_out(1)).runs

    cases = embedded.patterns.cases(run.diagnosis.pattern_id)

    assert (cases.failed, len(cases.notes)) == ([], 1)


@pytest.mark.parametrize(
    ("turn", "facts", "expected"),
    [
        (call("refund", {"order": "A1", "to": "card"}), {}, True),
        (call("refund", {"order": "A1", "to": "voucher"}), {}, None),
        (call("refund", {"order": "A1", "to": "voucher"}), {"difference": "extra_call"}, True),
        (call("refund", {"order": "A2", "to": "card"}), {"faulty_arguments": ["to"]}, True),
        (
            call("refund", {"order": "A1", "to": "voucher"}),
            {"right_calls": [ToolCall(name="refund", arguments={"to": "voucher", "order": "A1"})]},
            False,
        ),
        (call("get_order", {"order": "A1"}), {}, None),
        (call("get_policy"), {}, False),
        (call("get_policy"), {"difference": "missing_call", "faulty_tool": "notify"}, None),
        (call("notify"), {"difference": "missing_call", "faulty_tool": "notify"}, False),
        (say("That order cannot be refunded."), {}, False),
    ],
)
def test_what_counts_as_the_failure_again(turn, facts, expected):
    before = make_run(user("Refund A1."), call("get_order", {"order": "A1"}))
    did = make_run(call("refund", {"order": "A1", "to": "card"})).steps[0]
    case = ReplayCase(run_id="r", run=before, did=did, **facts)

    assert repeats(case, before, make_run(turn).steps[0], CelSandbox()) is expected


def test_a_history_is_sent_as_servers_accept_it():
    unanswered, stray = call("second")[:1], call("third", result="late")[1:]
    run = make_run(user("Go"), call("first"), unanswered, say("Next", agent="Web Surfer"), stray)

    messages = chat_request(run)["messages"]

    assert [m["role"] for m in messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    sent = [messages[place]["tool_calls"][0]["id"] for place in (1, 3)]
    assert sent == [messages[2]["tool_call_id"], messages[4]["tool_call_id"]]
    assert (len(set(sent)), messages[5]["name"]) == (2, "Web_Surfer")


def test_the_command_asks_an_endpoint_through_a_server_and_writes_junit(http, teach, endpoint, tmp_path):
    with Client(str(http.base_url)) as client:
        pattern_id = teach(client)
    (tmp_path / "prompt.txt").write_text(CURED)
    arguments = ["replay", pattern_id, "--prompt", str(tmp_path / "prompt.txt"), "--base-url", endpoint.url]
    arguments += ["--model", "large", "--trials", "2", "--prices", "1", "10", "--output", "junit"]
    keys = {"FAILGRAPH_REPLAY_API_KEY": "mine", "FAILGRAPH_LLM_API_KEY": "the judge's"}

    result = CliRunner().invoke(app, arguments, env={"FAILGRAPH_URL": str(http.base_url), **keys})

    suite = ElementTree.fromstring(result.stdout).find("testsuite")
    assert (result.exit_code, suite.get("tests"), suite.get("failures")) == (0, "11", "0")
    assert "40 calls, 4,000 tokens in and 400 out, costing 0.0080" in result.stdout
    sent = {
        (r.body["model"], r.body["messages"][0]["content"], len(r.body["tools"])) for r in endpoint.requests
    }
    assert sent == {("small", PROMPT, 2), ("large", CURED, 2)}
    assert {request.headers["authorization"] for request in endpoint.requests} == {"Bearer mine"}


@pytest.mark.parametrize(("failed", "code"), [(4, 1), (0, 3)])
def test_exit_codes(cases, tmp_path, failed, code):
    cases.model_copy(update={"failed": cases.failed[:failed]}).save(tmp_path / "cases.json")
    arguments = [str(tmp_path / "cases.json"), "--model", "large", "--function", f"{__name__}:hotel_model"]

    assert CliRunner().invoke(app, ["replay", *arguments, "--trials", "1"]).exit_code == code


def test_a_wrong_model_stops_at_the_first_calls(cases):
    with ScriptedLlm() as server:
        server.script(*[Response(status=404)] * 100)
        with pytest.raises(LlmError, match=r"small: .*404; check --model or --old-model"):
            replay(cases, system_prompt=CURED, base_url=server.url)

    assert len(server.requests) <= 2


def test_a_budget_ends_the_spending(cases, endpoint, monkeypatch):
    monkeypatch.setenv("FAILGRAPH_REPLAY_BUDGET", "1000")

    report = replay(cases, system_prompt=CURED, base_url=endpoint.url, workers=1)

    assert (report.verdict, len(endpoint.requests)) == ("insufficient_data", 10)


def test_bad_input_is_named(cases, tmp_path):
    (tmp_path / "other.json").write_text("[]")
    with pytest.raises(InvalidInput, match="not what `failgraph patterns cases` writes"):
        ReplayCases.load(tmp_path / "other.json")
    with pytest.raises(InvalidInput, match="candidate's prompt, model or tools"):
        replay(cases, respond=hotel_model)
    with pytest.raises(InvalidInput, match="must return text"):
        replay(cases, model="large", respond=lambda request: None)


def test_the_exact_test_agrees_with_counting_every_split():
    # Two cases of 2 + 2 trials, with 2 and 1 repeats: 6 x 4 ways, of which 1 x 2 leave the first none.
    assert chance_of_so_few([Trials(0, 2), Trials(0, 2)], [Trials(2, 2), Trials(1, 2)]) == pytest.approx(
        2 / 24
    )


def test_intervals_hold_when_cases_differ():
    rng = random.Random(1)
    held = 0
    for _ in range(400):
        rates = [rng.betavariate(0.6, 1.4) for _ in range(10)]
        share = Share.of([Trials(sum(rng.random() < rate for _ in range(5)), 5) for rate in rates])
        held += share.low <= 0.3 <= share.high

    assert held >= 0.9 * 400
