"""Files from MLflow, Langfuse and LangSmith, and the outcomes that their scores give."""

import base64
import json

import pytest

from failgraph.traces.outcomes import OutcomeRule, Score
from tests.conversations import answer, result, user
from tests.made_up_spans import export
from tests.traces.reading import lines, only_rejection, only_run, outline, read

CALL = {"id": "c1", "type": "function", "function": {"name": "cancel", "arguments": '{"booking": "B7"}'}}
CHAT = [
    user("Cancel B7."),
    {"role": "assistant", "tool_calls": [CALL]},
    result("c1", "Error: no B7"),
    answer("No."),
]
OUTLINE = ["user: Cancel B7.", "assistant: cancel(B7)", "cancel! Error: no B7", "assistant: No."]
ARGUMENTS = {"booking": "B7"}


def mlflow_spans(version=3, tool=("cancel", ARGUMENTS, "Error: no B7"), calls=True):
    def span(number, name, kind, inputs, outputs):
        values = {"traceRequestId": "tr-1", "spanType": kind, "spanInputs": inputs, "spanOutputs": outputs}
        common = {
            "name": name,
            "attributes": {f"mlflow.{key}": json.dumps(value) for key, value in values.items()},
        }
        start = (1_700_000_000 + 2 * number) * 10**9
        if version == 2:
            ids = {"context": {"span_id": f"0x{number + 1:016x}", "trace_id": "0xab"}}
            return common | ids | {"parent_id": f"0x{1:016x}" if number else None, "start_time": start}
        own, root = (base64.b64encode(n.to_bytes(8)).decode() for n in (number + 1, 1))
        return common | {
            "span_id": own,
            "parent_span_id": root if number else None,
            "start_time_unix_nano": start,
        }

    models = [
        span(
            n,
            f"Completions_{n // 2 + 1}",
            "CHAT_MODEL",
            {"messages": CHAT[:n]},
            {"choices": [{"message": CHAT[n]}]},
        )
        for n in (1, 3)
    ]
    root = span(0, "desk", "CHAIN", {"messages": [["user", "Cancel B7."]]}, "No.")
    return [root, span(2, tool[0], "TOOL", *tool[1:]), *(models if calls else [])]


V2 = {
    "info": {"request_id": "tr-1", "status": "OK", "request_metadata": {"mlflow.trace_schema.version": "2"}},
    "data": {"spans": mlflow_spans(2)},
}
V3 = {"info": {"trace_id": "tr-1", "state": "OK", "trace_metadata": {}}, "data": {"spans": mlflow_spans()}}


@pytest.mark.parametrize(
    "file",
    [
        V2,
        V3,
        V3["data"],
        {"traces": [V3]},
        [{"trace_id": "tr-1", "trace": json.dumps(V3), "spans": V3["data"]["spans"]}],
        {"trace": {"trace_info": V3["info"], "spans": V3["data"]["spans"]}},
        {"output": [answer("No.")], "databricks_output": {"trace": V3}},
    ],
    ids=["version 2", "version 3", "artifact", "search", "data frame", "REST", "served reply"],
)
def test_mlflow_traces_however_they_are_saved(file):
    run = only_run(file)

    assert (run.format, run.external_id, run.agent, outline(run)) == ("mlflow", "tr-1", "desk", OUTLINE)


@pytest.mark.parametrize(
    "tool",
    [
        ("tool:cancel", ARGUMENTS, "Error: no B7"),
        ("SimpleTool.__call__", {"kwargs": ARGUMENTS}, {"_value": "Error: no B7"}),
        ("FunctionTool.call", {"kwargs": ARGUMENTS}, {"tool_name": "cancel", "raw_output": "Error: no B7"}),
        (
            "ToolManager.handle_call",
            {"call": {"tool_name": "cancel", "args": json.dumps(ARGUMENTS)}},
            "Error: no B7",
        ),
        ("MCPServer.call_tool", {"name": "cancel", "tool_args": ARGUMENTS}, "Error: no B7"),
    ],
    ids=lambda tool: tool[0],
)
def test_a_frameworks_method_is_read_as_the_tool_that_it_ran(tool):
    assert outline(only_run({"spans": mlflow_spans(tool=tool)})) == OUTLINE


def test_numbered_tool_spans_without_model_calls():
    root, first = mlflow_spans(2, ("cancel_1", ARGUMENTS, "busy"), calls=False)
    second = first | {
        "name": "cancel_2",
        "context": {"span_id": "0x9"},
        "start_time": first["start_time"] + 10**9,
    }

    run = only_run({"spans": [root, first, second]})

    assert outline(run) == [
        "user: Cancel B7.",
        *["assistant: cancel(B7)", "cancel: busy"] * 2,
        "assistant: No.",
    ]


def test_a_bare_list_of_mlflow_spans_may_hold_several_traces():
    others = json.loads(json.dumps(mlflow_spans()).replace("tr-1", "tr-2"))

    runs = read({"spans": [*mlflow_spans(), *others]})

    assert {run.external_id: outline(run) for run in runs} == {"tr-1": OUTLINE, "tr-2": OUTLINE}


def test_mlflow_spans_that_were_exported_over_otlp():
    spans = [
        span
        | {"trace_id": "ab" * 16}
        | {
            "attributes": [
                {"key": key, "value": {"stringValue": text}} for key, text in span["attributes"].items()
            ]
        }
        for span in mlflow_spans()
    ]

    assert outline(only_run(export(*spans))) == OUTLINE


def test_what_mlflow_knows_of_a_trace():
    info = V3["info"] | {
        "trace_metadata": {
            "mlflow.trace.session": "s1",
            "mlflow.trace.tokenUsage": '{"input_tokens": 30, "output_tokens": 4}',
            "mlflow.trace.cost": '{"total_cost": 0.5}',
        },
        "tags": {"mlflow.traceName": "front desk", "app_version": "1.10", "failgraph.pattern": "Ours"},
        "assessments": [
            {"assessment_name": "Correctness", "feedback": {"value": "no"}, "valid": False},
            {"assessment_name": "Correctness", "feedback": {"value": "yes"}, "rationale": "It said so."},
            {
                "assessment_name": "expected_facts",
                "expectation": {"serialized_value": {"value": '["No B7"]'}},
            },
        ],
    }

    run = only_run(V3 | {"info": info})

    assert (run.agent, run.release, run.session, run.tags) == (
        "front desk",
        "1.10",
        "s1",
        {"app_version": "1.10"},
    )
    assert (run.outcome, run.evidence) == ("success", "Correctness = yes: It said so.")
    assert (run.expected.answer, *dict(run.usage).values()) == ('["No B7"]', 30, 4, 0.5)
    assert only_run(V3 | {"info": V3["info"] | {"state": "ERROR"}}).outcome == "failure"
    assert "has no spans" in only_rejection({"info": info, "data": {"spans": []}}).detail


def test_langfuse_observations_carry_their_traces_facts():
    facts = {"traceName": "desk", "release": "1.10", "sessionId": "s1", "environment": "live", "tags": ["eu"]}
    observations = [
        {"id": f"o{n}", "traceId": "t1", "type": "GENERATION", "parentObservationId": None}
        | {
            "startTime": f"2026-01-01T10:00:0{n}Z",
            "input": json.dumps(CHAT[:n]),
            "output": json.dumps(CHAT[n]),
        }
        | {"usageDetails": {"input": 10, "input_cached_tokens": 5, "output": 2}, "totalCost": 0.25}
        | facts
        for n in (3, 1)
    ]

    run = only_run({"data": observations, "meta": {}})

    assert (run.agent, run.release, run.session, run.environment) == ("desk", "1.10", "s1", "live")
    assert (outline(run), run.tags, *dict(run.usage).values()) == (OUTLINE, {"eu": "true"}, 30, 4, 0.5)


def test_pages_of_langsmiths_runs_query():
    def run(run_id, number, above, **fields):
        start = f"2026-01-01T10:00:0{number}Z"
        return {"id": run_id, "start_time": start, "parent_run_ids": above, "is_root": not above} | fields

    metadata = {"revision_id": "1.10", "thread_id": "s1"}
    root = run("r", 0, [], run_type="CHAIN", name="desk", metadata=metadata, session_id="the project")
    tool = run("t", 2, ["r", "n"], run_type="TOOL", name="cancel", inputs=ARGUMENTS, status="ERROR")
    calls = [
        run(
            f"m{n}",
            n,
            ["r", "n"],
            run_type="LLM",
            inputs={"messages": CHAT[:n]},
            outputs={"message": CHAT[n]},
        )
        for n in (1, 3)
    ]
    node = run("n", 0, ["r"], run_type="CHAIN", name="node", error="handled")

    found = only_run(lines({"items": [*calls, tool], "next_cursor": "2"}, {"items": [node, root]}))

    assert (found.external_id, found.agent, found.release, found.session) == ("r", "desk", "1.10", "s1")
    assert (outline(found), found.outcome) == (OUTLINE, "unknown")
    assert "selects" in only_rejection({"items": [{"id": "r"}], "next_cursor": None}).detail


@pytest.mark.parametrize(
    ("rule", "values", "outcome"),
    [
        ({}, [1], "success"),
        ({}, ["No"], "failure"),
        ({}, [0.9], None),
        ({}, ["meh"], None),
        ({}, [True, False], "failure"),
        ({"threshold": 3}, ["3"], "success"),
        ({"threshold": 3}, [1], "failure"),
        ({"lower_is_better": True}, [True], "failure"),
        ({"lower_is_better": True, "threshold": 0.2}, [0.1], "success"),
        ({"passing": ["Resolved"]}, ["resolved"], "success"),
        ({"passing": ["Resolved"]}, ["escalated"], "failure"),
    ],
)
def test_the_outcome_that_scores_give(rule, values, outcome):
    scores = [Score("other", 0), *(Score("Grade", value) for value in values)]

    assert OutcomeRule(["grade"], **rule).facts(scores)["outcome"] == outcome
