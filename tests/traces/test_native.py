import json

import pytest

from failgraph.graph_schema import Category, InvalidInput, Run
from failgraph.traces import MAX_DEPTH, dump_run, read_tools, to_native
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
        ({"usage": {"cost": -1}}, "usage.cost must be a number"),
        ({"usage": {"input_tokens": "private"}}, "usage.input_tokens must be a number"),
        ({"expected": {"tool_calls": [{"arguments": {"private": 1}}]}}, "each with a name"),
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


FACTS = {
    "task": "refund-7",
    "session": "s1",
    "environment": "production",
    "tags": {"region": "eu"},
    "expected": {"tool_calls": [{"name": "refund", "arguments": {"note": None}}], "answer": "Done."},
    "evidence": "1 failed",
    "usage": {"input_tokens": 0, "output_tokens": 20, "cost": 0.5},
    "incomplete": True,
}


@pytest.mark.parametrize("facts", [FACTS, {"expected": {"tool_calls": [], "answer": None}}])
def test_what_the_evaluation_knows_is_read_dumped_and_exported(facts):
    run = only_run({"messages": HELLO} | facts)

    for again in (run, only_run(dump_run(run)), only_run(to_native(run))):
        assert again.model_dump(include=set(facts)) == facts


@pytest.mark.parametrize(
    ("field", "written", "value"),
    [
        ("tags", ["beta", "region:eu", None], {"beta": "true", "region": "eu"}),
        ("tags", {"tier": 2, "beta": True, "gone": None}, {"tier": "2", "beta": "true"}),
        ("task", {"id": 7, "text": "Refund it."}, "7"),
        ("task", ["a", "b"], None),
        ("environment", {"os": "linux"}, None),
        ("expected", 42, {"answer": "42"}),
        ("expected", [{"name": "Ann"}], {"answer": '[{"name": "Ann"}]'}),
        ("expected", [{"name": "f", "args": {}}], {"tool_calls": [{"name": "f", "arguments": {}}]}),
        ("evidence", ["a", {"b": 1}], 'a\n{"b": 1}'),
        ("usage", {"prompt_tokens": "3", "completion_tokens": 4}, {"input_tokens": 3, "output_tokens": 4}),
        ("usage", {"input_tokens": 3, "cache_read_input_tokens": 40}, {"input_tokens": 43}),
        ("usage", "internal", None),
    ],
)
def test_a_fact_in_another_shape_does_not_cost_the_run(field, written, value):
    assert only_run({"messages": HELLO, field: written}).model_dump(exclude_none=True).get(field) == value


def test_facts_past_their_limits_are_cut_to_size():
    facts = {"tags": dict.fromkeys(map(str, range(102)), "x"), "evidence": "ok " * 50_000 + "1 failed"}
    first, same, other = (
        only_run({"messages": HELLO, "task": text * 100} | facts) for text in ("Do. ", "Do.\n", "No. ")
    )

    assert first.task == same.task != other.task
    assert (len(first.task), len(first.tags), first.notes[0][:14]) == (21, 100, "Dropped 2 tags")
    assert len(first.evidence) <= 100_000
    assert first.evidence.endswith("1 failed")


def test_mcp_hints_are_read_and_exported():
    tools = [{"name": "a", "annotations": {"readOnlyHint": False, "destructiveHint": True}}, {"name": "b"}]
    run = only_run({"messages": HELLO, "tools": tools})

    assert [(tool.read_only, tool.destructive) for tool in run.tools] == [(False, True), (None, None)]
    assert only_run(to_native(run)).tools == run.tools


@pytest.mark.parametrize(
    "record",
    [
        {"user": 17, "messages": HELLO},
        {"metadata": {"user_id": "17"}, "messages": HELLO},
        {"request": {"user": "17", "messages": HELLO}},
        {"trace_id": "a1", "span_id": "b1", "attributes": {"user.id": "17", "gen_ai.input.messages": HELLO}},
        {"id": "t", "projectId": "p", "userId": "17", "input": "Hello.", "output": "Hi."},
        {"id": "r", "run_type": "llm", "inputs": {"messages": HELLO}, "extra": {"metadata": {"user_id": 17}}},
    ],
)
def test_the_end_user_is_read(record):
    assert only_run(record).user == "17"


def test_a_diagnosis_keeps_its_mechanism_through_an_export():
    diagnosis = {"root_cause": "It said hi.", "mechanism": "answered without acting"}
    run = only_run(to_native(only_run({"messages": HELLO, "user": "u1", "diagnosis": diagnosis})))

    assert (run.user, run.diagnosis.mechanism) == ("u1", "answered without acting")
