"""Results of tau-bench and tau2-bench. What the agent never saw goes to `expected` and `evidence`."""

from collections.abc import Iterator
from typing import Any

from failgraph.graph_schema import Expected, InvalidInput, Rejection, Run, one_line
from failgraph.traces.conversation import Conversation
from failgraph.traces.facts import read_evidence, read_expected
from failgraph.traces.messages import add_message, add_messages
from failgraph.traces.messages.chat import finish_reason
from failgraph.traces.outcomes import reward_outcome
from failgraph.traces.tool_specs import tool_specs
from failgraph.traces.validation import rejection
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_list,
    as_text,
    dicts,
    dig,
    first,
    first_dict,
    name_in,
    time_in,
    word_in,
)

_NORMAL_ENDINGS = ("", "user_stop", "agent_stop")


def read(record: Any) -> list[Run] | None:
    if not isinstance(messages := first(record, "traj"), list):
        return None
    conversation = Conversation()
    add_messages(conversation, messages)
    if error := dig(record, "info", "error"):
        conversation.add_crash(as_text(error))
    task = as_dict(dig(record, "info", "task"))
    outputs = as_dict(dig(record, "info", "reward_info", "info", "outputs"))
    answer = read_evidence(task.get("outputs"))
    # Task numbers start again in each domain and for each model, so they are no id of the run.
    return [
        conversation.run(
            task=name_in(record, "task_id"),
            outcome=reward_outcome(record.get("reward")),
            expected=read_expected({"tool_calls": task.get("actions"), "answer": answer}),
            evidence=read_evidence(
                [f"Not told to the user: {text}" for text, found in outputs.items() if not found],
                _script(task.get("instruction")),
            ),
        )
    ]


def read_tau2(record: Any) -> Iterator[Run | Rejection] | list[Run] | None:
    if isinstance(simulations := first(record, "simulations"), list):
        tasks = {name_in(task, "id"): task for task in dicts(record.get("tasks"))}
        return _runs(simulations, as_dict(record.get("info")), tasks)
    is_simulation = first(record, "termination_reason") and {"task_id", "reward_info"} <= record.keys()
    return [_run(record, {}, {})] if is_simulation else None


def _runs(simulations: list[Any], info: Fields, tasks: dict[str | None, Fields]) -> Iterator[Run | Rejection]:
    for number, simulation in enumerate(simulations, 1):
        place = f"simulation {number}"
        try:
            task = tasks.get(name_in(simulation, "task_id"), {})
            yield _run(as_dict(simulation), info, task).model_copy(update={"place": place})
        except InvalidInput as error:
            yield rejection(place, error)


def _run(simulation: Fields, info: Fields, task: Fields) -> Run:
    conversation, environment = Conversation(), as_dict(info.get("environment_info"))
    conversation.tools = tool_specs(environment.get("tool_defs"))
    messages = dicts(simulation.get("messages"))
    if not messages:
        raise InvalidInput("the run has no messages")
    policy = as_text(simulation.get("policy") or environment.get("policy"))
    if policy and word_in(messages[0], "role") != "system":
        conversation.add("system", policy)
    user_actions = [
        action
        for message in messages
        for single in dicts(message.get("tool_messages")) or [message]
        for action in _add(conversation, single)
    ]
    conversation.add_usage(None, cost={"cost": simulation.get("agent_cost")})
    if (ending := word_in(simulation, "termination_reason")) not in _NORMAL_ENDINGS:
        conversation.add_crash(f"The run was stopped: {ending.replace('_', ' ')}.", ending)
    reward, domain = as_dict(simulation.get("reward_info")), name_in(environment, "domain_name")
    return conversation.run(
        task=name_in(simulation, "task_id"),
        expected=_expected(as_dict(task.get("evaluation_criteria")), reward),
        evidence=read_evidence([*_failed_checks(reward), *user_actions], _script(task.get("user_scenario"))),
        external_id=name_in(simulation, "id"),
        model=name_in(info.get("agent_info"), "llm"),
        domain=domain,
        outcome=reward_outcome(reward.get("reward")),
        started_at=time_in(simulation, "start_time"),
        ended_at=time_in(simulation, "end_time"),
    )


def _expected(criteria: Fields, reward: Fields) -> Expected | None:
    """The agent's part of the answer key. A result without its tasks has the key among its checks."""
    actions = criteria.get("actions")
    if checks := dicts(reward.get("action_checks")):
        actions = actions or [check.get("action") for check in checks]
    calls = [action for action in dicts(actions) if word_in(action, "requestor") != "user"]
    answer = read_evidence(criteria.get("communicate_info"))
    return read_expected({"tool_calls": None if actions is None else calls, "answer": answer})


def _failed_checks(reward: Fields) -> Iterator[str]:
    for check in dicts(reward.get("action_checks")):
        if check.get("action_match") is False and word_in(check.get("action"), "requestor") == "user":
            yield f"The user was expected to call {_written(check['action'])}, and did not."
    for key in ("env_assertions", "nl_assertions", "communicate_checks"):
        for check in dicts(reward.get(key)):
            if check.get("met") is False:
                claim = as_text(first(check, "nl_assertion", "info")) or _written(check.get("env_assertion"))
                yield f"Not met: {claim} {as_text(check.get('justification'))}"


def _written(call: object) -> str:
    return f"{name_in(call, 'name', 'func_name')}({as_text(dig(call, 'arguments') or '')})"


def _script(scenario: object) -> str | None:
    instructions = first(scenario, "instructions") or scenario
    text = read_evidence(list(instructions.values()) if isinstance(instructions, dict) else instructions)
    return text and f"The simulated user's script: {text}"


def _add(conversation: Conversation, message: Fields) -> list[str]:
    """The simulated user has tools of its own. Returns what it did with them, which the agent never sees."""
    role = word_in(message, "role")
    if role == "tool":
        if word_in(message, "requestor") == "user":
            return [f"The user's tool answered: {one_line(as_text(message.get('content')))}"]
        add_message(conversation, message | {"tool_call_id": message.get("id")})
    elif role == "user" and (calls := as_list(message.get("tool_calls"))):
        return [f"After step {len(conversation.steps)} the user called {_written(call)}." for call in calls]
    else:
        raw = as_dict(message.get("raw_data"))
        reason = finish_reason(first_dict(raw.get("choices")) or raw)
        add_message(conversation, message | {"finish_reason": reason})
        conversation.add_usage(message.get("usage") if role == "assistant" else None)
    return []
