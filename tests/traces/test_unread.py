"""Content that a reader cannot read makes its run incomplete, and is never taken for the agent's silence."""

import pytest

from failgraph.traces.conversation import NOT_READ
from tests.traces.reading import HELLO, lines, only_run, outline, read

ASK = HELLO[0]
TOOLS = [{"name": "find", "parameters": {"type": "object", "required": ["city"]}}]


def reply(**fields):
    return {"messages": [ASK, {"role": "assistant", **fields}], "tools": TOOLS}


@pytest.mark.parametrize(
    "record",
    [
        reply(segments=[{"words": "Hi."}]),
        reply(content=None, audio={"transcript": "Hi."}),
        reply(content=[{"type": "speech", "words": "Hi."}]),
        reply(content=[{"type": "text", "words": "Hi."}]),
        reply(tool_calls=[{"action": "find"}]),
        reply(tool_calls=["find(city='Oslo')"]),
        {"messages": [ASK, {"role": "tool", "payload": "Oslo"}]},
        {"messages": [ASK, {"role": "user", "content": [{"type": "tool_result", "payload": "Oslo"}]}]},
        {"request": {"model": "m", "messages": [ASK]}, "response": {"utterance": "Hi."}},
        {"schema_version": "ATIF-v1", "steps": [{"source": "user"}, {"source": "agent", "said": "Hi."}]},
    ],
)
def test_unread_content_makes_a_run_incomplete_and_is_told(record):
    run = only_run(record)

    assert run.incomplete
    assert run.notes[0] == NOT_READ


def test_arguments_that_were_not_read_are_not_checked_against_a_schema():
    run = only_run(reply(tool_calls=[{"name": "find", "with": {"city": "Oslo"}}]))

    assert (run.incomplete, run.tools) == (True, [])


@pytest.mark.parametrize(
    "record",
    [
        reply(content=""),
        reply(content=None, id="m1", finish_reason="length", response_metadata={"model": "m"}),
        reply(content=[{"type": "text", "text": ""}]),
        reply(tool_calls=[{"id": "c1", "type": "function", "function": {"name": "find"}}]),
    ],
)
def test_a_reply_that_really_is_empty_stays_so(record):
    assert not only_run(record).incomplete


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [ASK], "response": "Hi."},
        {"messages": [ASK], "completion": HELLO[1:]},
        {"input": [ASK], "output": HELLO[1]},
        {"model": "m", "input": "Hello.", "output": "Hi."},
        {"messages": HELLO, "output": "Hi."},
    ],
)
def test_an_answer_beside_the_messages_is_the_reply_and_stands_once(record):
    assert outline(only_run(record)) == ["user: Hello.", "assistant: Hi."]


def test_a_transcript_with_a_broken_line_is_incomplete():
    rejection, run = read(lines(ASK) + b'{"role": "assistant", "content": "H\n' + lines(ASK))

    assert (rejection.place, run.incomplete) == ("file line 2", True)


@pytest.mark.parametrize(
    "paths", [["input=ask", "output=misspelt"], ["messages=turns[].{role: who, content: misspelt}"]]
)
def test_a_mapped_path_that_leads_nowhere_is_no_empty_answer(paths):
    run = read([{"ask": "Hello.", "turns": [{"who": "bot", "said": "Hi."}]}], map=paths)[0]

    assert (run.incomplete, run.notes) == (True, [NOT_READ])
