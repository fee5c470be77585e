"""The native run, and every other list of messages: bare, in a request, or logged with its response."""

from typing import Any

from failgraph.graph_schema import InvalidInput, Run
from failgraph.traces.conversation import UNKNOWN_PART, Conversation
from failgraph.traces.facts import USER, read_facts
from failgraph.traces.messages import add_request, add_response, dialect_of, is_message, messages_in
from failgraph.traces.messages.parts import holds_unread
from failgraph.traces.outcomes import stated_outcome
from failgraph.traces.readers import LoggedCall, RunPart
from failgraph.traces.usage import amount
from failgraph.traces.values import Fields, as_dict, as_list, as_text, dicts, dig, first, name_in, unpacked

_REQUESTS = (
    "request", "input", "request_body", "body", "responses_create_params", "kwargs", "values",
    "channel_values", "llm_context", "task_result",
)  # fmt: skip
_CONVERSATION = ("run_id", "conversation_id", "session_id", "thread_id", "chat_id", "chatId")
_ORDER = ("turn", "step", "index", "position", "message_index")
_ROW_FACTS = ("release", "model", "task", "task_id", "outcome", "environment", *_CONVERSATION, *USER[1:3])
_NATIVE_FIELDS = ("id", "agent", "release", "task", "outcome")
_EMPTY_RESPONSE = ("object", "instructions", "tools", "tool_choice", "text", "truncation", "service_tier")
_REPLIES = ("response", "output", "completion")
_OTHER_LISTS = (
    "data", "items", "history", "conversation", "conversations", "chat_history", "all_messages", "trajectory",
    "message_thread", "llm_messages",
)  # fmt: skip


def read(record: Any) -> list[Run | LoggedCall | RunPart] | None:
    if isinstance(record, list):
        return [_run({}, {}, record)] if _is_message_list(record) else None
    if not isinstance(record, dict):
        return None
    if saved := _saved_conversations(record):
        return [_run({"session": key}, {}, messages) for key, messages in saved.items()]
    if found := _find_request(record):
        run = _run(record, *found)
        return [LoggedCall(run) if _is_logged_call(record, found[0], run) else run]
    if "messages" in record:
        raise InvalidInput("messages must be a list")
    is_line = _is_lone_message(record) and record.keys() != {"role"}
    return [RunPart(name_in(record, *_CONVERSATION) or "", record, _run_of_rows)] if is_line else None


def _is_message_list(value: object) -> bool:
    opening = dicts(as_list(value)[:20])
    return 2 * sum(map(_is_lone_message, opening)) >= len(opening) > 0


def _is_lone_message(value: object) -> bool:
    return is_message(value) and "messages" not in as_dict(value)


def _saved_conversations(record: Fields) -> dict[str | None, list[Any]]:
    """From a LlamaIndex chat store, by key, or from the state of an AutoGen team or of one member."""
    alone = [record] if dig(record, "agent_state", "llm_context") else []
    if states := dicts([*as_dict(record.get("agent_states")).values()]) or alone:
        # The manager's thread has what every agent said. An agent's own context has only its view.
        threads = [as_list(state.get("message_thread")) for state in states]
        contexts = [as_list(dig(state, "agent_state", "llm_context", "messages")) for state in states]
        return {None: max(threads, key=len) or max(contexts, key=len)}
    store = as_dict(record.get("chat_store", record)).get("store") if "messages" not in record else None
    return {key: messages for key, messages in as_dict(store).items() if _is_message_list(messages)}


def _find_request(record: Fields) -> tuple[Fields, list[Any]] | None:
    wrappers = [as_dict(unpacked(record[key])) for key in _REQUESTS if key in record]
    for request in [record, *(as_dict(unpacked(wrapper.get("body"))) or wrapper for wrapper in wrappers)]:
        messages = messages_in(request)
        if messages is not None and ("messages" in request or any(map(is_message, messages[:20]))):
            return request, messages
        if isinstance(prompt := request.get("input"), str) and first(request, "model", "instructions"):
            return request, [{"role": "user", "content": prompt}]
    for key in _OTHER_LISTS:
        if _is_message_list(record.get(key)):
            chosen = [record["chosen"]] if is_message(record.get("chosen")) else []  # of a preference pair
            return record, record[key] + chosen
    return (record, []) if record.get("object") in ("response", "chat.completion") else None


def _is_logged_call(record: Fields, request: Fields, run: Run) -> bool:
    """A line of a request log has a response, or is a bare request. A native run is whole."""
    if _response(record):
        return True
    is_one_call = run.steps[-1].role != "assistant" or first(record, *_REPLIES)
    is_request = name_in(request, "model", "modelId") and is_one_call
    return bool(is_request) and (request is not record or record.keys().isdisjoint(_NATIVE_FIELDS))


def _run_of_rows(rows: list[Fields]) -> Run:
    """A row is a message, and may repeat the facts of its run."""
    facts = {key: row[key] for row in rows for key in _ROW_FACTS if row.get(key) is not None}
    agent = next((row.get("agent") for row in rows if row.get("role") == "user"), None)
    if first(facts, *_CONVERSATION) and all(amount(first(row, *_ORDER)) is not None for row in rows):
        rows = sorted(rows, key=lambda row: amount(first(row, *_ORDER)) or 0)
    facts |= {"id": facts.get("run_id"), "agent": agent, "session": first(facts, *_CONVERSATION[1:])}
    run = _run(facts | {"outcome": stated_outcome(facts.get("outcome"))}, {}, rows)
    if stated_outcome(facts.get("outcome")) is None:
        run.notes.append("Its outcome was not read, since it is neither success nor failure.")
    if not first(facts, *_CONVERSATION) and (key := _grouping_column(rows)):
        run.notes.append(f"All rows were read as one run. If {key} names their runs, use --map id={key}.")
    return run


def _grouping_column(rows: list[Fields]) -> str | None:
    """An id that differs between rows, but is not each row's own."""
    for key in rows[0]:
        if key.lower().endswith("id") and 1 < len({as_text(row.get(key)) for row in rows}) <= len(rows) / 2:
            return key[:40]
    return None


def _run(record: Fields, request: Fields, messages: list[Any]) -> Run:
    conversation = Conversation()
    response = _response(record)
    add_request(conversation, {"instructions": dig(response, "instructions")} | request, messages)
    asked = len(conversation.steps)
    if response is None and not conversation.last_is("assistant"):
        response = _reply(first(record, *_REPLIES))
    add_response(conversation, response)
    if len(conversation.steps) == asked and holds_unread(as_dict(response), *_EMPTY_RESPONSE):
        conversation.dropped[UNKNOWN_PART] += 1
    dialect = dialect_of([*messages, *as_list(dig(response, "output"))])
    facts = read_facts({"metadata": request.get("metadata"), "user": first(request, *USER)} | record)
    if record.get("started_at") and not facts["started_at"]:
        conversation.notes.append(
            "Its started_at was not read. Write it as 2026-03-14T09:00:00Z, or in Unix time."
        )
    conversation.add_usage(first(response, "usage", "usageMetadata", "usage_metadata"), cost=record)
    return conversation.run(**facts, format=dialect)


def _reply(given: object) -> object:
    """What stands beside messages that end unanswered: more messages, or the answer itself."""
    return given if is_message(given) or _is_message_list(given) else as_text(given)


def _response(record: Fields) -> object:
    response = unpacked(first(record, "response", "response_body", "preferred_output"))
    if isinstance(response, (dict, list)):
        return as_dict(unpacked(dig(response, "body"))) or response
    if isinstance(first(record, "choices", "output"), list) and record.get("object"):
        return record
    return {"choices": record["choices"]} if isinstance(record.get("choices"), list) else None
