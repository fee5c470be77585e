"""Inspect's logs, in which each epoch of each sample is a run."""

import re
from collections.abc import Iterator
from typing import Any

from failgraph.graph_schema import Expected, InvalidInput, Outcome, Rejection, Run, printable
from failgraph.traces.conversation import Conversation
from failgraph.traces.facts import read_evidence, read_tags
from failgraph.traces.messages import add_messages, text_of
from failgraph.traces.messages.chat import finish_reason
from failgraph.traces.outcomes import stated_outcome
from failgraph.traces.tool_specs import tool_specs
from failgraph.traces.validation import rejection
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_name,
    as_text,
    dicts,
    dig,
    first,
    first_dict,
    name_in,
    time_in,
)

_ATTACHMENT = re.compile(r"(?:attachment|tc)://(\w+)")
_GRADES: dict[str, Outcome] = {"c": "success", "i": "failure", "p": "failure", "n": "failure"}


def read(record: Any) -> Iterator[Run | Rejection] | None:
    if {"epoch", "target", "messages"} <= as_dict(record).keys() and first(record, "scores", "events"):
        return _runs({"samples": [record]})
    if _is_index(as_dict(record)):
        return iter(())
    if not {"task", "model"} <= as_dict(first(record, "eval")).keys():
        return None
    if not dicts(record.get("samples")):
        error = name_in(record, "status") == "error"
        raise InvalidInput("the Inspect log has no samples" + ", since its task ended in an error" * error)
    return _runs(record)


def _is_index(record: Fields) -> bool:
    """A folder of logs has files that list them."""
    if "eval_set_id" in record and "tasks" in record:
        return True
    return bool(record) and all(
        name.endswith((".eval", ".json")) and first(log, "eval", "task_id") for name, log in record.items()
    )


def _runs(log: Fields) -> Iterator[Run | Rejection]:
    for sample in dicts(log["samples"]):
        place = printable(f"sample {name_in(sample, 'id')} epoch {name_in(sample, 'epoch')}")
        try:
            yield _run(log, sample).model_copy(update={"place": place})
        except InvalidInput as error:
            yield rejection(place, error)


def _run(log: Fields, sample: Fields) -> Run:
    spec, transcript = as_dict(log.get("eval")), as_dict(sample.get("transcript"))  # as in the first versions
    attachments = as_dict(sample.get("attachments") or transcript.get("content"))
    conversation = _conversation(sample, attachments)
    model, task, sample_id = name_in(spec, "model"), name_in(spec, "task"), _whole(sample.get("id"))
    # A grader's model has events and tokens too.
    events = dicts(sample.get("events") or transcript.get("events"))
    calls = (event for event in events if event.get("event") == "model")
    offered = [call.get("tools") for call in calls if model in (None, call.get("model"))]
    conversation.tools = tool_specs(_resolved(max(map(dicts, offered), key=len, default=[]), attachments))
    usage = as_dict(sample.get("model_usage"))
    for tokens in [usage[model]] if model in usage else usage.values():
        conversation.add_usage(tokens)
    scores = as_dict(sample.get("scores")) or {"score": sample.get("score")}
    headline = name_in(dig(log, "results", "headline"), "scorer") or ""
    outcome = _outcome(dig(scores.get(headline) or next(iter(scores.values())), "value"))
    metadata = as_dict(spec.get("metadata")) | as_dict(log.get("metadata"))
    answer, evaluation = read_evidence(sample.get("target")), name_in(spec, "eval_id", "task_id")
    return conversation.run(
        external_id=name_in(sample, "uuid")
        or (evaluation and f"{evaluation}/{sample_id}/{_whole(sample.get('epoch')) or 1}"),
        agent=name_in(metadata, "agent") or task,
        release=name_in(metadata, "release") or name_in(spec.get("revision"), "commit"),
        environment=name_in(metadata, "environment"),
        model=model or name_in(sample.get("output"), "model"),
        task="/".join(filter(None, [task, sample_id])) or None,
        tags=read_tags(log.get("tags") or spec.get("tags")),
        outcome="failure" if outcome == "unknown" and sample.get("error") else outcome,
        expected=Expected(answer=answer) if answer else None,
        evidence=read_evidence([*_explanations(scores, {step.content for step in conversation.steps})]),
        started_at=time_in(sample, "started_at") or time_in(log.get("stats"), "started_at"),
        ended_at=time_in(sample, "completed_at"),
    )


def _whole(number: object) -> str | None:
    """A data frame writes 12 as 12.0."""
    return as_name(int(number) if isinstance(number, float) and number.is_integer() else number)


def _conversation(sample: Fields, attachments: Fields) -> Conversation:
    conversation, given = Conversation(), sample.get("input")
    messages = dicts(sample.get("messages")) or dicts(given) or [{"role": "user", "content": given}]
    add_messages(conversation, [_message(message) for message in _resolved(messages, attachments)])
    if conversation.last_is("assistant"):
        choice = first_dict(dig(sample, "output", "choices"))
        if (reason := finish_reason(choice)) in ("length", "model_length", "content_filter"):
            conversation.steps[-1].finish_reason = reason.removeprefix("model_")
    if error := sample.get("error"):
        conversation.add_crash(as_text(first(error, "message") or error))
    elif limit := name_in(sample.get("limit"), "type"):
        conversation.add_crash(f"The run was stopped: {limit} limit.", f"{limit}_limit"[:64])
    return conversation


def _message(message: Fields) -> Fields:
    """As a chat message. Inspect keeps a tool's error and a call's syntax error apart from the content."""
    if message.get("role") == "tool":
        error = first(message, "error", "tool_error")
        text = text_of(message.get("content"))
        said = "\n".join(filter(None, [text, as_text(first(error, "message") or error)]))
        result = message | {"name": message.get("function"), "error": error}
        return result | {"content": said} if error else result
    calls = [
        call | {"arguments": call["parse_error"]}
        if call.get("parse_error") and not call.get("arguments")
        else call
        for call in dicts(message.get("tool_calls"))
    ]
    content = message.get("content")
    if any(part.get("type") == "tool_use" for part in dicts(content)):
        content = [single for part in dicts(content) for single in _with_result(part)]
    return message | {"content": content, "tool_calls": calls}


def _with_result(part: Fields) -> list[Fields]:
    """One part holds both the call and the result of a tool that the provider ran."""
    if part.get("type") != "tool_use":
        return [part]
    return [part, part | {"type": "tool_result", "content": first(part, "error", "result")}]


def _resolved(value: Any, attachments: Fields) -> Any:
    """Long texts are kept once, and referred to by their digest."""
    if not attachments:
        return value
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    reference = _ATTACHMENT.fullmatch(value) if isinstance(value, str) else None
    return attachments.get(reference[1], value) if reference else value


def _outcome(value: object) -> Outcome:
    """A fraction, or a score with several values that disagree, says nothing about success."""
    if isinstance(value, dict):
        outcomes = {_outcome(part) for part in value.values()}
        return outcomes.pop() if len(outcomes) == 1 else "unknown"
    return _GRADES.get(as_text(value).lower()) or stated_outcome(value) or "unknown"


def _explanations(scores: Fields, said: set[str]) -> Iterator[str]:
    """The simplest scorers explain themselves with the model's own answer."""
    for name, score in scores.items():
        if dig(score, "value") is not None:
            explanation = as_text(score.get("explanation"))
            yield f"{name}: {as_text(score['value'])}. {'' if explanation in said else explanation}"
