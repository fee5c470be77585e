"""What went into and came out of the model, in one span."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from failgraph.graph_schema import InvalidInput, Step, TooLarge, ToolSpec
from failgraph.traces.conversation import Conversation
from failgraph.traces.messages import add_request, add_response
from failgraph.traces.messages.chat import finish_reason
from failgraph.traces.messages.dialects import add_messages
from failgraph.traces.messages.exchanges import MESSAGE_LISTS
from failgraph.traces.spans.attributes import INPUT, OUTPUT, nested
from failgraph.traces.spans.payloads import (
    as_request,
    attributes_with_events,
    entry_field,
    requests_in,
    responses_in,
)
from failgraph.traces.spans.span import Span
from failgraph.traces.tool_specs import tool_specs
from failgraph.traces.values import Fields, as_text, dicts, dig, first, unpacked

_PROMPTS_KEPT = 8


class ModelCall(NamedTuple):
    request: Conversation
    response: Conversation
    tools: list[ToolSpec]


class Prompts:
    """Reads the requests of one trace. Each repeats an earlier one, so only what it adds is read."""

    def __init__(self) -> None:
        self._latest: deque[tuple[Fields, list[Any], Conversation]] = deque(maxlen=_PROMPTS_KEPT)

    def read(self, request: Fields) -> Conversation:
        messages = request["messages"]
        options = {name: value for name, value in request.items() if name not in MESSAGE_LISTS}
        for earlier_options, earlier, read in self._latest:
            if earlier and earlier == messages[: len(earlier)] and earlier_options == options:
                add_messages(conversation := read.fork(), messages, start=len(earlier))
                break
        else:
            add_request(conversation := Conversation(), request, messages)
        self._latest.appendleft((options, messages, conversation.fork()))
        return conversation


def read_model_call(span: Span, prompts: Prompts | None = None) -> ModelCall:
    """A span often holds its messages in several forms, some of them cut short. The fullest one counts."""
    attributes = attributes_with_events(span)
    requests = _attempts((prompts or Prompts()).read, requests_in(attributes, span))
    responses = _attempts(_read_response, responses_in(attributes, span))
    request, response = _fullest(requests), _fullest(responses)
    found = (conversation.tools for conversation in [*requests, *responses])
    tools = declared_tools(attributes) or next(filter(None, found), [])
    reported = [finish_reason({"finish_reason": reason}) for reason in _finish_reasons(attributes)]
    reported += [step.finish_reason for other in responses for step in other.steps]
    if reason := next(filter(None, reported), None):
        if not response.steps and reason in ("content_filter", "length"):
            response.add("assistant")
        if response.last_is("assistant"):
            response.steps[-1].finish_reason = response.steps[-1].finish_reason or reason
    _add_echoed_instructions(request, attributes)
    answering = dicts(dig(unpacked(attributes.get("model_request_parameters")), "output_tools"))
    for conversation in (request, response):
        _as_answers(conversation, {as_text(tool.get("name")) for tool in answering})
    return ModelCall(request, response, tools)


def _as_answers(conversation: Conversation, output_tools: set[str]) -> None:
    """A tool that only carries the structured answer never runs, so its call is that answer."""
    if not output_tools:
        return
    for step in conversation.steps:
        answers = [as_text(call.arguments) for call in step.tool_calls if call.name in output_tools]
        step.content = "\n".join(filter(None, [step.content, *answers]))
        step.tool_calls = [call for call in step.tool_calls if call.name not in output_tools]
        if answers and not step.tool_calls:
            step.finish_reason = "stop"
        if step.tool_name in output_tools:
            step.role, step.content = "user", step.content if step.is_error else ""


def read_whole_conversation(span: Span) -> list[Step]:
    """The messages that an agent's own span holds, for a trace with none in its model calls."""
    attributes = attributes_with_events(span)
    if logged := first(attributes, "pydantic_ai.all_messages", "all_messages_events"):
        return _fullest(_attempts(Prompts().read, [as_request(unpacked(logged))])).steps
    request, response, _ = read_model_call(span)
    if any(step.role == "user" for step in response.steps):  # a graph returns its whole state
        return response.steps
    answer = response.steps or _fullest(_attempts(_read_response, [attributes.get("final_result")])).steps
    if answer and not request.steps and (given := unpacked(first(attributes, *INPUT))):
        request.add("user", as_text(given))  # a task's input may be any value
    return [*request.steps, *answer]


def _attempts(read: Callable[[Any], Conversation], sources: Iterable[Any]) -> list[Conversation]:
    conversations = []
    for source in filter(None, sources):
        try:
            conversations.append(read(source))
        except TooLarge:
            raise
        except InvalidInput:
            continue  # such as messages that were logged as Python reprs
    return conversations


def _fullest(conversations: list[Conversation]) -> Conversation:
    def fullness(conversation: Conversation) -> tuple[int, int]:
        steps = conversation.steps
        return sum(len(step.tool_calls) for step in steps), sum(bool(step.content) for step in steps)

    return max(conversations, key=fullness, default=Conversation())


def _read_response(response: Any) -> Conversation:
    add_response(conversation := Conversation(), response)
    return conversation


def _add_echoed_instructions(request: Conversation, attributes: Fields) -> None:
    """The Responses API takes its instructions apart from the input, and repeats them in the response."""
    has_system = any(step.role == "system" for step in request.steps)
    if not has_system and (instructions := first(unpacked(first(attributes, *OUTPUT)), "instructions")):
        request.steps.insert(0, Step(index=1, role="system", content=as_text(instructions)))


def declared_tools(attributes: Fields) -> list[ToolSpec]:
    parameters = unpacked(attributes.get("model_request_parameters"))
    sources = [
        dig(parameters, "function_tools"),
        first(attributes, "gen_ai.tool.definitions", "ai.prompt.tools"),
        [dig(entry_field(entry, "tool"), "json_schema") for entry in dicts(nested(attributes, "llm.tools"))],
        nested(attributes, "llm.request.functions"),
        first(unpacked(attributes.get("llm.invocation_parameters")), "tools", "functions"),
    ]
    return max(map(tool_specs, sources), key=len)


def _finish_reasons(attributes: Fields) -> list[Any]:
    keys = ("gen_ai.response.finish_reasons", "llm.finish_reason", "ai.response.finishReason")
    reasons = unpacked(first(attributes, *keys))
    return reasons if isinstance(reasons, list) else [reasons]
