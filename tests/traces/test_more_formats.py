"""Coding agents' sessions and frameworks' histories."""

import json

import pytest

from failgraph.traces import read_path
from tests.traces.reading import lines, only_run, outline, read, write

ASK, ANSWER = "Is order 7 paid?", "I could not tell."
STORY = [f"user: {ASK}", "assistant: lookup(7)", "lookup! No such order", f"assistant: {ANSWER}"]
CALL = {"name": "lookup", "arguments": '{"order": 7}'}


def text(words, kind="text"):
    return [{"type": kind, "text": words}]


def rollout(*items, session="s1"):
    header = {"type": "session_meta", "payload": {"id": session, "cli_version": "0.98.0"}}
    return [header, *({"type": kind, "payload": payload} for kind, payload in items)]


ROLLOUT = [
    ("response_item", {"type": "message", "role": "user", "content": text(ASK, "input_text")}),
    ("event_msg", {"type": "user_message", "message": ASK}),
    ("turn_context", {"model": "gpt-5-codex"}),
    ("response_item", {"type": "ghost_snapshot", "ghost_commit": {"id": "abc"}}),
    ("response_item", {"type": "function_call", "call_id": "c1", **CALL}),
    (
        "response_item",
        {
            "type": "function_call_output",
            "call_id": "c1",
            "output": json.dumps({"output": "No such order", "metadata": {"exit_code": 1}}),
        },
    ),
    ("response_item", {"type": "compaction_summary", "encrypted_content": "x"}),
    ("world_state", {"full": True}),
    ("event_msg", {"type": "agent_message", "message": ANSWER}),
    ("response_item", {"type": "message", "role": "assistant", "content": text(ANSWER, "output_text")}),
    ("event_msg", {"type": "token_count", "info": {"total_token_usage": {"input_tokens": 9}}}),
]
ITEMS = [payload for kind, payload in ROLLOUT if kind == "response_item"]
FIRST_EXEC = [
    {"type": "task_started"},
    {
        "type": "mcp_tool_call_begin",
        "call_id": "c1",
        "invocation": {"tool": "lookup", "arguments": {"order": 7}},
    },
    {"type": "mcp_tool_call_end", "call_id": "c1", "result": {"Err": "No such order"}},
    {"type": "agent_message", "message": ANSWER},
]
GEMINI_CALL = {
    "id": "c1",
    "name": "lookup",
    "args": {"order": 7},
    "status": "error",
    "result": [{"functionResponse": {"id": "c1", "response": {"error": "No such order"}}}],
}
GEMINI = [
    {"id": "1", "type": "user", "content": [{"text": ASK}]},
    {"id": "2", "type": "gemini", "content": "", "toolCalls": [GEMINI_CALL], "tokens": {"input": 9}},
    {"id": "3", "type": "info", "content": "Switched model."},
    {"id": "4", "type": "gemini", "content": ANSWER},
]
GEMINI_HEADER = {"sessionId": "s1", "projectHash": "ab"}
ADK = [
    {"author": author, "invocationId": "i", "partial": partial, "content": {"role": "user", "parts": [part]}}
    for author, part, partial in [
        ("user", {"text": ASK}, None),
        ("clerk", {"text": None, "functionCall": {"name": "lookup", "args": {"order": 7}}}, None),
        ("clerk", {"functionResponse": {"name": "lookup", "response": "No such order", "error": True}}, None),
        ("clerk", {"text": None, "thoughtSignature": "x"}, None),
        ("clerk", {"text": "I could"}, True),
        ("clerk", {"text": ANSWER}, False),
    ]
]
AUTOGEN = [
    {"type": "TextMessage", "source": "user", "content": ASK},
    {"type": "ThoughtEvent", "source": "clerk", "content": "Let me look."},
    {"type": "ToolCallRequestEvent", "source": "clerk", "content": [{"id": "c1", **CALL}]},
    {
        "type": "ToolCallExecutionEvent",
        "source": "clerk",
        "content": [{"call_id": "c1", "content": "No such order", "is_error": True}],
    },
    {"type": "TextMessage", "source": "clerk", "content": ANSWER},
]
SUMMARY = AUTOGEN[-1] | {
    "type": "ToolCallSummaryMessage",
    "tool_calls": AUTOGEN[2]["content"],
    "results": AUTOGEN[3]["content"],
}
LLAMAINDEX = [
    {"role": "user", "blocks": [{"block_type": "text", "text": ASK}]},
    {
        "role": "assistant",
        "blocks": [{"block_type": "tool_call", "tool_name": "lookup", "tool_kwargs": {"order": 7}}],
    },
    {"role": "tool", "is_error": True, "blocks": [{"block_type": "text", "text": "No such order"}]},
    {
        "role": "assistant",
        "blocks": [{"block_type": "citation", "cited_content": {"block_type": "text", "text": ANSWER}}],
    },
]
VERCEL_CALL = {
    "toolCallId": "c1",
    "state": "output-error",
    "input": {"order": 7},
    "errorText": "No such order",
}
VERCEL = [
    {"role": "user", "parts": text(ASK)},
    {
        "role": "assistant",
        "parts": [{"type": "step-start"}, {"type": "tool-lookup", **VERCEL_CALL}, *text(ANSWER)],
    },
]
BRAINTRUST = [
    {"id": name, "span_id": name, "root_span_id": "root", "span_parents": parents, **fields}
    for name, parents, fields in [
        ("root", None, {"span_attributes": {"name": "clerk", "type": "eval"}, "input": ASK}),
        (
            "ask",
            ["root"],
            {
                "span_attributes": {"type": "llm"},
                "metrics": {"start": 1.0, "prompt_tokens": 9},
                "input": [{"role": "user", "content": ASK}],
                "output": [{"message": {"role": "assistant", "tool_calls": [{"function": CALL}]}}],
            },
        ),
        (
            "tool",
            ["root"],
            {"span_attributes": {"name": "lookup", "type": "tool"}, "metrics": {"start": 2.0}},
        ),
        ("tool", None, {"_is_merge": True, "input": [{"order": 7}], "error": "No such order"}),
        (
            "answer",
            ["root"],
            {"span_attributes": {"type": "llm"}, "metrics": {"start": 3.0}, "output": ANSWER},
        ),
        ("grade", ["root"], {"span_attributes": {"type": "score"}, "scores": {"correct": 0}}),
        ("judge", ["grade"], {"span_attributes": {"type": "llm"}, "input": "Grade it.", "output": "Bad."}),
    ]
]
FILES = {
    "codex": [
        lines(*rollout(*ROLLOUT)),
        lines({"id": "s1", "timestamp": "2025-08-01", "instructions": None}, {"record_type": "state"})
        + lines(*ITEMS),
        {"session": {"id": "s1", "instructions": ""}, "items": ITEMS},
        lines(
            {"model": "gpt-5", "workdir": "/srv", "sandbox": "read-only"},
            {"prompt": ASK},
            *({"id": "0", "msg": event} for event in FIRST_EXEC),
        ),
    ],
    "gemini-cli": [
        GEMINI_HEADER | {"messages": GEMINI},
        {"sessionId": "s1", "messages": GEMINI},
        lines(
            GEMINI_HEADER,
            GEMINI[0],
            GEMINI[1] | {"toolCalls": []},
            {"$set": {"lastUpdated": "2026-01-01"}},
            *GEMINI[1:],
            {"id": "5", "type": "user", "content": "Never mind."},
            {"$rewindTo": "5"},
        ),
        lines(
            {"type": "init", "session_id": "s1", "model": "gemini-2.5-pro"},
            {"type": "message", "role": "user", "content": ASK},
            {"type": "tool_use", "tool_name": "lookup", "tool_id": "c1", "parameters": {"order": 7}},
            {
                "type": "tool_result",
                "tool_id": "c1",
                "status": "error",
                "error": {"message": "No such order"},
            },
            {"type": "message", "role": "assistant", "content": ANSWER[:5], "delta": True},
            {"type": "message", "role": "assistant", "content": ANSWER[5:], "delta": True},
        ),
    ],
    "adk": [
        {"id": "s1", "appName": "shop", "events": ADK},
        ADK,
        lines(*ADK),
        {"sessions": [{"events": ADK}]},
    ],
    "autogen": [
        AUTOGEN,
        [*AUTOGEN[:-1], SUMMARY],
        [AUTOGEN[0], SUMMARY],
        {"type": "AssistantAgentState", "llm_messages": AUTOGEN},
        {"type": "ChatAgentContainerState", "agent_state": {"llm_context": {"messages": AUTOGEN}}},
        {"task_result": {"messages": AUTOGEN}},
        {"type": "AssistantAgentState", "llm_context": {"messages": AUTOGEN}},
        {"type": "TeamState", "agent_states": {"clerk": {}, "manager": {"message_thread": AUTOGEN}}},
    ],
    "llamaindex": [LLAMAINDEX, {"chat_store": {"store": {"ann": LLAMAINDEX}}}],
    "vercel-ai": [
        VERCEL,
        {"id": "chat", "messages": VERCEL},
        [
            VERCEL[0],
            {
                "role": "assistant",
                "parts": text(ANSWER),
                "toolInvocations": [VERCEL_CALL | {"toolName": "lookup"}],
            },
        ],
    ],
    "braintrust": [BRAINTRUST, {"events": BRAINTRUST}],
}


@pytest.mark.parametrize(
    ("name", "number"), [(name, n) for name, files in FILES.items() for n in range(len(files))]
)
def test_each_tools_files_tell_the_same_story(name, number):
    run = only_run(FILES[name][number])

    assert (run.format, outline(run), run.incomplete) == (name, STORY, False)


def test_codex_sessions_in_one_stream_stay_apart_with_their_facts():
    runs = read(lines(*rollout(*ROLLOUT), *rollout(*ROLLOUT, session="s2")))

    assert [(run.external_id, run.release, run.model, run.usage.input_tokens) for run in runs] == [
        (session, "0.98.0", "gpt-5-codex", 9) for session in ("s1", "s2")
    ]


def test_another_tools_session_may_follow_in_the_same_stream():
    runs = read(FILES["codex"][0] + FILES["gemini-cli"][2] + FILES["adk"][2])

    assert [(run.format, outline(run)) for run in runs] == [
        (name, STORY) for name in ("codex", "gemini-cli", "adk")
    ]


def test_what_codex_says_in_the_users_name_is_neither_the_request_nor_the_prompt():
    context = {
        "role": "user",
        "content": text("<environment_context>/srv</environment_context>", "input_text"),
    }
    run = only_run(lines(*rollout(("response_item", context), *ROLLOUT)))

    assert [(step.index, step.role) for step in run.steps[:2]] == [(1, "user"), (2, "system")]


def test_codex_exec_lacks_its_prompt_and_may_fail():
    command = {"id": "1", "type": "command_execution", "command": "make", "status": "in_progress"}
    run = only_run(
        lines(
            {"type": "thread.started", "thread_id": "t1"},
            {"type": "item.started", "item": command},
            {"type": "error", "message": "Reconnecting"},
            {
                "type": "item.completed",
                "item": command | {"status": "failed", "aggregated_output": "No rule"},
            },
            {"type": "turn.failed", "error": {"message": "Out of quota"}},
        )
    )

    assert outline(run) == ["assistant: shell(make)", "shell! No rule", "assistant! Out of quota"]
    assert (run.outcome, run.incomplete) == ("failure", True)


def test_a_command_that_exits_with_a_code_fails_gemini_clis_call():
    result = "Output: not found\nError: (none)\nExit Code: 127\nSignal: (none)"
    call = GEMINI_CALL | {"name": "run_shell_command", "status": "success", "result": result}

    assert only_run(GEMINI_HEADER | {"messages": [GEMINI[1] | {"toolCalls": [call]}]}).steps[-1].is_error


def test_code_that_gemini_ran_has_its_result():
    parts = [
        {"executableCode": {"code": "1/0"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "No"}},
    ]

    assert outline(only_run([{"role": "model", "parts": parts}])) == [
        "assistant: ```\n1/0\n```",
        "code_execution! No",
    ]


def test_autogens_structured_answer_is_kept_whole():
    answer = {"type": "StructuredMessage[Reply]", "source": "user_desk", "content": {"type": "text"}}
    run = only_run([answer | {"models_usage": {"prompt_tokens": 9}}])

    assert outline(run) == ['assistant: {"type": "text"}']


@pytest.mark.parametrize(
    "stored", [lambda parts: {"parts": json.dumps(parts)}, lambda parts: {"content": {"parts": parts}}]
)
def test_parts_are_found_where_a_database_keeps_them(stored):
    assert outline(only_run([{"role": one["role"]} | stored(one["parts"]) for one in VERCEL])) == STORY


def test_a_braintrust_tasks_input_is_the_request_whatever_its_shape():
    run = only_run(BRAINTRUST[0] | {"input": {"city": "Rome"}, "output": ANSWER})

    assert outline(run) == ['user: {"city": "Rome"}', f"assistant: {ANSWER}"]


def test_a_braintrust_scorer_gives_the_outcome_and_no_steps():
    run = only_run(BRAINTRUST)

    assert (run.agent, run.outcome, run.usage.input_tokens) == ("clerk", "failure", 9)


BOTH = [{"name": "lookup", "arguments": {"order": order}} for order in (7, 8)]


@pytest.mark.parametrize(
    "messages",
    [
        [
            {"from": "function_call", "value": json.dumps(BOTH)},
            {"from": "observation", "value": '["a", "b"]'},
        ],
        [
            {"role": "tool_call", "content": f"<think>Both.</think>\n{BOTH}"},
            {"from": "human", "value": "<tool_response>a</tool_response><tool_response>b</tool_response>"},
        ],
        [
            {
                "from": "gpt",
                "value": "".join(f"<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in BOTH),
            },
            {"from": "tool", "value": "<tool_response>a</tool_response>\n<tool_response>b</tool_response>"},
        ],
        [
            {
                "role": "assistant",
                "content": [{"type": "tool_call", "value": json.dumps(call)} for call in BOTH],
            },
            {"role": "tool", "content": [{"type": "text", "value": value} for value in "ab"]},
        ],
    ],
)
def test_one_sharegpt_message_answers_every_call_of_a_turn(messages):
    run = only_run({"conversations": [{"from": "human", "value": ASK}, *messages]})

    assert outline(run)[1:] == ["assistant: lookup(7) lookup(8)", "lookup: a", "lookup: b"]


@pytest.mark.parametrize(
    "call",
    [
        text("<read_file>\n<path>a.py</path>\n</read_file>"),
        [{"type": "tool_use", "id": "c1", "name": "read_file", "input": {"path": "a.py"}}],
    ],
)
def test_clines_results_answer_their_calls(call):
    details = text("<environment_details>a.py</environment_details>")
    result = [*text("[read_file for 'a.py'] Result:"), *text("The tool execution failed."), *details]
    done = {"type": "tool_use", "id": "c2", "name": "attempt_completion", "input": {"result": ANSWER}}
    turns = [("user", text(ASK) + details), ("assistant", call), ("user", result), ("assistant", [done])]
    run = only_run([{"role": role, "content": content} for role, content in turns])

    assert [line for line in outline(run) if not line.startswith("system")] == [
        f"user: {ASK}",
        "assistant: read_file(a.py)",
        "read_file! The tool execution failed.",
        f"assistant: attempt_completion({ANSWER})",
        "attempt_completion:",
        f"assistant: {ANSWER}",
    ]


def test_a_cline_result_whose_heading_shortens_the_tools_name_still_answers_it():
    call = {"type": "tool_use", "id": "c1", "name": "use_subagents", "input": {}}
    result = text('[subagents] Result:\n[{"success": false}]')
    run = only_run([{"role": "assistant", "content": [call]}, {"role": "user", "content": result}])

    assert (run.steps[1].tool_name, run.steps[1].tool_call_id, run.steps[1].is_error) == (
        "use_subagents",
        "c1",
        True,
    )


def test_a_cline_result_loses_its_heading_and_a_written_completion_is_the_answer():
    call = {"type": "tool_use", "id": "c1", "name": "run", "input": {}}
    result = {
        "type": "tool_result",
        "tool_use_id": "c1",
        "content": f"[run for '{'x' * 3000}'] Result:\nError: no",
    }
    done = f"<attempt_completion><result>{ANSWER}</result></attempt_completion>"
    turns = [
        ("user", text("<user_input mode=act>")),
        ("assistant", [call]),
        ("user", [result]),
        ("assistant", done),
    ]
    steps = outline(only_run([{"role": role, "content": content} for role, content in turns]))

    assert (steps[2], steps[-1]) == ("run! Error: no", f"assistant: {ANSWER}")


def test_a_cline_session_has_its_model_tokens_and_cost():
    reply = {"role": "assistant", "content": text(ANSWER), "modelInfo": {"id": "sonnet"}}
    reply["metrics"] = {"inputTokens": 21, "outputTokens": 8, "cost": 0.25}
    run = only_run({"sessionId": "s1", "agent": "lead", "messages": [VERCEL[0], reply, VERCEL[0], reply]})

    assert (run.agent, run.model, [*dict(run.usage).values()]) == ("cline", "sonnet", [42, 16, 0.5])


def test_vercels_structured_answer_is_the_reply():
    attributes = {
        "ai.model.id": "m",
        "ai.prompt.messages": VERCEL[:1],
        "ai.response.object": '{"paid": true}',
    }
    run = only_run({"trace_id": "a1", "span_id": "b1", "attributes": attributes})

    assert (outline(run)[1], run.incomplete) == ('assistant: {"paid": true}', False)


def test_a_langfuse_generation_within_another_is_counted_once():
    call = {"traceId": "t", "type": "GENERATION", "level": "DEFAULT", "input": ASK, "output": ANSWER}
    outer = call | {"id": "outer", "usageDetails": {"input": 3}}
    inner = call | {"id": "inner", "parentObservationId": "outer", "usageDetails": {"input": 20}}

    assert only_run([outer, inner]).usage.input_tokens == 20


def test_a_swe_bench_folder_gives_outcomes_and_failed_tests(tmp_path):
    trajectory = {"trajectory_format": "mini-swe-agent-1", "messages": [{"role": "user", "content": ASK}]}
    report = {"resolved": False, "tests_status": {"FAIL_TO_PASS": {"failure": ["test_paid"]}}}
    files = {f"trajs/{task}/{task}.traj.json": lines(trajectory) for task in ("a__b-1", "a__b-2")}
    files["logs/a__b-1/report.json"] = lines(report)
    files["results/summary.csv"] = b"instance_id,resolved\na__b-1,False\na__b-3,N/A\na__b-2,True\n"
    write(tmp_path, files | {"statistics.json": b'{"total": 2}'})

    assert [(run.task, run.outcome, run.evidence) for run in read_path(tmp_path)] == [
        ("a__b-1", "failure", "Still fails: test_paid"),
        ("a__b-2", "success", None),
    ]


def test_the_swe_bench_harnesss_own_output_gives_outcomes(tmp_path):
    trajectory = {"trajectory_format": "mini-swe-agent-1", "messages": [{"role": "user", "content": ASK}]}
    report = {"a__b-1": {"resolved": False, "tests_status": {"PASS_TO_PASS": {"failure": ["test_paid"]}}}}
    summary = {"total_instances": 2, "resolved_ids": ["a__b-2"], "unresolved_ids": ["a__b-1"]}
    files = {f"{task}/{task}.traj.json": lines(trajectory) for task in ("a__b-1", "a__b-2")}
    files["logs/run_evaluation/first/gpt/a__b-1/report.json"] = lines(report)
    write(tmp_path, files | {"gpt.first.json": lines(summary)})

    assert [(run.task, run.outcome, run.evidence) for run in read_path(tmp_path)] == [
        ("a__b-1", "failure", "Passed before, and now fails: test_paid"),
        ("a__b-2", "success", None),
    ]


def test_a_cline_screenshot_with_no_heading_answers_its_call():
    screenshot = [*text("The page has loaded."), {"type": "image", "source": {"data": ""}}]
    turns = [
        ("user", text(ASK) + text("<environment_details></environment_details>")),
        ("assistant", text("<browser_action><action>launch</action></browser_action>")),
        ("user", screenshot),
    ]
    run = only_run([{"role": role, "content": content} for role, content in turns])

    assert outline(run)[2:] == [
        "assistant: browser_action(launch)",
        "browser_action: The page has loaded.\n[image]",
    ]


def test_a_call_that_the_user_denied_in_vercels_sdk_is_a_failed_one():
    call = {"type": "tool-call", "toolCallId": "c1", "toolName": "refund", "input": {}}
    result = call | {"type": "tool-result", "output": {"type": "execution-denied"}}
    run = only_run([{"role": "assistant", "content": [call]}, {"role": "tool", "content": [result]}])

    assert (run.steps[1].tool_name, run.steps[1].is_error) == ("refund", True)


def test_one_message_of_autogen_0_2_answers_every_call_of_a_turn():
    calls = [{"id": name, "function": call} for name, call in zip("ab", BOTH, strict=True)]
    results = [{"tool_call_id": name, "role": "tool", "content": name} for name in "ab"]
    answer = {"role": "tool", "content": "a\n\nb", "tool_responses": results}

    assert outline(only_run([{"role": "assistant", "tool_calls": calls}, answer]))[1:] == [
        "lookup: a",
        "lookup: b",
    ]
