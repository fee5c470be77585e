import base64
import gzip
import json
from itertools import permutations

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from failgraph.graph_schema import InvalidInput, TooLarge
from failgraph.traces import Redactor, Span, assemble_trace, decode_otlp, is_complete
from failgraph.traces.spans.model_calls import Prompts
from tests.traces.reading import HELLO, RECORDED, lines, only_rejection, only_run, outline, read
from tests.traces.samples import (
    ARGS,
    ASK,
    CALL,
    CHAT,
    GENAI,
    PARTS,
    REPLY,
    ROOT,
    STORY,
    TOOLS,
    TRACE_ID,
    chat_span,
    flat,
    openinference,
    otlp,
    span,
    tool_span,
)  # fmt: skip

FAILED = {"status_code": "ERROR", "description": "TimeoutError: no reply"}


def decoded(spans):
    return decode_otlp(lines(otlp(spans)), protobuf=False).spans


@pytest.fixture(scope="module")
def sdk_spans():
    exporter = InMemorySpanExporter()
    provider = TracerProvider(resource=Resource({"service.name": "support", "service.version": "1.10"}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("agent", attributes=ROOT["attributes"]):
        for child in GENAI[1:]:
            tracer.start_span("child", attributes=child["attributes"] | {"ratio": float("nan")}).end()
    return exporter.get_finished_spans()


def test_the_sdks_protobuf_is_decoded_also_when_gzipped(sdk_spans):
    body = encode_spans(sdk_spans).SerializeToString()
    batch = decode_otlp(body, protobuf=True)
    run = assemble_trace(Span.model_validate_json(one.model_dump_json()) for one in batch.spans)

    assert decode_otlp(gzip.compress(body), protobuf=True) == batch
    assert outline(run) == STORY
    assert (run.external_id, run.agent, run.release) == (
        f"{sdk_spans[0].context.trace_id:032x}",
        "support",
        "1.10",
    )


def test_the_sdks_files_are_read(sdk_spans):
    requests = [encode_spans([one]).SerializeToString() for one in sdk_spans]
    framed = b"".join(len(request).to_bytes(4) + request for request in requests)
    console = "\n".join(one.to_json() for one in sdk_spans).encode()

    for data in (b"".join(requests), framed, console):
        assert outline(only_run(data)) == STORY


def test_order_and_repeats_do_not_matter():
    spans = decoded(GENAI)

    assert all(assemble_trace([*order, order[0]]) == assemble_trace(spans) for order in permutations(spans))


def test_a_trace_is_complete_with_its_root_and_every_parent():
    root, child, grandchild = decoded([ROOT, span(2, {}), span(3, {}, parent=2)])

    assert is_complete([grandchild, root, child])
    assert not any(map(is_complete, [[], [child, grandchild], [root, grandchild]]))


def test_spans_without_ids_are_counted_and_base64_ids_become_hex():
    good = {"traceId": base64.b64encode(bytes.fromhex(TRACE_ID)).decode(), "spanId": "00000000000000AB"}
    request = {
        "resourceSpans": [{"scopeSpans": [{"spans": [good, {"name": "lost"}, good | {"traceId": "0" * 32}]}]}]
    }
    batch = decode_otlp(lines(request), protobuf=False)

    assert [(one.trace_id, one.span_id) for one in batch.spans] == [(TRACE_ID, "00000000000000ab")]
    assert (batch.rejected, batch.message.startswith("2 spans had no trace id")) == (2, True)


@pytest.mark.parametrize(
    ("body", "protobuf"), [(b"[]", False), (b'{"messages": []}', False), (b"\n\xff", True)]
)
def test_a_request_that_is_not_otlp_is_refused(body, protobuf):
    with pytest.raises(InvalidInput):
        decode_otlp(body, protobuf=protobuf)


def test_millions_of_empty_protobuf_fields_are_refused_unparsed():
    with pytest.raises(TooLarge):
        decode_otlp(b"\n\0" * 5_000_000, protobuf=True)


def test_an_error_that_the_run_got_past_is_no_crash():
    failed = span(2, {"gen_ai.operation.name": "chat"}, status=FAILED)
    siblings = [one | {"parent_id": None} for one in (failed, chat_span(3, HELLO[:1], HELLO[1]))]

    assert only_run(siblings).outcome == "unknown"


def test_a_trace_without_an_llm_or_agent_is_no_run():
    web = [span(1, {"http.method": "GET"}), span(2, {"gen_ai.operation.name": "embeddings"})]

    assert assemble_trace(decoded(web)) is None
    assert "holds no run" in only_rejection(web).detail


def test_spans_without_content_say_how_to_turn_it_on():
    tool = span(3, {"gen_ai.operation.name": "execute_tool"}, name="execute_tool get_order")
    model = span(2, {"gen_ai.operation.name": "chat", "gen_ai.tool.definitions": json.dumps(TOOLS)})
    run = only_run([ROOT, model, tool])

    assert outline(run) == ["assistant: get_order()", "get_order:"]
    assert "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT" in run.notes[0]
    assert [(tool.name, tool.parameters) for tool in run.tools] == [("get_order", None)]
    assert run.incomplete


def test_the_agents_span_gives_the_request_that_model_calls_lack():
    agent = span(1, ROOT["attributes"] | {"input.value": ASK, "output.value": REPLY})

    assert (
        outline(only_run([agent, chat_span(2, [], PARTS[1]), tool_span(3), chat_span(4, [], PARTS[3])]))
        == STORY[1:]
    )


def test_a_repeated_message_or_call_is_not_taken_for_history():
    history = [*CHAT[1:4], *CHAT[1:4]]
    spans = [
        chat_span(2, history[:1], CHAT[2]), tool_span(3), chat_span(4, history[:4], CHAT[2]), tool_span(5),
        chat_span(6, history, CHAT[4]),
    ]  # fmt: skip

    assert outline(only_run(spans)) == [*STORY[1:4], *STORY[1:]]


def test_a_call_is_one_call_under_another_id_or_in_a_nested_span():
    renamed = CHAT[2] | {"tool_calls": [CALL | {"id": "item1"}]}
    spans = [
        chat_span(2, CHAT[:2], CHAT[2]), chat_span(3, CHAT[:2], CHAT[2], parent=2), tool_span(4),
        tool_span(5, parent=4), chat_span(6, [*CHAT[:2], renamed, CHAT[3]], CHAT[4]),
        chat_span(7, [*CHAT[:2], renamed, CHAT[3]], CHAT[4], parent=6),
    ]  # fmt: skip

    assert outline(only_run(spans)) == STORY


def test_spans_without_times_follow_the_length_of_their_history():
    assert (
        outline(only_run([one | {"start_time": None, "end_time": None} for one in reversed(GENAI)])) == STORY
    )


def test_a_sub_agent_stands_between_its_call_and_its_result():
    delegating = tool_span(3, result="Hi.", end_time=ROOT["end_time"])
    finder = span(4, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "finder"}, parent=3)
    run = only_run(
        [
            ROOT,
            chat_span(2, PARTS[:1], PARTS[1]),
            delegating,
            finder,
            chat_span(5, HELLO[:1], HELLO[1], parent=4),
        ]
    )

    assert outline(run) == [*STORY[1:3], "user: Hello.", "assistant: Hi.", "get_order: Hi."]
    assert [step.agent for step in run.steps if step.role == "assistant"] == ["clerk", "finder"]


def test_an_agents_own_messages_stand_in_for_missing_model_calls():
    replies = [{"message": {"tool_calls": [{"tool_call": CALL}]}}, {"message": {"content": REPLY}}]
    agent = span(
        1, {"openinference.span.kind": "AGENT", "input.value": ASK} | flat(replies, "llm.output_messages")
    )

    assert outline(only_run([agent, tool_span(2)])) == STORY[1:]


@pytest.mark.parametrize(
    "output",
    [
        [CALL],
        [{"toolCallId": "c1", "toolName": "get_order", "input": json.dumps(ARGS)}],
        [{"tool.name": "get_order", "tool.args": ARGS}],
    ],
)
def test_a_bare_list_of_calls_is_a_reply(output):
    model = span(
        2, {"openinference.span.kind": "LLM", "input.value": ASK, "output.value": json.dumps(output)}
    )

    assert outline(only_run([model, tool_span(3)])) == STORY[1:4]


def test_a_structured_answer_is_no_tool_call():
    declared = {"model_request_parameters": json.dumps({"output_tools": [{"name": "get_order"}]})}

    assert (
        outline(only_run([chat_span(2, PARTS[:1], PARTS[1], attributes=declared)]))[1]
        == f"assistant: {json.dumps(ARGS)}"
    )


def test_a_failed_tool_does_not_fail_the_run():
    run = only_run([*GENAI[:2], tool_span(3, result=None, status=FAILED)])

    assert (outline(run)[-1], run.outcome) == ("get_order! TimeoutError: no reply", "unknown")


def test_a_crash_ends_the_run_once():
    model = span(
        4, {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(PARTS[:3])}, status=FAILED
    )

    for last in ([], [model]):
        run = only_run([ROOT | {"status": FAILED}, *GENAI[1:3], *last])
        assert (outline(run), run.outcome) == ([*STORY[:4], "assistant! TimeoutError: no reply"], "failure")


def test_a_span_can_state_the_outcome_and_domain():
    run = only_run([span(1, {"failgraph.outcome": "Success", "failgraph.domain": "shop"}), *GENAI[1:]])

    assert (run.outcome, run.domain) == ("success", "shop")


def test_parents_that_form_a_loop_are_read():
    assert outline(only_run([chat_span(2, HELLO[:1], HELLO[1], parent=3), span(3, {}, parent=2)])) == outline(
        only_run(HELLO)
    )


def test_redacting_spans_equals_redacting_their_run():
    arguments = {"to": "ann@example.com", "password": "Tr0ub4dor", "card": 4111111111111111}
    call = {
        "role": "assistant",
        "tool_calls": [{"id": "c1", "name": "pay", "arguments": json.dumps(arguments)}],
    }
    result = json.dumps({"note": "for\nann@example.com", "token": "abcd1234efgh"})
    history = [
        {"role": "user", "content": "I am\nann@example.com. Use Tr0ub4dor."},
        call,
        {"role": "tool", "content": result},
    ]
    spans = decoded(
        [
            chat_span(2, history[:1], call),
            tool_span(3, "pay", arguments, result),
            chat_span(4, history, CHAT[4]),
        ]
    )
    redactor = Redactor(b"secret")
    stored = [redactor.span(one) for one in spans]

    assert redactor.run(assemble_trace(stored)).steps == redactor.run(assemble_trace(spans)).steps
    assert len(assemble_trace(stored).steps) == 4
    for value in ("ann@", "abcd1234efgh", "4111111111111111"):
        assert not any(value in one.model_dump_json() for one in stored)


def test_spans_give_the_facts_of_their_run():
    stated = {
        "failgraph.task": "refund-7", "failgraph.tags.region": "eu", "tag.tags": ["beta"],
        "failgraph.expected": '{"answer": "No."}', "failgraph.evidence": "1 failed",
        "failgraph.outcome": "success", "gen_ai.usage.input_tokens": 999,
    }  # fmt: skip
    early = {"session.id": "s1", "failgraph.outcome": "failure", "llm.cost.total": 0.25}
    tokens = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 2}
    resource = {"attributes": {"deployment.environment.name": "production"}}
    run = only_run(
        [
            span(1, ROOT["attributes"] | stated, resource=resource),
            chat_span(2, PARTS[:1], PARTS[1], attributes=tokens | early),
            chat_span(3, PARTS[:1], PARTS[1], attributes=tokens, parent=2),
            chat_span(4, PARTS[:3], PARTS[3], attributes=tokens),
        ]
    )

    assert (run.task, run.session, run.environment, run.outcome) == (
        "refund-7",
        "s1",
        "production",
        "success",
    )
    assert (run.tags, run.expected.answer, run.evidence) == (
        {"region": "eu", "beta": "true"},
        "No.",
        "1 failed",
    )
    assert run.usage.model_dump() == {"input_tokens": 20, "output_tokens": 4, "cost": 0.25}


@pytest.mark.parametrize("name", ["message_events", "inference_details"])
def test_log_records_give_their_spans_the_messages(name):
    spans = decode_otlp((RECORDED / f"{name}.spans.pb").read_bytes(), protobuf=True).spans
    records = decode_otlp((RECORDED / f"{name}.logs.pb").read_bytes(), protobuf=True, logs=True).spans
    stored = [Span.model_validate_json(Redactor(b"secret").span(one).model_dump_json()) for one in records]
    run = assemble_trace([*reversed(stored), *spans, *stored])

    assert (outline(run), run.incomplete, run.usage.input_tokens) == (STORY, False, 20)
    assert assemble_trace(spans).incomplete
    assert (is_complete(records), is_complete([*records, *spans])) == (False, True)


@pytest.mark.parametrize("name", ["logs.pb", "logs.json", "console.json.gz"])
def test_a_file_of_log_records_is_a_run(name):
    assert outline(only_run((RECORDED / f"message_events.{name}").read_bytes())) == STORY


def logged(name, body):
    ids = {"trace_id": TRACE_ID, "span_id": f"{2:016x}"}
    return ids | {"timestamp": 1_750_000_002, "event_name": name, "attributes": {}, "body": body}


@pytest.mark.parametrize(
    "records",
    [
        [
            logged("gen_ai.user.message", {"content": {"role": "user", "parts": [{"text": "Hello."}]}}),
            logged(
                "gen_ai.choice", {"content": {"role": "model", "parts": [{"thought": None, "text": "Hi."}]}}
            ),
            logged("cache.miss", "No entry."),
        ],
        [logged("tracer", {"input": {"messages": HELLO[:1]}, "output": {"messages": HELLO[1:]}})],
    ],
)
def test_googles_and_amazons_log_records_are_read(records):
    run = only_run([span(2, {"gen_ai.operation.name": "chat"}), *records])

    assert outline(run) == outline(only_run(HELLO))


def long_trace(keep):
    """Each model call keeps only some of its attributes, as under the SDK's limit."""
    chat = CHAT[:2]
    for number in range(8):
        call = CHAT[2] | {"tool_calls": [CALL | {"id": f"c{number}"}]}
        result = CHAT[3] | {"tool_call_id": f"c{number}"}
        chat += [
            call,
            result,
            {"role": "assistant", "content": "Again?"},
            {"role": "user", "content": "Yes."},
        ]
    chat.append(CHAT[4])
    spans = []
    for number in range(2, len(chat), 2):
        attributes = list(openinference(chat[:number], chat[number]).items())
        dropped = len(attributes) - len(attributes[keep])
        spans.append(span(number, dict(attributes[keep]), dropped_attributes_count=dropped))
    return outline(only_run(chat)), only_run([ROOT, *spans])


@pytest.mark.parametrize("limit", [30, 31, 32, 33])
def test_a_history_that_lost_its_start_is_recovered_from_earlier_spans(limit):
    story, run = long_trace(slice(-limit, None))

    assert (outline(run), run.incomplete) == (story, False)


@pytest.mark.parametrize("limit", [30, 31, 32, 33])
def test_a_history_that_lost_its_end_is_incomplete_and_not_corrupt(limit):
    story, run = long_trace(slice(limit))

    assert outline(run) == story[: len(run.steps)]
    assert run.incomplete
    assert "OTEL_ATTRIBUTE_COUNT_LIMIT" in run.notes[0]


def test_the_raw_request_stands_in_for_attributes_that_the_sdk_dropped():
    run = only_run((RECORDED / "openai_long.pb.gz").read_bytes())

    assert (len(run.steps), outline(run)[-1], run.incomplete) == (63, STORY[-1], False)
    assert run.usage is None


def test_a_tools_span_without_its_arguments_or_result_makes_the_run_incomplete():
    agent = span(1, ROOT["attributes"] | {"input.value": ASK, "output.value": REPLY})
    bare = span(3, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "get_order"})

    assert only_run([agent, bare]).incomplete
    assert only_run([*GENAI[:2], bare]).incomplete
    assert not only_run([*GENAI[:2], bare, GENAI[3]]).incomplete
    assert not only_run([agent, tool_span(3, arguments={}, result="")]).incomplete


def test_a_tool_that_was_interrupted_and_resumed_ran_once_and_in_order():
    story = [
        *STORY[:3],
        "get_order: Order ZZ",
        "assistant: refund(ZZ)",
        "refund: Refunded: yes",
        "assistant: Done.",
    ]
    paused, resumed = read((RECORDED / "langgraph_resumed_apart.json.gz").read_bytes())

    assert outline(only_run((RECORDED / "langgraph_resumed.json.gz").read_bytes())) == story
    assert (outline(paused), outline(resumed)) == (story[:5], story)


def test_an_interrupt_that_is_recorded_as_an_error_is_no_crash():
    status = {"status_code": "ERROR", "description": "GraphInterrupt((Interrupt(value='Approve?'),))"}
    run = only_run([ROOT | {"status": status}, GENAI[1], tool_span(3, result=None, status=status)])

    assert (outline(run), run.outcome) == (STORY[:3], "unknown")


def test_a_failed_first_call_changes_neither_model_nor_prompt():
    failed = span(2, {"gen_ai.operation.name": "chat", "gen_ai.request.model": "other"}, status=FAILED)
    run = only_run([ROOT, failed, chat_span(3, CHAT[:2], CHAT[4])])

    assert (run.model, outline(run)) == ("small", [*STORY[:2], "assistant! TimeoutError: no reply", STORY[4]])


def test_a_prompt_reads_the_same_after_others_that_it_continues_or_leaves():
    asked = [
        {"role": "user", "content": "Which rooms are free?"},
        {"role": "assistant", "content": "I look."},
    ]
    calls = [{"type": "function_call", "call_id": name, "name": name, "arguments": "{}"} for name in "ab"]
    results = [{"type": "function_call_output", "call_id": name, "output": "none"} for name in "ab"]
    histories = [asked, [*asked, calls[0]], [*asked, *calls, *results], [*asked, calls[1], results[1]], asked]
    requests = [{"messages": messages} for messages in histories]
    requests.append({"messages": histories[2], "system": "Be brief."})

    prompts = Prompts()
    in_turn = [prompts.read(request) for request in requests]

    assert [one.steps for one in in_turn] == [Prompts().read(request).steps for request in requests]
