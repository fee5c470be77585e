"""One made-up trace in OTLP JSON: a question, a tool call and an answer."""

import json

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


def _attributes(values):
    return [
        {"key": key, "value": {"stringValue": value if isinstance(value, str) else json.dumps(value)}}
        for key, value in values.items()
    ]


def _span(number, name, values, end=None):
    return {
        "traceId": TRACE_ID,
        "spanId": f"{number + 1:016x}",
        "parentSpanId": f"{1:016x}" if number else "",
        "name": name,
        "startTimeUnixNano": str((1_700_000_000 + 2 * number) * 10**9),
        "endTimeUnixNano": str((1_700_000_001 + 2 * (end or number)) * 10**9),
        "attributes": _attributes({"gen_ai.operation.name": name} | values),
    }


def root_span():
    return _span(0, "invoke_agent", {}, end=4)


def chat_span(turn, question="Which rooms are free?"):
    history = [
        {"role": "user", "parts": [{"type": "text", "content": question}]},
        {
            "role": "assistant",
            "parts": [{"type": "tool_call", "id": "c1", "name": "list_rooms", "arguments": {}}],
        },
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "the attic"}]},
        {"role": "assistant", "parts": [{"type": "text", "content": "The attic is free."}]},
    ]
    said = 2 * turn - 1
    return _span(
        said, "chat", {"gen_ai.input.messages": history[:said], "gen_ai.output.messages": [history[said]]}
    )


def tool_span():
    values = {
        "gen_ai.tool.name": "list_rooms",
        "gen_ai.tool.call.id": "c1",
        "gen_ai.tool.call.result": "the attic",
    }
    return _span(2, "execute_tool", values)


def export(*spans):
    resource = {"attributes": _attributes({"service.name": "hotel", "service.version": "1.0"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(spans)}]}]}
