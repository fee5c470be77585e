"""The trajectories of SWE-agent, which may write its commands as text, and of mini-SWE-agent."""

from typing import Any

from failgraph.graph_schema import Run
from failgraph.traces.conversation import Conversation, tool_call
from failgraph.traces.facts import read_facts
from failgraph.traces.messages import add_message, add_messages, add_response, text_of
from failgraph.traces.tool_specs import tool_specs
from failgraph.traces.usage import read_usage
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

# The commands of its default bundles. Any other goes to the shell, which it offers as the function `bash`.
_COMMANDS = {
    "open", "goto", "scroll_down", "scroll_up", "create", "edit", "insert", "submit", "search_dir",
    "search_file", "find_file", "filemap", "set_cursors", "str_replace_editor",
}  # fmt: skip


def read(record: Any) -> list[Run] | None:
    if first(record, "history", "trajectory") is None and (attempts := dicts(first(record, "attempts"))):
        return [run for attempt in attempts for run in read(attempt) or []] or None
    steps, history = dicts(first(record, "trajectory")), dicts(first(record, "history"))
    has_steps = bool(steps) and {"action", "observation"} <= steps[0].keys() and "args" not in steps[0]
    is_own = any("message_type" in message or "thought" in message for message in history)
    if not (has_steps or (is_own and "role" in history[0])) or "messages" in record:
        return None
    conversation, info = Conversation(), as_dict(record.get("info"))
    _add_history(conversation, history or _history_of(steps))
    if steps and conversation.last_calls:
        # The last result never reaches the model, so the history lacks it.
        conversation.add_result(as_text(steps[-1].get("observation")), conversation.last_calls[0].id)
    status = word_in(info, "exit_status")
    reason = status.removeprefix("submitted").strip(" ()") if "exit" in status else ""
    if reason:
        conversation.add_crash(f"The run was stopped: {reason.replace('_', ' ')}.", reason[:64])
    config = unpacked(record.get("replay_config"))
    conversation.tools = tool_specs(record.get("tools"))
    stated = read_facts({key: record[key] for key in ("instance_id", "resolved") if key in record})
    place = as_text(record.get("environment"))  # since version 1.0 the task, and before that its own name
    # A run that hit a limit may have submitted a good patch all the same.
    gave_up = bool(reason) and not status.startswith("submitted") and not info.get("submission")
    outcome = "failure" if gave_up and stated["outcome"] == "unknown" else stated["outcome"]
    task = stated["task"] or name_in(dig(config, "problem_statement"), "id")
    return [
        conversation.run(
            agent="swe-agent",
            release=name_in(info, "swe_agent_version"),
            model=name_in(dig(config, "agent", "model"), "name"),
            task=task or (place if "__" in place else None),
            outcome=outcome,
            usage=read_usage(as_dict(info.get("model_stats")) | {"total_cost": None}),
        )
    ]


def _add_history(conversation: Conversation, history: list[Fields]) -> None:
    names_agents = len({name_in(message, "agent") for message in history} - {None}) > 1
    for message in history:
        action = as_text(message.get("action")).strip()
        awaited = conversation.last_calls
        if message.get("is_demo"):
            conversation.dropped["message of a demonstration"] += 1
        elif word_in(message, "role") == "user" and awaited:
            conversation.add_result(text_of(message.get("content"), conversation.dropped), awaited[0].id)
        elif action and not message.get("tool_calls") and not action.startswith("exit_"):
            command = action.split(maxsplit=1)[0]
            call = tool_call(None, command if command in _COMMANDS else "bash", {"command": action})
            agent = name_in(message, "agent") if names_agents else None
            conversation.add(
                "assistant", as_text(message.get("thought")).strip(), tool_calls=[call], agent=agent
            )
        else:
            answered = next(iter(as_list(message.get("tool_call_ids"))), None)
            add_message(
                conversation, {"tool_call_id": answered} | message | ({} if names_agents else {"agent": None})
            )


def _history_of(steps: list[Fields]) -> list[Fields]:
    """For a file that has only the trajectory. Its first step may hold the prompt."""
    history = dicts(steps[0].get("query"))
    for step in steps:
        history.append(
            step | {"role": "assistant", "content": first(step, "response", "thought"), "tool_calls": None}
        )
        history.append({"role": "user", "content": step.get("observation")})
    return history[:-1]


def read_mini(record: Any) -> list[Run] | None:
    if not word_in(record, "trajectory_format").startswith("mini-swe-agent"):
        return None
    conversation, info = Conversation(), as_dict(record.get("info"))
    status = name_in(info, "exit_status")
    crashed = status not in (None, "Submitted")
    for message in dicts(record.get("messages")):
        if message.get("object") == "response":
            add_response(conversation, message)
            conversation.add_usage(message.get("usage"))
        elif message.get("role") != "exit":
            add_messages(conversation, [message])
            conversation.add_usage(dig(message, "extra", "response", "usage"))
        elif crashed:
            conversation.add_crash(as_text(message.get("content") or status))
    conversation.add_usage(None, cost=info.get("model_stats"))
    return [
        conversation.run(
            agent="mini-swe-agent",
            task=name_in(record, "instance_id"),
            release=name_in(info, "mini_version"),
            model=name_in(dig(info, "config", "model"), "model_name"),
            outcome="failure" if crashed else "unknown",
        )
    ]
