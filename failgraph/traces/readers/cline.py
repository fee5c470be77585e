"""Cline's task histories, which Roo Code and Kilo Code share, and the sessions of its SDK."""

import re
from collections.abc import Iterator
from typing import Any

from failgraph.graph_schema import Run
from failgraph.traces.conversation import Conversation, tool_call
from failgraph.traces.facts import read_facts
from failgraph.traces.messages import add_message, add_request
from failgraph.traces.tool_errors import reads_as_error
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_list,
    as_text,
    dicts,
    dig,
    first,
    name_in,
    unpacked,
    word_in,
)

_RESULT = re.compile(r"\[([\w.-]{1,80})(?: [^\0]*?)?\] Result:\s*")
_PARAMETER = re.compile(r"<(\w{1,40})>")
_CLOSING_TAG = re.compile(r"</(\w{1,40})>$")
_DETAILS = "<environment_details>"
_PROGRAM = (_DETAILS, "[ERROR] You did not use a tool", "[TASK RESUMPTION]", "# task_progress", "# TODO LIST")
_FAILED = ("The tool execution failed", "The user denied this operation")
_ANSWER = "attempt_completion"


def read(record: Any) -> list[Run] | None:
    session = as_dict(record)
    messages = as_list(session.get("messages", record))
    # A logged request is one call of many, and is joined to the others as it is.
    if not any(map(_is_own, dicts(messages[:4]))) or first(session, "response", "choices", "stream"):
        return None
    conversation = Conversation()
    add_request(conversation, session, [])
    for message in dicts(messages):
        _add(conversation, message)
    _add_answer(conversation)
    facts = read_facts(session)
    if "sessionId" in session or not session:  # its `agent` is a role, such as `lead`
        facts |= {"agent": "cline", "external_id": facts["session"]}
    return [conversation.run(**facts)]


def _is_own(message: Fields) -> bool:
    texts = (as_text(part.get("text")) for part in dicts(message.get("content")))
    return "role" in message and (
        "modelInfo" in message
        or any(text.startswith((_DETAILS, "<user_input mode=")) or _RESULT.match(text) for text in texts)
    )


def _add(conversation: Conversation, message: Fields) -> None:
    metrics = as_dict(message.get("metrics"))
    conversation.model = conversation.model or name_in(message.get("modelInfo"), "id", "modelId")
    older = {
        "input_tokens": dig(metrics, "tokens", "prompt"),
        "output_tokens": dig(metrics, "tokens", "completion"),
    }
    conversation.add_usage(metrics | older)
    content = message.get("content")
    if message.get("role") != "user":
        add_message(conversation, message)
        return
    sections = _sections(content if isinstance(content, list) else [content])
    # Some versions give a result with a screenshot no heading.
    opening, called = sections[0][2], _last_called(conversation)
    kinds = {word_in(part, "type") for part in opening}
    if called and "image" in kinds and "tool_result" not in kinds:
        sections[0] = ("tool", called, opening)
    for role, name, parts in sections:
        if name and conversation.last_is("assistant") and not conversation.steps[-1].tool_calls:
            _add_written_call(conversation, name)
        if name or parts:
            # Results come in the order of their calls, and a heading may shorten the tool's name.
            name = None if conversation.awaited else name
            add_message(conversation, message | {"role": role, "name": name, "content": parts})
    for step in reversed(conversation.steps[-len(as_list(content)) - 1 :]):
        if step.role == "tool":
            heading = _RESULT.match(step.content)  # a native result keeps it
            step.content = step.content[heading.end() if heading else 0 :]
            step.is_error |= _has_failed(step.content)


def _last_called(conversation: Conversation) -> str | None:
    if not conversation.last_is("assistant"):
        return None
    if conversation.last_calls:
        return conversation.last_calls[0].name
    closing = _CLOSING_TAG.search(conversation.steps[-1].content.rstrip()[-100:])
    return closing and closing[1]


def _has_failed(result: str) -> bool:
    """The SDK's tools take several commands or files, and list a result for each."""
    listed = (one.get("success") is False for one in dicts(unpacked(result)))
    return any(words in result[:300] for words in _FAILED) or any(listed) or reads_as_error(result)


def _sections(parts: list[Any]) -> list[tuple[str, str | None, list[Any]]]:
    """A user's message holds results, each under a heading, and the program's notes beside any request."""
    sections: list[tuple[str, str | None, list[Any]]] = [("user", None, [])]
    for part in parts:
        text = part if isinstance(part, str) else as_text(first(part, "text"))
        if heading := _RESULT.match(text):
            sections.append(("tool", heading[1], []))
            part = {"type": "text", "text": text[heading.end() :]}
        elif text.lstrip().startswith(_PROGRAM):
            sections += [("system", None, [part]), ("user", None, [])]
            continue
        sections[-1][2].append(part)
    return sections


def _add_written_call(conversation: Conversation, name: str) -> None:
    """Without native calls the model writes `<read_file><path>a.py</path></read_file>`."""
    step = conversation.steps[-1]
    before, tag, rest = step.content.partition(f"<{name}>")
    if tag:
        body, _, after = rest.partition(f"</{name}>")
        step.content = f"{before}{after}".strip()
        conversation.add_call(tool_call(None, name, dict(_parameters(body))))


def _parameters(body: str) -> Iterator[tuple[str, str]]:
    position = 0
    while tag := _PARAMETER.search(body, position):
        end = body.find(f"</{tag[1]}>", tag.end())
        position = len(body) if end < 0 else end
        yield tag[1], body[tag.end() : position].strip()


def _add_answer(conversation: Conversation) -> None:
    """The call that ends a task never returns. It carries the agent's last words."""
    if _last_called(conversation) == _ANSWER and not conversation.last_calls:
        _add_written_call(conversation, _ANSWER)
    calls = conversation.last_calls
    if calls and calls[-1].name == _ANSWER:
        conversation.add_result("", calls[-1].id, _ANSWER)
        conversation.add("assistant", as_text(calls[-1].arguments.get("result")))
