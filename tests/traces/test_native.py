import json
from pathlib import Path

import pytest

from failgraph.graph_schema import Category, InvalidInput, Run
from failgraph.traces import MAX_DEPTH, dump_run, format_names, read_tools
from tests.traces.reading import HELLO, lines, only_rejection, only_run, outline, read
from tests.traces.samples import FUNCTION, SCHEMA, TOOLS


def calling(arguments):
    return [{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}]


def test_message_n_is_step_n_whatever_its_role():
    roles = ["Developer.", "MessageRole.HUMAN", "\uff41\uff49", "function", "Planner (-> Coder)", "Assistant"]
    run = only_run([{"role": role, "content": None} for role in roles])

    assert [(step.index, step.role, step.agent) for step in run.steps] == [
        (1, "system", None),
        (2, "user", None),
        (3, "assistant", None),
        (4, "tool", None),
        (5, "assistant", "Planner (-> Coder)"),
        (6, "assistant", "Assistant"),
    ]


def test_letter_case_alone_makes_no_agent():
    run = only_run({"outcome": " FAILURE", "messages": [{"role": "Assistant", "content": "Hi."}]})

    assert (run.outcome, run.steps[0].agent) == ("failure", None)


def test_numbers_keep_their_spelling_as_names():
    run = only_run(b'{"id": 0, "release": 1.10, "messages": %b}' % json.dumps(HELLO).encode())

    assert (run.external_id, run.release) == ("0", "1.10")


@pytest.mark.parametrize(
    ("written", "arguments", "malformed"),
    [
        ({"a": 1}, {"a": 1}, None),
        ('{"a": 1}', {"a": 1}, None),
        ("", {}, None),
        ('{"a": ', {}, '{"a": '),
        ("[1]", {}, "[1]"),
    ],
)
def test_broken_arguments_are_kept_as_written(written, arguments, malformed):
    [call] = only_run(calling(written)).steps[0].tool_calls

    assert (call.arguments, call.malformed_arguments) == (arguments, malformed)


def test_results_without_ids_answer_the_latest_calls_in_order():
    def asks(*names):
        return {"role": "assistant", "tool_calls": [{"name": name} for name in names]}

    result = {"role": "tool", "content": "ok"}
    run = only_run([asks("lost"), HELLO[0], asks("a", "b"), result, result])

    assert outline(run)[3:] == ["a: ok", "b: ok"]


def test_odd_values_survive_a_round_trip():
    numbers = f'"nan": NaN, "huge": {"9" * 5000}, "far": 1e999, "price": 1.50'
    text = r'"text": "a\u0000b\ud83d \ud83d\ude00 \\ud83d"'
    run = only_run(calling(f"{{{numbers}, {text}}}"))

    assert run.steps[0].tool_calls[0].arguments == {
        "nan": None, "huge": "9" * 5000, "far": "1e999", "price": 1.5, "text": "ab\ufffd 😀 \\ud83d",
    }  # fmt: skip
    assert Run.model_validate_json(run.model_dump_json()) == run


def test_arguments_may_nest_up_to_the_limit():
    def nested(levels):
        return '{"a":' * levels + "1" + "}" * levels

    run = only_run(calling(nested(MAX_DEPTH)))

    assert Run.model_validate_json(run.model_dump_json()) == only_run(dump_run(run)) == run
    assert only_rejection(calling(nested(MAX_DEPTH + 1))).reason == "too_large"


def test_repeats_in_a_file_count_separately_and_alike_each_time():
    first, other, second = read(lines(HELLO, HELLO[:1], HELLO))

    assert len({first.content_id, other.content_id, second.content_id}) == 3
    assert [run.content_id for run in read([HELLO, HELLO])] == [first.content_id, second.content_id]


def test_a_diagnosis_implies_failure():
    diagnosis = {"root_cause": "It was rude.", "step": "2", "category": "Plan adherence", "key": 12}
    run = only_run({"messages": HELLO, "diagnosis": diagnosis})

    assert run.outcome == "failure"
    assert (run.diagnosis.step, run.diagnosis.category, run.diagnosis.key) == (
        2,
        Category.PLAN_ADHERENCE,
        "12",
    )


@pytest.mark.parametrize(
    ("fields", "detail"),
    [
        ({"messages": []}, "the run has no messages"),
        ({"messages": "private"}, "messages must be a list"),
        ({"messages": [HELLO[0], "private"]}, "message 2 is not a JSON object"),
        ({"messages": [{"content": "private"}]}, "message 1 has no role"),
        ({"outcome": "private"}, "outcome must be success, failure or unknown"),
        ({"id": ["private"]}, "id must be a string or a number"),
        ({"agent": "private" * 40}, "the agent is longer than the limit of 256 characters"),
        ({"diagnosis": {"step": 1}}, "the diagnosis needs a root_cause"),
        ({"diagnosis": {"root_cause": "private", "step": 3}}, "names step 3, but the run ends at step 2"),
        ({"diagnosis": {"root_cause": "private", "step": 0}}, "counted from 1"),
        ({"diagnosis": {"root_cause": "x", "category": "private"}}, "must be one of plan_adherence"),
    ],
)
def test_a_bad_run_is_refused_with_its_cause_and_none_of_its_text(fields, detail):
    rejection = only_rejection({"messages": HELLO} | fields)

    assert detail in rejection.detail
    assert "private" not in rejection.detail


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        ({"agent": "a" * 300}, "longer than"),
        ({"steps": [{"index": 2, "role": "user"}]}, "numbered"),
        ({"outcome": 1}, "outcome:"),
    ],
)
def test_a_dumped_run_is_checked_like_any_other(change, detail):
    dumped = json.loads(dump_run(only_run(HELLO)))

    assert detail in only_rejection(dumped | {"run": dumped["run"] | change}).detail


@pytest.mark.parametrize(
    "listed",
    [
        TOOLS,
        json.dumps(TOOLS).encode("utf-16"),
        [FUNCTION],
        FUNCTION,
        {"get_order": {"parameters": SCHEMA}},
        [{"name": "get_order", "input_schema": SCHEMA}],
        {"result": {"tools": [{"name": "get_order", "inputSchema": SCHEMA}]}},
        [{"toolSpec": {"name": "get_order", "inputSchema": {"json": SCHEMA}}}],
        [
            {
                "function_declarations": [
                    FUNCTION
                    | {"parameters": {"type": "OBJECT", "properties": {"order_id": {"type": "STRING"}}}}
                ]
            }
        ],
    ],
)
def test_tool_lists_are_read_in_any_common_shape(listed):
    assert [(tool.name, tool.parameters) for tool in read_tools(listed)] == [("get_order", SCHEMA)]


def test_a_tool_list_may_hold_only_names_but_no_nameless_tool():
    assert [tool.name for tool in read_tools(["a", "b", "a"])] == ["a", "b"]
    with pytest.raises(InvalidInput, match="tool 2 has no name"):
        read_tools(["a", {"description": "b"}])
    with pytest.raises(InvalidInput, match="must be a JSON list"):
        read_tools(b"7")


def test_the_manuals_run_is_read_and_its_formats_are_ours():
    manual = (Path(__file__).parents[2] / "docs" / "sending-traces.md").read_text()
    run = only_run(manual.split("```json")[1].split("```")[0].encode())

    assert (run.steps[3].is_error, run.diagnosis.step) == (True, 5)
    assert [name for name in format_names() if f"`{name}`" not in manual] == []
