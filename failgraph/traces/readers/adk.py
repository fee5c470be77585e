"""Google ADK's sessions, their events alone, and the sessions in an evaluation's result."""

from typing import Any

from failgraph.graph_schema import Run
from failgraph.traces.conversation import BOOKKEEPING, Conversation
from failgraph.traces.messages import add_message
from failgraph.traces.readers import RunPart
from failgraph.traces.values import Fields, as_dict, dicts, dig, first, name_in, time_in

_SESSION = ("session_details", "sessionDetails")
_VERDICTS = {"1": "success", "PASSED": "success", "2": "failure", "FAILED": "failure"}


def read(record: Any) -> list[Run | RunPart] | None:
    if _is_event(record):
        return [RunPart(name_in(record, "session_id", "sessionId") or "", record, _bare_run)]
    if isinstance(record, list):
        return [_bare_run(record)] if record and _is_event(record[0]) else None
    if any(map(_is_event, dicts(first(record, "events"))[:3])):
        return [_run(record)]
    cases = dicts(first(record, "eval_case_results", "evalCaseResults"))
    return [_run(session, case) for case in cases if (session := as_dict(first(case, *_SESSION)))] or None


def _is_event(value: object) -> bool:
    event = as_dict(value)
    has_marks = "invocation_id" in event or "invocationId" in event or dig(event, "content", "parts")
    return isinstance(event.get("author"), str) and bool(has_marks)


def _bare_run(events: list[Any]) -> Run:
    return _run({"events": events})


def _run(session: Fields, case: Fields | None = None) -> Run:
    conversation = Conversation()
    for event in dicts(session.get("events")):
        if not event.get("partial"):  # a later event has the whole text
            _add_event(conversation, event)
    outcome = _VERDICTS.get(name_in(case, "final_eval_status", "finalEvalStatus") or "")
    return conversation.run(
        external_id=name_in(session, "id"),
        session=name_in(session, "id"),
        agent=name_in(session, "app_name", "appName"),
        user=name_in(session, "user_id", "userId"),
        task=name_in(case, "eval_id", "evalId"),
        outcome=outcome or ("failure" if conversation.crashed else None),
    )


def _add_event(conversation: Conversation, event: Fields) -> None:
    author, parts = name_in(event, "author"), dig(event, "content", "parts")
    conversation.model = conversation.model or name_in(event, "model_version", "modelVersion")
    conversation.add_usage(first(event, "usage_metadata", "usageMetadata"))
    error = [name_in(event, "error_code", "errorCode"), name_in(event, "error_message", "errorMessage")]
    for speaker, side in (("user", "input"), (author, "output")):
        heard = as_dict(first(event, f"{side}_transcription", f"{side}Transcription"))
        if heard.get("text") and not parts:  # a spoken turn of a live session
            author, parts = speaker, [heard["text"]]
    if parts:
        role = "user" if author == "user" else "assistant"
        # The model's thoughts may be an event of their own, which leaves an empty step before its reply.
        is_blank = conversation.last_is("assistant") and not (
            conversation.steps[-1].content or conversation.last_calls
        )
        if is_blank and conversation.steps[-1].agent == author:
            conversation.steps.pop()
        add_message(conversation, event | {"role": role, "name": author, "content": parts})
    elif any(error) and error[0] != "STOP":
        conversation.add_crash(": ".join(filter(None, error)), agent=author, time=time_in(event, "timestamp"))
    else:
        conversation.dropped[BOOKKEEPING] += 1
