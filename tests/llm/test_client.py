import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest
from pydantic import Field, ValidationError

from failgraph.checks.policy import PolicyReply
from failgraph.diagnosis.reading import ExpectationsReply, ReadingReply
from failgraph.llm import LlmError, LlmSettings, LlmUnavailable
from failgraph.llm.replies import Reply, reply_schema
from failgraph.llm.session import Question
from tests.scripted_llm import Response, ScriptedLlm

GOOD = '{"word": "yes", "more": []}'


class Word(Reply):
    word: str = Field(max_length=10)
    more: list[int] = Field(default_factory=list, max_length=3)


def ask(session, material="private words"):
    question = Question("word", "Say a word in JSON.", lambda room: material[:room], Word)
    return session.ask(question, lambda reply: reply.word)


@pytest.fixture(autouse=True)
def good_answers(llm):
    llm.answers["reading"] = GOOD


def test_importing_the_package_does_not_import_the_sdk():
    script = "import sys, failgraph.llm; sys.exit('openai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_request_asks_for_a_schema_and_sends_no_temperature_unless_told(llm, open_session):
    ask(open_session())
    ask(open_session(temperature=0))
    plain, told = (request.body for request in llm.requests)
    assert plain["response_format"]["json_schema"]["strict"]
    assert "temperature" not in plain
    assert told["temperature"] == 0


@pytest.mark.parametrize("shape", [PolicyReply, ExpectationsReply, ReadingReply])
def test_every_schema_is_strict_and_bounded(shape):
    def check(node):
        if node["type"] == "object":
            assert node["required"] == list(node["properties"])
            assert node["additionalProperties"] is False
            for child in node["properties"].values():
                check(child)
        elif node["type"] == "array":
            assert node["maxItems"]
            check(node["items"])
        elif node["type"] == "string":
            assert "enum" in node or node["maxLength"]

    check(reply_schema(shape, bounded=True))


def test_a_reply_is_paid_for_once(llm, open_session, account):
    first, second = open_session(), open_session()
    assert ask(first) == ask(second) == "yes"
    [paid], [request] = account.paid, llm.requests
    assert (paid.prompt_tokens, paid.completion_tokens) == (len(request.prompt) // 4, len(GOOD) // 4)
    ask(open_session(model="another"))
    assert len(llm.requests) == 2


@pytest.mark.parametrize(
    "reply",
    [
        f"```json\n{GOOD}\n```",
        f"Sure {{here}} it is:\n{GOOD}\nAnything else?",
        f'<think>Perhaps {{"word": "no"}}.</think>{GOOD}',
        '{"word": "yes", "more": [1, 2',
        '```json\n{"word": "yes", "mo',
        '{"word": "yes\n", "more": null, "extra": 1}',
        '{"word": "yes       and so on", "more": [1, 2, 3, 4]}',
        Response(body=json.dumps({"choices": [{"message": {"content": [{"text": GOOD}]}}]}).encode()),
    ],
)
def test_an_untidy_reply_is_still_read(llm, open_session, reply):
    llm.script(reply)
    assert ask(open_session()) == "yes"


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (Response("private words"), "no JSON"),
        (Response('<think>Perhaps {"word": "no"}', finish_reason="length"), "no JSON"),
        (Response('{"word": "private wo', finish_reason="length"), "cut off"),
        (Response({"word": ["private words"]}), "no valid `word`"),
        (Response("", finish_reason="length"), "reasoning"),
        (Response("", finish_reason="content_filter"), "declined"),
        (Response("bad key sk-secret", status=401), "FAILGRAPH_LLM_API_KEY"),
        (Response("bad input: private words", status=400), "HTTP 400"),
        (Response("content_filter: private words", status=400), "content filter"),
        (Response(status=404), "/v1"),
        (Response(status=503), "HTTP 503"),
        (Response(body=b"<html>private words</html>"), "not a chat completion"),
        (Response(body=b'{"choices": []}'), "not a chat completion"),
    ],
)
def test_a_failure_is_named_and_not_cached(llm, open_session, response, message):
    llm.script(response)
    session = open_session(api_key="sk-secret", pause=1e-9)
    with pytest.raises(LlmError, match=message) as raised:
        ask(session)
    assert "private" not in str(raised.value)
    assert "secret" not in str(raised.value)
    assert ask(session) == "yes"


@pytest.mark.parametrize("slow", [Response(GOOD, delay=30), Response(GOOD, trickle=True)])
def test_the_deadline_covers_the_whole_request_and_its_prompt_is_counted(llm, open_session, account, slow):
    llm.answers["reading"] = slow
    with pytest.raises(LlmUnavailable, match=r"within 0\.3 s"):
        ask(open_session(timeout=0.3, retries=2))
    assert len(llm.requests) <= 1
    assert account.paid[0].prompt_tokens > 0


@pytest.mark.parametrize(
    ("status", "complaint"),
    [
        (500, "failed to apply the schema"),
        (400, "API key not valid. Please pass a valid API key."),
        (400, "Your credit balance is too low to access the API."),
    ],
)
def test_what_no_other_question_would_escape_is_an_outage(llm, open_session, account, status, complaint):
    llm.answers["reading"] = Response(complaint, status=status)
    session = open_session()
    for number in range(6):
        with pytest.raises(LlmUnavailable, match=str(status)):
            ask(session, f"run {number}")
    assert (len(llm.requests), account.paid) == (1, [])


def test_endless_nonsense_opens_the_breaker(llm, open_session):
    llm.answers["reading"] = "la la la"
    session = open_session()
    for _ in range(5):
        with pytest.raises(LlmError, match="no JSON"):
            ask(session)
    with pytest.raises(LlmUnavailable, match="keeps giving unusable replies"):
        ask(session)
    assert len(llm.requests) == 5


def test_several_questions_are_open_at_once(llm, open_session):
    together = threading.Barrier(8, timeout=20)
    llm.answers["reading"] = lambda request: (together.wait(), GOOD)[1]
    session = open_session()
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda number: ask(session, f"run {number}"), range(8))) == {"yes"}


def test_a_server_that_is_down_is_named(llm, open_session):
    llm.__exit__()
    with pytest.raises(LlmError, match="cannot be reached"):
        ask(open_session())


def test_retry_after_is_honoured(llm, open_session):
    times = []
    busy = Response(status=429, headers={"Retry-After": "1"})
    llm.script(
        *(lambda _, answer=answer: times.append(time.monotonic()) or answer for answer in (busy, GOOD))
    )
    assert ask(open_session(retries=1)) == "yes"
    assert times[1] - times[0] >= 1


def test_refused_parameters_are_replaced_and_not_sent_again(llm, open_session):
    def fussy(request):
        sent = json.dumps(request.body.get("response_format"))
        complaints = [
            "max_tokens" in request.body and "'max_tokens' is not supported. Use 'max_completion_tokens'.",
            "temperature" in request.body and "Unsupported value: 'temperature'",
            "maxLength" in sent and "Invalid schema: 'maxLength' is not permitted",
            sent != "null" and "This response_format type is unavailable",
            len(request.body["messages"]) > 1 and "System role not supported",
        ]
        return next((Response(complaint, status=400) for complaint in complaints if complaint), GOOD)

    llm.answers["reading"] = fussy
    session = open_session(temperature=0.2)
    assert ask(session) == "yes"
    formats = [request.body.get("response_format", {}).get("type") for request in llm.requests]
    assert formats == [*["json_schema"] * 4, "json_object", None, None]
    assert ask(session, "other words") == "yes"
    assert (len(llm.requests), len(session.account.paid)) == (8, 2)
    assert "max_completion_tokens" in llm.requests[-1].body
    assert '"maxLength":10' in llm.requests[-1].prompt


def test_a_complaint_that_only_echoes_the_prompt_changes_nothing(llm, open_session):
    llm.script(*[Response("bad input: what is the temperature?", status=400)] * 2)
    session = open_session(temperature=0)
    with pytest.raises(LlmError):
        ask(session)
    ask(session)
    assert llm.requests[-1].body["temperature"] == 0


@pytest.mark.parametrize("complaint", ["maximum context length is 4096 tokens", "prompt is too long"])
def test_a_prompt_that_overflows_is_written_again_shorter(llm, open_session, complaint):
    llm.answers["reading"] = lambda request: (
        GOOD if len(request.prompt) < 12_000 else Response(complaint, 400)
    )
    session = open_session()
    assert ask(session, "x" * 30_000) == "yes"
    assert len(session.account.paid) == 1


@pytest.mark.parametrize(
    "complaint",
    [
        "'max_tokens' is too large. This model's maximum context length is 6000 tokens",
        "request (8389 tokens) exceeds the available context size (6000 tokens), try increasing it",
    ],
)
def test_a_stated_context_size_is_adopted_and_a_prompt_that_fits_it_stays_whole(llm, open_session, complaint):
    llm.script(Response(complaint, 400))
    ask(open_session(), "x" * 5000)
    assert (len(llm.requests[1].material), llm.requests[1].body["max_tokens"]) == (5000, 2000)


@pytest.mark.parametrize("character", ["語", "7"])
def test_text_that_is_dense_in_tokens_gets_less_room(llm, open_session, character):
    ask(open_session(context_tokens=3000), character * 30_000)
    assert 1900 < len(llm.requests[0].material) <= 2000


def test_threads_stop_at_the_budget_together(llm, open_session):
    llm.answers["reading"] = Response(GOOD, delay=0.05)
    session = open_session(budget=1000)

    def attempt(number):
        with suppress(LlmUnavailable):
            return ask(session, f"{number} " + "x" * 900)

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(attempt, range(16)))
    assert answers.count("yes") == len(llm.requests)
    assert 3 <= len(llm.requests) <= 4


def test_azure_is_asked_by_deployment(llm, open_session):
    ask(open_session(base_url=llm.url.removesuffix("v1") + "openai/", api_version="2024-10-21", api_key="k"))
    [request] = llm.requests
    assert request.path == "/openai/deployments/scripted/chat/completions?api-version=2024-10-21"
    assert request.headers["api-key"] == "k"


@pytest.mark.parametrize("azure", [{}, {"api_version": "1"}])
def test_what_is_meant_for_openai_does_not_go_to_another_server(llm, open_session, monkeypatch, azure):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: for-openai\nAuthorization: Bearer for-openai")
    ask(open_session(api_key="own-key", **azure))
    assert "for-openai" not in str(llm.requests[0].headers)
    assert "own-key" in str(llm.requests[0].headers)


def test_a_local_server_is_not_reached_through_a_proxy(llm, open_session, monkeypatch):
    with ScriptedLlm() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        assert ask(open_session()) == "yes"
    assert proxy.requests == []


def test_ollama_is_sent_no_more_than_it_reads_by_default():
    ollama = {"model": "m", "base_url": "http://localhost:11434/v1"}
    assert (LlmSettings(**ollama).context, LlmSettings(**ollama, context_tokens=32_000).context) == (
        4096,
        32_000,
    )


def test_settings_as_people_type_them(monkeypatch):
    typed = {"MODEL": " ", "BUDGET": "", "API_KEY": "key\r\n", "BASE_URL": "http://h:1/v1/chat/completions/"}
    for name, value in typed.items():
        monkeypatch.setenv(f"FAILGRAPH_LLM_{name}", value)
    settings = LlmSettings()
    assert (settings.model, settings.budget, settings.base_url) == (None, None, "http://h:1/v1")
    assert settings.api_key.get_secret_value() == "key"


@pytest.mark.parametrize(
    "settings", [{"base_url": "localhost:11434"}, {"base_url": "http://h:port"}, {"api_version": "1"}]
)
def test_settings_that_cannot_work_are_refused(settings):
    with pytest.raises(ValidationError):
        LlmSettings(**settings)


def test_after_an_outage_calls_fail_at_once_until_a_pause_has_passed(llm, open_session, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("failgraph.llm.client.time", clock)
    llm.script(Response(status=503), Response(status=503))
    session, sent = open_session(pause=10), []

    for at in (0, 9, 11, 30):
        clock.now = at
        with pytest.raises(LlmUnavailable, match="503"):
            ask(session)
        sent.append(len(llm.requests))
    clock.now = 32

    assert sent == [1, 1, 2, 2]
    assert ask(session) == "yes"


@pytest.mark.parametrize("size", ["max_model_len=4096", "max_model_len=max_total_tokens=4096"])
def test_a_reply_limit_above_vllms_context_lowers_the_context(llm, open_session, size):
    llm.script(Response(f"max_tokens=16000 cannot be greater than {size}.", status=400))

    assert ask(open_session()) == "yes"
    assert llm.requests[-1].body["max_tokens"] == 4096 // 3


def test_what_is_inherited_from_openais_variables_is_named_and_stays_with_openai(
    llm, open_session, monkeypatch
):
    monkeypatch.setenv("OPENAI_BASE_URL", llm.url.replace("//", "//me:secret@"))
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")

    ask(open_session())

    assert LlmSettings(model="m").describe() == f"m at {llm.url} (from OPENAI_BASE_URL, OPENAI_ORG_ID=org-1)"
    assert llm.settings().describe() == f"scripted at {llm.url}"
    assert "openai-organization" not in llm.requests[0].headers
