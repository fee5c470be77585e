"""Guard an agent of the OpenAI Agents SDK: `add_guard(agent, guard)`."""

import asyncio
import copy
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from types import SimpleNamespace
from typing import Any

import agents
from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    ItemHelpers,
    ModelResponse,
    RunContextWrapper,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    TResponseInputItem,
)

from failgraph.integrations.guard import Advice, Guard, PendingCall, Turn, calls_up_to, refusal_text

_Item = dict[str, Any]
_Context = RunContextWrapper[Any]

_HOSTED = {
    "CodeInterpreterTool", "FileSearchTool", "HostedMCPTool", "ImageGenerationTool",
    "ProgrammaticToolCallingTool", "ToolSearchTool", "WebSearchTool",
}  # fmt: skip
_RUNS_KEPT = 1_000
_NO_HISTORY = Advice("block", ["A rule needs the conversation, which this process has not seen."])


def add_guard(agent: Agent[Any], guard: Guard) -> Agent[Any]:
    """Check each call to the tools and MCP servers that the agent has now. Its hooks still run.

    Raises ValueError for a tool that runs here and cannot be refused, such as a ComputerTool.
    """
    if getattr(agent, "capabilities", None):
        raise ValueError("the guard cannot check the tools that a sandbox agent's capabilities add")
    hooks = _Hooks(guard, agent.hooks or AgentHooks())
    tools = [_guarded(tool, hooks) for tool in agent.tools]
    for server in agent.mcp_servers:
        _add_guardrail(server, hooks, is_shared=True)
    agent.hooks, agent.tools = hooks, tools
    return agent


def _guarded(original: Tool, hooks: "_Hooks") -> Tool:
    tool: Any = copy.copy(original)  # another agent may have it too

    def checked(run: Callable[..., Any], describe: Callable[..., tuple[Any, ...]]) -> Callable[..., Any]:
        async def run_if_allowed(*given: Any) -> Any:
            context, call_id, arguments = describe(*given)
            if refusal := await hooks.refusal(context, PendingCall(call_id, tool.name, arguments)):
                if isinstance(tool, (agents.ShellTool, agents.ApplyPatchTool)):
                    raise PermissionError(refusal)  # which the SDK gives the model as a failed call
                return refusal
            result = run(*given)
            return await result if inspect.isawaitable(result) else result

        return run_if_allowed

    if isinstance(tool, FunctionTool):
        _add_guardrail(tool, hooks, is_shared=False)
    elif isinstance(tool, (agents.ShellTool, agents.LocalShellTool)):
        tool.executor = tool.executor and checked(tool.executor, _describe_command)  # a hosted one has none
    elif isinstance(tool, agents.ApplyPatchTool):
        edits = ("create_file", "update_file", "delete_file")
        tool.editor = SimpleNamespace(**{e: checked(getattr(tool.editor, e), _describe_edit) for e in edits})
    elif isinstance(tool, agents.CustomTool):
        tool.on_invoke_tool = checked(
            tool.on_invoke_tool, lambda c, text: (c, c.tool_call_id, {"input": text})
        )
    elif _HOSTED.isdisjoint(kind.__name__ for kind in type(tool).__mro__):
        raise ValueError(
            f"the guard cannot refuse a call to a {type(tool).__name__}; "
            "to run it unguarded, append it to the agent's tools after add_guard()"
        )
    else:
        return original
    guarded: Tool = tool
    return guarded


def _describe_command(request: Any) -> tuple[_Context, str, _Item]:
    action = request.data.action
    fields = action.model_dump() if hasattr(action, "model_dump") else asdict(action)
    return request.ctx_wrapper, request.data.call_id, {k: v for k, v in fields.items() if v is not None}


def _describe_edit(operation: Any) -> tuple[_Context, str, _Item]:
    fields = {name: getattr(operation, name, None) for name in ("type", "path", "diff", "move_to")}
    return operation.ctx_wrapper, operation.call_id, {k: v for k, v in fields.items() if v is not None}


def _add_guardrail(holder: Any, hooks: "_Hooks", *, is_shared: bool) -> None:
    async def check(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        context, output = data.context, ToolGuardrailFunctionOutput
        if is_shared and data.agent.hooks is not hooks:  # another agent's call
            return output.allow()
        call = PendingCall(context.tool_call_id, context.tool_name, context.tool_arguments)
        refusal = await hooks.refusal(context, call, data.agent if is_shared else None)
        return output.reject_content(refusal) if refusal else output.allow()

    guardrail: ToolInputGuardrail[Any] = ToolInputGuardrail(check, name="failgraph")
    holder.tool_input_guardrails = [*(holder.tool_input_guardrails or []), guardrail]


@dataclass
class _Conversation:
    context: _Context
    setup: _Item = field(default_factory=dict)
    tools: list[Tool] = field(default_factory=list)
    history: list[_Item] = field(default_factory=list)
    response: list[_Item] = field(default_factory=list)
    text: str = ""

    def turn(self, call: PendingCall, served: list[Tool]) -> Turn:
        calls = calls_up_to(call, [self._call(item) for item in self.response if _is_call(item)])
        history = [*map(self._readable, self.history)]
        # A tool that is missing from the list would count as one that the model made up.
        names = [*(item["name"] for item in history if _is_call(item)), *(one.name for one in calls)]
        specs = {name: {"name": name} for name in names} | {t.name: _spec(t) for t in [*self.tools, *served]}
        return Turn(self.setup | {"messages": history, "tools": [*specs.values()]}, self.text, calls)

    def _readable(self, item: _Item) -> _Item:
        if item.get("type") == "shell_call_output" and isinstance(parts := item.get("output"), list):
            # As text, a refusal opens with its error, and so does not count as a call that was made.
            return item | {"output": "\n".join(f"{p.get('stdout', '')}{p.get('stderr', '')}" for p in parts)}
        return item | {"name": self._call(item).name} if _is_call(item) else item

    def _call(self, item: _Item) -> PendingCall:
        kind = item["type"].removesuffix("_call")
        name = item.get("name") or next((t.name for t in self.tools if getattr(t, "type", "") == kind), kind)
        arguments = item.get("arguments") or item.get("action") or item.get("operation") or {}
        return PendingCall(item["call_id"], name, {"input": item["input"]} if "input" in item else arguments)


class _Hooks(AgentHooks[Any]):
    """A tool is not given the conversation, so these keep it."""

    def __init__(self, guard: Guard, inner: Any) -> None:
        self._guard, self._inner = guard, inner
        self._conversations: dict[int, _Conversation] = {}
        for name in dir(AgentHooks):
            if name.startswith("on_") and name not in vars(_Hooks):
                setattr(self, name, getattr(inner, name))

    async def on_llm_start(
        self,
        context: _Context,
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[TResponseInputItem],
    ) -> None:
        known = self._conversations.pop(id(context), None) or _Conversation(context)
        # With previous_response_id, or a filter on its input, the model is given only a part each time.
        known.history += known.response
        seen = {*map(_identity, known.history)}
        known.history += [item for item in map(dict, input_items) if _identity(item) not in seen]
        model = agent.model if isinstance(agent.model, str) else getattr(agent.model, "model", None)
        known.setup, known.tools, known.response = {"model": model, "system": system_prompt}, agent.tools, []
        self._conversations[id(context)] = known
        for oldest in [*self._conversations][:-_RUNS_KEPT]:
            self._conversations.pop(oldest, None)
        await self._inner.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: _Context, agent: Agent[Any], response: ModelResponse) -> None:
        if known := self._conversations.get(id(context)):
            known.text = "\n".join(filter(None, map(ItemHelpers.extract_last_text, response.output)))
            known.response = [*map(dict, response.to_input_items())]
            if not any(map(_is_call, known.response)):  # otherwise it may be resumed after an approval
                self._conversations.pop(id(context), None)
        await self._inner.on_llm_end(context, agent, response)

    async def refusal(
        self, context: _Context, call: PendingCall, served: Agent[Any] | None = None
    ) -> str | None:
        """`served` is the agent, if the tool is one of its MCP servers'."""
        kept = [*self._conversations.values()]
        asking = [known for known in kept if any(item.get("call_id") == call.id for item in known.response)]
        # A tool's context is a copy of its run's, and shares the count of usage with it unless resumed.
        own = [known for known in asking if known.context.usage is context.usage] or asking
        if len(own) == 1:
            mcp_tools = await served.get_mcp_tools(context) if served else []
            return await self._guard.arefusal(own[0].turn(call, mcp_tools))
        alone = Turn({"messages": []}, "", [call])
        if await asyncio.to_thread(self._guard.looks_back_at, alone):
            return refusal_text(_NO_HISTORY)
        return await self._guard.arefusal(alone, whole=False)


def _is_call(item: _Item) -> bool:
    return "call_id" in item and str(item.get("type")).endswith("_call")


def _identity(item: _Item) -> tuple[object, ...]:
    return item.get("type"), item.get("call_id") or item.get("id") or repr(item)


def _spec(tool: Tool) -> _Item:
    if not isinstance(tool, FunctionTool):
        return {"name": tool.name}
    return {"name": tool.name, "description": tool.description, "parameters": tool.params_json_schema}
