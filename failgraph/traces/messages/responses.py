"""Items of OpenAI's Responses API that are not messages."""

from failgraph.traces.conversation import REASONING, UNKNOWN_PART, Conversation, tool_call
from failgraph.traces.messages.parts import read_call, reports_failure, result_text
from failgraph.traces.values import Fields, as_dict, first, word_in

_OTHER_ITEMS = (
    "reasoning", "item_reference", "compaction", "mcp_list_tools", "mcp_approval_request",
    "mcp_approval_response", "tool_search_output",
)  # fmt: skip


def is_response_item(item: Fields) -> bool:
    kind = word_in(item, "type")
    return kind.endswith(("_call", "_call_output")) or kind in _OTHER_ITEMS


def add_response_item(conversation: Conversation, item: Fields) -> None:
    kind = word_in(item, "type")
    if kind in ("function_call", "custom_tool_call", "tool_call"):
        conversation.add_call(read_call(item))
    elif kind.endswith("_call_output"):
        output = result_text(item.get("output"), conversation.dropped)
        conversation.add_result(output, first(item, "call_id", "id"), failed=reports_failure(item))
    elif kind.endswith("_call"):
        _add_hosted_call(conversation, item, kind.removesuffix("_call"))
    else:
        conversation.dropped[REASONING if kind == "reasoning" else UNKNOWN_PART] += 1


def _add_hosted_call(conversation: Conversation, item: Fields, tool: str) -> None:
    """The provider ran the tool, so one item holds both the call and what came of it."""
    arguments = item.get("arguments") or as_dict(first(item, "action", "operation"))
    arguments = arguments or {key: item[key] for key in ("queries", "code") if key in item}
    call = tool_call(first(item, "call_id", "id"), item.get("name") or tool, arguments)
    conversation.add_call(call)
    if not item.get("call_id"):
        output = first(item, "error", "output", "outputs", "results", "status")
        text = result_text(output, conversation.dropped)
        conversation.add_result(text, call.id, call.name, failed=reports_failure(item))
