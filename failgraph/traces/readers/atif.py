"""The Agent Trajectory Interchange Format, which Harbor and others write."""

from typing import Any

from failgraph.graph_schema import MAX_NAME_LENGTH, Run
from failgraph.traces.conversation import REASONING, UNKNOWN_PART, Conversation
from failgraph.traces.messages import result_text, text_of
from failgraph.traces.messages.chat import finish_reason
from failgraph.traces.messages.parts import holds_unread, read_call, reports_failure
from failgraph.traces.outcomes import reward_outcome
from failgraph.traces.tool_specs import merged_tools, tool_specs
from failgraph.traces.usage import read_usage
from failgraph.traces.values import (
    Fields,
    as_dict,
    dicts,
    dig,
    first,
    first_dict,
    is_true,
    name_in,
    time_in,
    word_in,
)


def read(record: Any) -> list[Run] | None:
    has_steps = {"step_id", "source"} <= first_dict(first(record, "steps")).keys()
    if not (has_steps or word_in(record, "schema_version").startswith("atif")):
        return None
    conversation, agent = Conversation(), as_dict(record.get("agent"))
    conversation.model = name_in(agent, "model_name")
    _add_trajectory(conversation, record, None)
    if record.get("continued_trajectory_ref"):
        conversation.notes.append("The trajectory goes on in another file, which was not read with it.")
    version = (name_in(agent, "version") or "unknown").splitlines()[0]  # it may be all of `--version`
    run = conversation.run(
        external_id=name_in(record, "trajectory_id", "session_id"),
        agent=name_in(agent, "name"),
        release=None if version == "unknown" else version[:MAX_NAME_LENGTH],
        outcome=reward_outcome(dig(record, "extra", "reward")),
        session=name_in(record, "session_id"),
        task=name_in(record.get("extra"), "task", "task_name", "task_id", "instance_id"),
        usage=read_usage(record.get("final_metrics")),
        incomplete=bool(record.get("continued_trajectory_ref")),
    )
    return [run]


def _add_trajectory(conversation: Conversation, trajectory: Fields, agent: str | None) -> None:
    tools = tool_specs(dig(trajectory, "agent", "tool_definitions"))
    conversation.tools = merged_tools(conversation.tools, tools)
    subagents = {
        name_in(sub, "trajectory_id", "session_id"): sub
        for sub in dicts(trajectory.get("subagent_trajectories"))
    }
    for step in dicts(trajectory.get("steps")):
        if agent and step.get("is_copied_context"):
            continue
        _add_step(conversation, step, agent)
        for result in dicts(dig(step, "observation", "results")):
            for reference in dicts(result.get("subagent_trajectory_ref")):
                if sub := subagents.pop(name_in(reference, "trajectory_id", "session_id"), None):
                    name = name_in(sub.get("agent"), "name") or "subagent"
                    _add_trajectory(conversation, sub, name[:MAX_NAME_LENGTH])
                else:
                    conversation.dropped["sub-agent run of another file"] += 1
            _add_observation(conversation, step, result)
    if subagents:
        conversation.dropped["unlinked sub-agent run"] += len(subagents)


def _add_step(conversation: Conversation, step: Fields, agent: str | None) -> None:
    source, time = word_in(step, "source"), time_in(step, "timestamp")
    text = text_of(step.get("message"), conversation.dropped)
    if source in ("system", "user"):
        conversation.add("system" if source == "system" else "user", text, time=time)
        return
    conversation.model = conversation.model or name_in(step, "model_name")
    conversation.add_usage(step.get("metrics"))
    if step.get("reasoning_content"):
        conversation.dropped[REASONING] += 1
    calls = [read_call(call, conversation.dropped) for call in dicts(step.get("tool_calls"))]
    if text or calls:
        reason = finish_reason(step.get("extra"))
        conversation.add("assistant", text, agent=agent, tool_calls=calls, finish_reason=reason, time=time)
    elif holds_unread(step, "observation"):
        conversation.dropped[UNKNOWN_PART] += 1


def _add_observation(conversation: Conversation, step: Fields, result: Fields) -> None:
    text, time = result_text(result.get("content"), conversation.dropped), time_in(step, "timestamp")
    if step.get("tool_calls") or word_in(step, "source") == "agent":
        # The format has no field for a failed call, so converters put one among the extras.
        extra = as_dict(result.get("extra"))
        flagged = first(extra, "tool_result_is_error")
        if flagged is None and len(dig(step, "observation", "results")) == 1:
            flagged = dig(step, "extra", "tool_result_is_error")
        failed = is_true(flagged) or reports_failure(extra) or text.endswith("[error] tool reported failure")
        conversation.add_result(text, result.get("source_call_id"), failed=failed, time=time)
    elif text:
        conversation.add("system", text, time=time)
