"""Results of tau-bench and tau2-bench. Their answer keys and the simulated user's script are left out."""

from collections.abc import Iterator
from typing import Any

from failgraph.graph_schema import InvalidInput, Rejection, Run
from failgraph.traces.conversation import Conversation
from failgraph.traces.messages import add_message, add_messages
from failgraph.traces.messages.chat import finish_reason
from failgraph.traces.readers.facts import reward_outcome
from failgraph.traces.records import rejection
from failgraph.traces.tool_specs import tool_specs
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_list,
    as_text,
    dicts,
    dig,
    first,
    name_in,
    time_in,
    word_in,
)

_LEFT_OUT = "Left out the task's answer key and the simulated user's script."
_NORMAL_ENDINGS = ("", "user_stop", "agent_stop")


class TauBenchReader:
    def read(self, record: Any) -> list[Run] | None:
        if not isinstance(messages := first(record, "traj"), list):
            return None
        conversation = Conversation()
        conversation.notes.append(_LEFT_OUT)
        add_messages(conversation, messages)
        if error := dig(record, "info", "error"):
            conversation.add_crash(as_text(error))
        # Task numbers start again in each domain and for each model, so they are no id.
        return [conversation.run(outcome=reward_outcome(record.get("reward")))]


class Tau2BenchReader:
    def read(self, record: Any) -> Iterator[Run | Rejection] | list[Run] | None:
        if isinstance(simulations := first(record, "simulations"), list):
            return _runs(simulations, as_dict(record.get("info")))
        is_simulation = first(record, "termination_reason") and {"task_id", "reward_info"} <= record.keys()
        return [_run(record, {})] if is_simulation else None


def _runs(simulations: list[Any], info: Fields) -> Iterator[Run | Rejection]:
    for number, simulation in enumerate(simulations, 1):
        place = f"simulation {number}"
        try:
            yield _run(as_dict(simulation), info).model_copy(update={"place": place})
        except InvalidInput as error:
            yield rejection(place, error)


def _run(simulation: Fields, info: Fields) -> Run:
    conversation, environment = Conversation(), as_dict(info.get("environment_info"))
    conversation.notes.append(_LEFT_OUT)
    conversation.tools = tool_specs(environment.get("tool_defs"))
    messages = dicts(simulation.get("messages"))
    if not messages:
        raise InvalidInput("the run has no messages")
    policy = as_text(simulation.get("policy") or environment.get("policy"))
    if policy and word_in(messages[0], "role") != "system":
        conversation.add("system", policy)
    for message in messages:
        for single in dicts(message.get("tool_messages")) or [message]:
            _add(conversation, single)
    if (ending := word_in(simulation, "termination_reason")) not in _NORMAL_ENDINGS:
        conversation.add_crash(f"The run was stopped: {ending.replace('_', ' ')}.", ending)
    return conversation.run(
        external_id=name_in(simulation, "id"),
        model=name_in(info.get("agent_info"), "llm"),
        domain=name_in(environment, "domain_name"),
        outcome=reward_outcome(dig(simulation, "reward_info", "reward")),
        started_at=time_in(simulation, "start_time"),
        ended_at=time_in(simulation, "end_time"),
    )


def _add(conversation: Conversation, message: Fields) -> None:
    """The simulated user has tools of its own, whose calls and results the agent never sees."""
    role = word_in(message, "role")
    if role == "tool":
        if word_in(message, "requestor") != "user":
            add_message(conversation, message | {"tool_call_id": message.get("id")})
    elif role == "user" and (calls := as_list(message.get("tool_calls"))):
        conversation.dropped["tool call of the simulated user"] += len(calls)
    else:
        raw = as_dict(message.get("raw_data"))
        reason = finish_reason(next(iter(dicts(raw.get("choices"))), raw))
        add_message(conversation, message | {"finish_reason": reason})
