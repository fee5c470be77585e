"""The real frameworks, each with a scripted model, and Claude Code's hook by its documented protocol."""

import asyncio
import io
import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator

from failgraph import Client
from failgraph.integrations import claude_code
from failgraph.integrations.guard import Guard
from tests.servers import serving

PROMPT = "You manage bookings. The house's own is BK-10001."
REQUEST = "I am Ada Stone. Cancel BK-70001."
FIND, CANCEL = ("find_booking", {"booking_id": "BK-70001"}), ("cancel_booking", {"booking_id": "BK-70001"})
INVENTED = ("cancel_booking", {"booking_id": "BK-99999"})
FROM_THE_PROMPT = ("cancel_booking", {"booking_id": "BK-10001"})
ADVICE = "Find the booking first."
NOTHING_REACHES_OUT = {
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING_V2": "false",
}


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    for name, value in NOTHING_REACHES_OUT.items():
        monkeypatch.setenv(name, value)
    resolve, others = socket.getaddrinfo, []

    def only_loopback(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            others.append(host)
            raise OSError(f"a test may not reach {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    yield
    assert others == []


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """The agent `hotel` has rules, and `new` has none."""
    with serving(tmp_path_factory.mktemp("store")) as http, Client(str(http.base_url)) as client:
        for agent, when, require, description in [
            ("hotel", "tool == 'cancel_booking'", "called('find_booking')", ADVICE),
            ("hotel", "tool == 'find_booking'", "!called('cancel_booking')", "It is gone."),
            ("claude-code", "tool == 'Edit'", "called('Read', {'file_path': args.file_path})", "Read it."),
            ("claude-code", "tool == 'Bash'", "!args.command.contains('rm -rf')", "Keep it."),
            ("hotel", "tool == 'refund'", "args.amount <= 500", "Too much."),
            ("hotel", "tool == 'refund'", "!called('refund', {'order': args.order})", "Only once."),
            ("hotel", "tool == 'shell'", "args.commands == ['ls'] && !called('shell')", "Not that."),
            ("hotel", "tool == 'local_shell'", "args.command == ['ls'] && !called(tool)", "Not that."),
            ("hotel", "tool == 'apply_patch'", "args.path == 'ls' && !called(tool)", "Not that."),
            ("hotel", "tool == 'script'", "args.input == 'ls' && !called(tool)", "Not that."),
        ]:
            rule = client.rules.add(agent=agent, when=when, require=require, description=description)
            client.rules.enable(rule.id)
        client.rules.add(agent="new", require="true", description="Only proposed.")
        yield str(http.base_url)


@pytest.fixture(params=["refuses", "is silent"])
def dead_url(request):
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        if request.param == "is silent":
            own.listen()
        yield f"http://127.0.0.1:{own.getsockname()[1]}"


def find_booking(booking_id: str) -> str:
    """Find a booking."""
    return "found"


def cancel_booking(booking_id: str) -> str:
    """Cancel a booking."""
    return "cancelled"


def refund(order: Annotated[str, AfterValidator(str.upper)], amount: float) -> str:
    """Refund an order."""
    return "paid"


TOOLS = [find_booking, cancel_booking, refund]


def messages_of(calls):
    """A list stands for the calls of one message. Each call gets an id."""
    groups = [call if isinstance(call, list) else [call] for call in calls]
    return [[(*call, f"c{n}_{m}") for m, call in enumerate(group)] for n, group in enumerate(groups)]


def with_pydantic_ai(guard, calls):
    """Like the next two, makes each call in turn and returns the results that the model was given."""
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
    from pydantic_ai.models.function import FunctionModel

    from failgraph.integrations.pydantic_ai import GuardCapability

    script = iter(
        [*([ToolCallPart(*call) for call in group] for group in messages_of(calls)), [TextPart("Bye.")]]
    )
    agent = Agent(
        FunctionModel(lambda messages, info: ModelResponse(next(script))),
        instructions=PROMPT,
        tools=TOOLS,
        capabilities=[GuardCapability(guard)],
    )
    messages = asyncio.run(agent.run(REQUEST)).all_messages()
    return [
        part.content for message in messages for part in message.parts if isinstance(part, ToolReturnPart)
    ]


def with_openai_agents(guard, calls, script=None, running=None, **options):
    from agents import Agent, RunConfig, Runner, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    from failgraph.integrations.openai_agents import add_guard

    script = script or [[function_call(*c[:2], call_id=c[2]) for c in group] for group in messages_of(calls)]
    agent = Agent(
        name="hotel",
        instructions=PROMPT,
        model=ScriptedModel([*script, [assistant_message("Bye.")]]),
        **{"tools": [*map(function_tool, TOOLS)]} | options,
    )
    run = Runner.run(
        add_guard(agent, guard), REQUEST, run_config=RunConfig(tracing_disabled=True), **running or {}
    )
    return [item.output for item in asyncio.run(run).new_items if item.type == "tool_call_output_item"]


def with_langchain(guard, calls, *, in_a_loop=False):
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    from failgraph.integrations.langchain import GuardMiddleware

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    script = [
        AIMessage(
            "", tool_calls=[{"id": call_id, "name": name, "args": args} for name, args, call_id in group]
        )
        for group in messages_of(calls)
    ]
    agent = create_agent(
        Scripted(messages=iter([*script, AIMessage("Bye.")])),
        TOOLS,
        system_prompt=PROMPT,
        middleware=[GuardMiddleware(guard)],
    )
    given = {"messages": [("user", REQUEST)]}
    state = asyncio.run(agent.ainvoke(given)) if in_a_loop else agent.invoke(given)
    assert state.keys() == {"messages"}
    return [message.content for message in state["messages"] if message.type == "tool"]


def with_async_langchain(guard, calls):
    return with_langchain(guard, calls, in_a_loop=True)


frameworks = pytest.mark.parametrize(
    "run", [with_pydantic_ai, with_openai_agents, with_langchain, with_async_langchain]
)


@frameworks
def test_a_blocked_call_is_not_made_nor_counted_as_made(run, url):
    with Guard("hotel", url=url, timeout=60) as guard:
        first, again, *corrected = run(guard, [CANCEL, CANCEL, FIND, CANCEL])

    assert (ADVICE in first, ADVICE in again, corrected) == (True, True, ["found", "cancelled"])


@frameworks
def test_a_warning_is_logged_or_holds_the_call_once(run, url, caplog):
    with Guard("new", url=url, timeout=60) as guard:
        assert run(guard, [INVENTED]) == ["cancelled"]
    assert "BK-99999" in caplog.text

    with Guard("new", url=url, timeout=60, hold_warnings=True) as guard:
        grounded, held, repeated = run(guard, [FROM_THE_PROMPT, INVENTED, INVENTED])
    assert (grounded, "BK-99999" in held, repeated) == ("cancelled", True, "cancelled")


@frameworks
def test_with_no_server_a_call_goes_ahead_unless_told_otherwise(run, dead_url, caplog):
    with Guard("hotel", url=dead_url, timeout=0.05) as guard:
        assert run(guard, [CANCEL]) == ["cancelled"]
    assert "goes ahead unchecked" in caplog.text

    with Guard("hotel", url=dead_url, timeout=0.05, fail_open=False) as guard:
        assert "cannot be checked" in run(guard, [CANCEL])[0]


def pay(order, amount=90):
    return "refund", {"order": order, "amount": amount}


@frameworks
def test_an_amount_in_quotes_is_checked_as_the_number_that_the_tool_gets(run, url):
    with Guard("hotel", url=url, timeout=60) as guard:
        large, small = run(guard, [pay("A", "9000"), pay("A", "90")])
    assert ("breaks a rule: Too much." in large, small) == (True, "paid")


@frameworks
def test_the_calls_of_one_message_know_of_each_other(run, url):
    with Guard("hotel", url=url, timeout=60) as guard:
        first, again, other = run(guard, [[pay("A"), pay("A"), pay("B")]])
        found, too_early = run(guard, [[FIND, CANCEL]])
    assert (first, "Only once." in again, other) == ("paid", True, "paid")
    assert (found, ADVICE in too_early) == ("found", True)


def test_equal_calls_that_share_an_id_are_not_both_made(url, monkeypatch):
    monkeypatch.setitem(globals(), "messages_of", lambda calls: [[(*call, "refund") for call in calls]])
    with Guard("hotel", url=url, timeout=60) as guard:
        assert with_langchain(guard, [pay("A"), pay("A")]).count("paid") < 2


@pytest.mark.parametrize("run", [with_pydantic_ai, with_langchain])
def test_a_tools_own_validators_apply_to_earlier_calls_too(run, url):
    with Guard("hotel", url=url, timeout=60) as guard:
        first, *repeats = run(guard, [pay("a"), pay("a"), pay("A")])
    assert (first, ["Only once." in one for one in repeats]) == ("paid", [True, True])


@frameworks
def test_a_misspelt_agent_makes_no_call(run, url):
    with Guard("hotle", url=url, timeout=60) as guard:
        assert "the rules are for 'hotel'" in run(guard, [FIND])[0]


def test_a_run_that_the_server_cannot_read_is_blocked(url, caplog):
    with Guard("hotel", url=url, timeout=60) as guard:
        assert guard.check(b"no run").decision == "block"
    assert "the server answered 4" in caplog.text


def test_loopback_goes_past_the_proxy(url, dead_url, monkeypatch):
    for name, value in {"http_proxy": dead_url, "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)
    with Guard("hotel", url=url, timeout=60) as guard, Client(url) as client:
        assert ADVICE in with_pydantic_ai(guard, [CANCEL])[0]
        assert client.rules.list().rules


@pytest.mark.parametrize("kind", ["shell", "local_shell", "apply_patch", "custom_tool"])
def test_each_tool_that_the_openai_sdk_runs_locally_is_guarded(kind, url):
    import agents
    from openai.types.responses import ResponseOutputItem
    from pydantic import TypeAdapter

    made = []

    def act(*given):
        made.append(given)
        return "done"

    editor = type("Editor", (), dict.fromkeys(["create_file", "update_file", "delete_file"], act))
    tool, fields = {
        "shell": (agents.ShellTool(act), lambda word: {"action": {"commands": [word]}}),
        "local_shell": (
            agents.LocalShellTool(act),
            lambda word: {"action": {"type": "exec", "command": [word], "env": {}}},
        ),
        "apply_patch": (
            agents.ApplyPatchTool(editor()),
            lambda word: {"operation": {"type": "delete_file", "path": word}},
        ),
        "custom_tool": (
            agents.CustomTool("script", "Runs.", act),
            lambda word: {"name": "script", "input": word},
        ),
    }[kind]
    items = [
        {"type": f"{kind}_call", "id": f"i{n}", "call_id": f"c{n}", "status": "completed", **fields(word)}
        for n, word in enumerate(["other", "ls", "ls"])
    ]
    script = [[TypeAdapter(ResponseOutputItem).validate_python(item)] for item in items]

    with Guard("hotel", url=url, timeout=60) as guard:
        results = with_openai_agents(guard, [], script, tools=[tool])

    assert (["Not that." in result for result in results], len(made)) == ([True, False, True], 1)


def test_an_openai_agent_with_a_tool_that_cannot_be_refused_is_not_attached_to(url):
    from agents import ComputerTool, WebSearchTool

    with Guard("hotel", url=url) as guard, pytest.raises(ValueError, match="ComputerTool"):
        with_openai_agents(guard, [], tools=[WebSearchTool(), ComputerTool(lambda **context: None)])


def test_rules_see_the_calls_that_openai_keeps_on_its_side(url):
    with Guard("hotel", url=url, timeout=60) as guard:
        running = {"conversation_id": "conversation"}
        assert "Only once." in with_openai_agents(guard, [pay("A"), FIND, pay("A")], running=running)[2]


@pytest.mark.parametrize(("elsewhere", "expected"), [(False, "cancelled"), (True, "has not seen")])
def test_a_call_that_is_resumed_after_an_approval_is_checked(url, elsewhere, expected):
    from agents import Agent, Runner, RunState, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    from failgraph.integrations.openai_agents import add_guard

    calls = [[function_call(*call, call_id=call[0])] for call in (FIND, CANCEL)]
    model = ScriptedModel([*calls, [assistant_message("Bye.")]])
    tools = [function_tool(find_booking), function_tool(cancel_booking, needs_approval=True)]

    async def approve(guard):
        agent = add_guard(Agent(name="hotel", model=model, tools=tools), guard)
        saved = (await Runner.run(agent, REQUEST)).to_state().to_json()
        agent = add_guard(Agent(name="hotel", model=model, tools=tools), guard) if elsewhere else agent
        state = await RunState.from_json(agent, saved)
        state.approve(state.get_interruptions()[0])
        return (await Runner.run(agent, state)).new_items

    with Guard("hotel", url=url, timeout=60) as guard:
        items = asyncio.run(approve(guard))
    assert expected in [item.output for item in items if item.type == "tool_call_output_item"][-1]


def test_an_openai_agents_own_hooks_still_run_and_its_mcp_tools_are_guarded(url):
    from agents import AgentHooks
    from agents.mcp import MCPServer
    from mcp.types import Tool

    events = []

    class Hooks(AgentHooks):
        async def on_start(self, *arguments):
            events.append("start")

        async def on_llm_end(self, *arguments):
            events.append("reply")

    class Server(MCPServer):
        name = "bookings"
        connect = cleanup = call_tool = list_prompts = get_prompt = None

        async def list_tools(self, *arguments):
            return [Tool(name="cancel_booking", inputSchema={"type": "object"})]

    with Guard("hotel", url=url, timeout=60) as guard:
        (result,) = with_openai_agents(guard, [CANCEL], tools=[], mcp_servers=[Server()], hooks=Hooks())

    assert (ADVICE in result, events) == (True, ["start", "reply", "reply"])


def test_importing_an_adapter_loads_no_service_model_or_index():
    adapters = ["guard", "claude_code", "pydantic_ai", "openai_agents", "langchain"]
    code = "".join(f"import failgraph.integrations.{name}\n" for name in adapters)
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}import sys; print(*sys.modules)"], text=True
    )

    ours = {name.split(".")[1] for name in loaded.split() if name.startswith("failgraph.")}
    assert ours == {"integrations"}
    assert {"onnxruntime", "tokenizers", "sklearn", "faiss", "neo4j"}.isdisjoint(loaded.split())


def line(role, *parts, **facts):
    return {"type": role, "sessionId": "earlier", "message": {"role": role, "content": [*parts]}} | facts


def use(call_id, name):
    return {"type": "tool_use", "id": call_id, "name": name, "input": {"file_path": "/app/cart.py"}}


ASKED = [{"type": "summary", "leafUuid": "a"}, line("user", {"type": "text", "text": "Fix /app/cart.py."})]
READ = [
    line("assistant", use("toolu_1", "Read")),
    line("user", {"type": "tool_result", "tool_use_id": "toolu_1", "content": "total = 0"}),
]


@pytest.fixture
def hook(tmp_path, monkeypatch, capsys):
    def hook(transcript, *flags, stdin=None, **changes):
        path = tmp_path / "session.jsonl"
        path.write_text("".join(json.dumps(one) + "\n" for one in transcript) + '{"type": "assi')
        event = {
            "session_id": "session",
            "transcript_path": str(path),
            "cwd": "/app",
            "permission_mode": "default",
            "hook_event_name": "PreToolUse",
            "tool_name": "Edit",
            "tool_input": {"file_path": "/app/cart.py", "old_string": "0", "new_string": "1"},
            "tool_use_id": "toolu_2",
        }
        written = stdin or json.dumps(event | changes).encode()
        monkeypatch.setattr(sys, "argv", ["failgraph-hook", "--timeout", "60", *flags])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(written)))
        claude_code.main()
        out = capsys.readouterr().out
        answer = json.loads(out or "{}")
        hook.notice = answer.get("systemMessage")
        return answer.get("hookSpecificOutput")

    return hook


@pytest.mark.parametrize("written_already", [[], [line("assistant", use("toolu_2", "Edit"))]])
def test_the_hook_denies_a_blocked_call_and_is_silent_on_a_good_one(hook, url, written_already):
    denied = hook([*ASKED, *written_already], "--url", url)

    assert denied.pop("permissionDecisionReason").endswith("Read it.")
    assert denied == {"hookEventName": "PreToolUse", "permissionDecision": "deny"}
    assert hook([*ASKED, *READ, *written_already], "--url", url) is None


def test_the_hook_passes_a_warning_on_and_decides_nothing(hook, url):
    warned = hook(ASKED, "--url", url, tool_name=INVENTED[0], tool_input=INVENTED[1])
    assert (warned.keys(), "BK-99999" in warned["additionalContext"]) == (
        {"hookEventName", "additionalContext"}, True
    )  # fmt: skip


def test_the_hook_reads_a_subagents_own_transcript(hook, url, tmp_path):
    own = tmp_path / "session" / "subagents" / "agent-a1.jsonl"
    own.parent.mkdir(parents=True)
    own.write_text("".join(json.dumps(one | {"isSidechain": True}) + "\n" for one in [*ASKED, *READ]))

    assert hook(ASKED, "--url", url, agent_id="a1") is None
    assert hook([], "--url", url, transcript_path=str(tmp_path / "none"))["permissionDecision"] == "deny"


@pytest.mark.parametrize("stdin", [None, b"[]", b"\xff"])
def test_the_hook_fails_open_unless_told_otherwise(hook, dead_url, stdin):
    flags = ["--url", dead_url, "--timeout", "0.05"]
    assert hook(ASKED, *flags, stdin=stdin) is None
    assert "goes ahead unchecked" in hook.notice
    assert hook(ASKED, *flags, "--fail-closed", stdin=stdin)["permissionDecision"] == "deny"


@pytest.mark.parametrize("flags", [["--no-such-flag"], ["--url", "no-scheme"]])
@pytest.mark.parametrize(("mode", "code"), [([], 1), (["--fail-closed"], 2), (["--fail-closd"], 2)])
def test_a_hook_that_is_set_up_wrongly_blocks_only_if_it_fails_closed(hook, flags, mode, code):
    with pytest.raises(SystemExit) as ended:
        hook(ASKED, *flags, *mode)
    assert ended.value.code == code


def test_what_the_hook_sends_does_not_grow_with_the_session(hook, url, monkeypatch):
    sizes, check = [], Guard.check
    monkeypatch.setattr(
        Guard, "check", lambda *given, **named: sizes.append(len(given[1])) or check(*given, **named)
    )
    unread = {"file_path": "/app/other.py"}
    for rounds in (100, 1_000):
        filler = [
            one
            for number in range(rounds)
            for one in (
                line("assistant", use(f"grep_{number:04}", "Grep")),
                line(
                    "user",
                    {"type": "tool_result", "tool_use_id": f"grep_{number:04}", "content": "x " * 2_500},
                ),
            )
        ]
        session = [*ASKED, *READ, *filler]
        denied = hook(session, "--url", url, tool_name="Bash", tool_input={"command": "rm -rf build"})
        assert denied["permissionDecisionReason"].endswith("Keep it.")
        assert hook(session, "--url", url) is None  # the file was read long ago
        assert hook(session, "--url", url, tool_input=unread)["permissionDecision"] == "deny"
    assert sizes[:3] == sizes[3:]


def test_the_example_agent_is_stopped_and_corrects_itself():
    example = Path(__file__).parents[2] / "examples" / "guarded_agent.py"

    out = subprocess.check_output([sys.executable, example], env=os.environ, text=True)

    assert "3 runs failed in one way" in out
    assert out.index("this call was not made") < out.index("refunded already") < out.index("Outcome: success")
