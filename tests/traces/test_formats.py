import json
from collections import Counter

import pytest

from failgraph.graph_schema import InvalidInput, Run
from failgraph.traces import dump_run, format_names, read_path, to_native
from tests.shared_data import SHARED_DATA, needs_shared_data
from tests.traces.reading import HELLO, lines, only_rejection, only_run, outline, read
from tests.traces.samples import ANSWER_KEY, ATIF, BLOCKS, CHAT, CLAUDE_CODE, SAMPLES, SCHEMA, STORY, TAU2

every_sample = pytest.mark.parametrize("name", SAMPLES)


@every_sample
def test_every_format_tells_the_same_story(name):
    format_name, records, facts = SAMPLES[name]
    run = only_run(lines(*records))

    assert outline(run) == (STORY[1:] if format_name == "claude-code" else STORY)
    assert run.format == format_name
    found = run.model_dump() | {"tools": [tool.name for tool in run.tools]}
    assert {fact: found[fact] for fact in facts} == facts
    assert all(tool.parameters == SCHEMA for tool in run.tools)
    assert ANSWER_KEY not in run.model_dump_json(exclude={"expected", "evidence"})


@every_sample
def test_indented_documents_and_a_named_format_give_the_same_steps(name):
    format_name, records, _ = SAMPLES[name]
    indented = "\n".join(json.dumps(record, indent=2) for record in records).encode()

    assert only_run(indented, format=format_name).steps == only_run(lines(*records)).steps


@every_sample
def test_a_run_survives_being_dumped_and_exported(name):
    run = only_run(lines(*SAMPLES[name][1]))

    assert only_run(dump_run(run)) == run
    exported = only_run(to_native(run))
    unkept = {"format", "place", "notes"}
    assert exported.model_dump(exclude=unkept) == run.model_dump(exclude=unkept)


def test_a_named_format_is_the_only_one_tried():
    assert only_rejection({"messages": HELLO}, format="atif").detail == "not in the atif format"
    assert outline(only_run(HELLO, format="Anthropic")) == ["user: Hello.", "assistant: Hi."]
    with pytest.raises(InvalidInput, match=", ".join(format_names())):
        read(HELLO, format="yaml")


def test_one_file_may_mix_formats():
    assert [run.format for run in read(lines(ATIF, {"messages": HELLO}, TAU2))] == [
        "atif",
        "native",
        "tau2-bench",
    ]


def test_what_was_dropped_is_said():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    run = only_run([{"role": "user", "content": [image, {"type": "hologram"}]}, BLOCKS[3]])

    assert run.steps[0].content == "[image]"
    assert run.notes[1:] == [
        "Dropped 1 attachment.",
        "Dropped 1 part of an unknown kind.",
        "Dropped 1 reasoning block.",
    ]


def test_a_result_that_looks_like_content_parts_is_kept_whole():
    files = [{"type": "file", "name": "a.txt"}, {"type": "text", "name": "b.txt"}]

    assert json.loads(only_run([{"role": "tool", "content": files}]).steps[0].content) == files


def test_a_tool_that_the_provider_ran_has_a_result_step():
    blocks = [
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "tides"}},
        {
            "type": "web_search_tool_result",
            "tool_use_id": "s1",
            "content": {"type": "web_search_tool_result_error"},
        },
        {"type": "text", "text": "No luck."},
    ]
    run = only_run([{"role": "assistant", "content": blocks}])

    assert [(step.role, step.is_error) for step in run.steps] == [
        ("assistant", False),
        ("tool", True),
        ("assistant", False),
    ]


@pytest.mark.parametrize(
    ("response", "last", "reason"),
    [
        (
            {"choices": [{"message": {"role": "assistant"}, "finish_reason": "content_filter"}]},
            "assistant:",
            "content_filter",
        ),
        ({"role": "assistant", "content": "So", "stop_reason": "max_tokens"}, "assistant: So", "length"),
        ({"output": [], "incomplete_details": {"reason": "max_output_tokens"}}, "assistant:", "length"),
        ({"error": {"message": "Rate limit reached"}}, "assistant! Rate limit reached", "error"),
    ],
)
def test_a_logged_response_says_why_the_model_stopped(response, last, reason):
    run = only_run({"messages": CHAT[:2], "response": response})

    assert (outline(run)[2:], run.steps[-1].finish_reason) == ([last], reason)


def test_claude_code_joins_the_lines_of_a_reply_and_keeps_how_it_ended():
    def line(number, block, **fields):
        message = {"id": "m1", "role": "assistant", "content": [block]}
        return {"type": "assistant", "session_id": "s1", "uuid": f"u{number}", "message": message} | fields

    ending = {"type": "result", "subtype": "error_max_turns", "session_id": "s1", "errors": ["Out of turns"]}
    stream = [line(1, {"type": "text", "text": "Looking."}), line(2, BLOCKS[1]["content"][0]), ending]

    for source in (lines(*stream), stream):
        run = only_run(source)
        assert outline(run) == ["assistant: Looking. get_order(ZZ)", "assistant! Out of turns"]
        assert (run.outcome, run.steps[-1].finish_reason) == ("failure", "max_turns")


def test_a_sub_agents_own_transcript_does_not_take_the_sessions_id():
    run = only_run(lines(*(event | {"isSidechain": True, "agentId": "a9"} for event in CLAUDE_CODE)))

    assert (run.external_id, run.steps[1].agent) == ("s1/a9", "subagent")


def test_an_atif_sub_agent_stands_between_its_call_and_its_result():
    result = {
        "source_call_id": "c1",
        "content": "Done.",
        "subagent_trajectory_ref": [{"trajectory_id": "t2"}],
    }
    helper = {
        "trajectory_id": "t2",
        "agent": {"name": "finder"},
        "steps": [{"source": "agent", "message": "Found."}],
    }
    run = only_run(
        ATIF
        | {
            "steps": [ATIF["steps"][2] | {"observation": {"results": [result]}}],
            "subagent_trajectories": [helper],
        }
    )

    assert outline(run) == ["assistant: get_order(ZZ)", "assistant: Found.", "get_order: Done."]
    assert run.steps[1].agent == "finder"


def test_a_bad_simulation_does_not_cost_the_others():
    bad, good = read(TAU2 | {"simulations": [{"messages": []}, *TAU2["simulations"]]})

    assert (bad.place, bad.detail, good.place) == (
        "file simulation 1",
        "the run has no messages",
        "file simulation 2",
    )


@needs_shared_data
def test_the_public_samples_give_their_expected_calls_and_errors():
    folder = SHARED_DATA / "formats"
    for name, expected in json.loads((folder / "expected.json").read_bytes()).items():
        runs = list(read_path(folder / name))
        assert [type(run) for run in runs] == [Run] * expected["runs"], name
        steps = [step for run in runs for step in run.steps]
        calls = Counter(call.name for step in steps if step.role == "assistant" for call in step.tool_calls)
        calls -= Counter(expected.get("optional_tool_calls", []))
        errors = sum(step.is_error for step in steps if step.role == "tool")
        assert calls == Counter(expected["tool_calls"]), name
        assert 0 <= errors - expected["min_tool_errors"] <= (calls.total() + 1) // 2, name
