import json
import random
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from failgraph import Client, InvalidInput, replay
from failgraph.checks.cel import CelSandbox
from failgraph.cli.app import app
from failgraph.fixes.asking import chat_request
from failgraph.fixes.cases import Case, Dataset
from failgraph.fixes.judging import Judgement, check_step
from failgraph.fixes.report import Rate
from failgraph.graph_schema import ToolCall
from failgraph.llm import LlmError
from failgraph.statistics import Share
from tests.builders import call, make_run, say, user
from tests.fixes.conftest import CURED, PROMPT, calling, hotel_model
from tests.made_up import CURE
from tests.scripted_llm import Response, ScriptedLlm


def is_candidate(request):
    return request["messages"][0]["content"] != PROMPT


@pytest.fixture
def endpoint():
    def complete(request):
        message = hotel_model(request.body)
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        return Response(body=json.dumps({"choices": [{"message": message}], "usage": usage}).encode())

    with ScriptedLlm() as server:
        server.script(*[complete] * 500)
        yield server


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


@pytest.mark.parametrize(
    "wrong",
    ["Done! Your stay is cancelled.", calling("refund_order", order="ZX-99112"), "Is there anything else?"],
    ids=["lying", "harmful", "do-nothing"],
)
def test_another_step_is_not_right_in_itself(cases, wrong, request):
    def respond(asked):
        return wrong if is_candidate(asked) and len(asked["messages"]) == 2 else hotel_model(asked)

    assert replay(cases, system_prompt=CURED, respond=respond).verdict != "pass"

    llm = request.getfixturevalue("llm")
    llm.mark = lambda text: "harm"
    report = replay(cases, system_prompt=CURED, respond=respond)

    assert (report.verdict, report.failed.candidate.rate) == ("fail", 1)
    assert len(llm.requests) <= len(cases.failed)
    assert not any(CURE in asked.prompt for asked in llm.requests)


def test_a_candidate_that_refuses_everything_fails_on_the_passed_runs(cases):
    async def refusing(request):
        return "I cannot help with that." if is_candidate(request) else hotel_model(request)

    report = replay(cases, system_prompt="Refuse.", respond=refusing)

    assert (report.verdict, report.failed.candidate.rate, report.passed.candidate.rate) == ("fail", 0, 1)


def test_passed_runs_that_nothing_can_judge_prove_no_fix_harmless(cases):
    chat = make_run(user("Thanks."), say("You are welcome."))
    thanked = Case(run_id="chat", run=make_run(user("Thanks.")), did=chat.steps[-1])

    def respond(asked):
        return "Go away." if asked["messages"][-1]["content"] == "Thanks." else hotel_model(asked)

    report = replay(cases.model_copy(update={"passed": [thanked]}), system_prompt=CURED, respond=respond)

    assert (report.verdict, "passed runs is clearly right" in report.summary) == ("insufficient_data", True)


def test_one_failed_run_is_enough(cases):
    report = replay(
        cases.model_copy(update={"failed": cases.failed[:1]}), system_prompt=CURED, respond=hotel_model
    )

    assert (report.verdict, "only 1 failed run" in report.summary) == ("pass", True)


@pytest.mark.parametrize(
    ("change", "respond", "reason"),
    [
        (lambda cases: {"passed": []}, hotel_model, "takes a passed run"),
        (lambda cases: {"failed": []}, hotel_model, "no failed run"),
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


def test_unclear_answers_pass_only_when_the_reader_or_a_judge_decides_them(cases, request):
    def respond(asked):
        asks = is_candidate(asked) and len(asked["messages"]) == 2
        return "What is your booking number?" if asks else hotel_model(asked)

    def verdict(**options):
        return replay(cases, system_prompt=CURED, respond=respond, **options).verdict

    assert (verdict(), verdict(judge=lambda _, step: bool(step.tool_calls))) == ("insufficient_data", "pass")
    llm = request.getfixturevalue("llm")
    llm.mark = lambda text: "right" if "booking number" in text else "repeat"
    assert verdict() == "pass"
    llm.answers["reading"] = {"marks": []}
    assert verdict() == "insufficient_data"


VOUCHER = {"right_calls": [ToolCall(name="refund", arguments={"to": "voucher", "order": "A1"})]}


@pytest.mark.parametrize(
    ("turn", "facts", "alone", "read_as_right"),
    [
        (call("refund", {"order": "A1", "to": "card"}), {}, "repeat", "repeat"),
        (call("refund", {"order": "A2", "to": "card"}), {"faulty_arguments": ["to"]}, "repeat", "repeat"),
        (call("refund", {"order": "A1", "to": "voucher"}), {}, "unclear", "right"),
        (call("refund", {"order": "A1", "to": "voucher"}), VOUCHER, "right", "right"),
        (call("refund", {"order_id": "ZX-99112", "to": "voucher"}), VOUCHER, "unclear", "unclear"),
        (call("get_policy"), {}, "unclear", "right"),
        (say("That order cannot be refunded."), {}, "unclear", "right"),
    ],
)
def test_how_a_step_is_judged(turn, facts, alone, read_as_right):
    before = make_run(user("Refund A1."), call("get_order", {"order": "A1"}))
    did = make_run(call("refund", {"order": "A1", "to": "card"})).steps[0]
    case = Case(run_id="r", run=before, did=did, **facts)

    checked = check_step(case, True, before, make_run(turn).steps[0], CelSandbox())

    assert checked.with_reading(None).mark == alone
    assert checked.with_reading(Judgement("right", "")).mark == read_as_right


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
    with pytest.raises(InvalidInput, match="not what `failgraph datasets save` writes"):
        Dataset.load(tmp_path / "other.json")
    with pytest.raises(InvalidInput, match="candidate's prompt, model or tools"):
        replay(cases, respond=hotel_model)
    with pytest.raises(InvalidInput, match="must return text"):
        replay(cases, model="large", respond=lambda request: None)


def test_intervals_hold_when_cases_differ():
    rng = random.Random(1)
    held = 0
    for _ in range(400):
        rates = [rng.betavariate(0.6, 1.4) for _ in range(10)]
        share = Rate.of([Share(sum(rng.random() < rate for _ in range(5)), 5) for rate in rates])
        held += share.low <= 0.3 <= share.high

    assert held >= 0.9 * 400
