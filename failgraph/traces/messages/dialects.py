"""Tell each message's dialect from its shape, since one list may mix them."""

from typing import Any

from failgraph.graph_schema import InvalidInput, TooLarge
from failgraph.traces.conversation import Conversation, too_many_steps
from failgraph.traces.limits import MAX_STEPS
from failgraph.traces.messages.chat import add_chat_message, known_role
from failgraph.traces.messages.langchain import add_langchain_message, is_langchain_message
from failgraph.traces.messages.pydantic_ai import add_pydantic_ai_message, is_pydantic_ai_message
from failgraph.traces.messages.responses import add_response_item, is_response_item
from failgraph.traces.values import Fields, dicts, name_in


def is_message(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return "role" in value or any(
        test(value) for test in (is_langchain_message, is_pydantic_ai_message, is_response_item)
    )


def dialect_of(messages: list[Any]) -> str:
    """The name of the format that a list of messages is in."""
    for message in dicts(messages):
        if "role" not in message or "type" in message:
            if is_langchain_message(message):
                return "langchain"
            if is_pydantic_ai_message(message):
                return "pydantic-ai"
            if is_response_item(message):
                return "openai-responses"
        if any(part.get("type") in ("tool_use", "tool_result") for part in dicts(message.get("content"))):
            return "anthropic"
    return "native"


def add_message(conversation: Conversation, message: Fields) -> None:
    if "role" in message and "type" not in message:
        add_chat_message(conversation, message)
    elif is_langchain_message(message):
        add_langchain_message(conversation, message)
    elif is_pydantic_ai_message(message):
        add_pydantic_ai_message(conversation, message)
    elif is_response_item(message):
        add_response_item(conversation, message)
    else:
        add_chat_message(conversation, message)


def add_messages(conversation: Conversation, messages: list[Any]) -> None:
    if len(messages) > MAX_STEPS:
        raise too_many_steps()
    roles = {name_in(message, "role") or "user" for message in messages}
    names_agents = not all(map(known_role, roles))
    for number, message in enumerate(messages, 1):
        if isinstance(message, list) and len(message) == 2:  # LangChain's (role, content) shorthand
            message = {"role": message[0], "content": message[1]}
        if not isinstance(message, dict):
            raise InvalidInput(f"message {number} is not a JSON object")
        if names_agents and message.get("role") == "Assistant":  # among named agents, it is one of them
            message = {"name": "Assistant"} | message
        try:
            add_message(conversation, message)
        except TooLarge:
            raise
        except InvalidInput as error:
            raise InvalidInput(f"message {number} {error}") from None
