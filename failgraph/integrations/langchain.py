"""Guard a LangChain agent: `create_agent(..., middleware=[GuardMiddleware(guard)])`."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
    ToolCallRequest,
)
from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage, messages_to_dict
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.types import Command

from failgraph.integrations.guard import Guard, PendingCall, Turn, calls_up_to, validated

_Result = ToolMessage | Command[Any]


class _State(AgentState[Any]):
    failgraph_setup: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]
    """The prompt and the tools, which a tool call's request lacks. Here they outlast an interrupt."""


class GuardMiddleware(AgentMiddleware[_State, Any]):
    """List it last, so that it sees the prompt and the calls as other middleware leaves them."""

    state_schema = _State

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._tools: dict[str, BaseTool] = {}

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        return _with_setup(request, handler(request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        return _with_setup(request, await handler(request))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        refusal = self._guard.refusal(self._turn(request))
        return _refused(request, refusal) if refusal else handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        refusal = await self._guard.arefusal(self._turn(request))
        return _refused(request, refusal) if refusal else await handler(request)

    def _turn(self, request: ToolCallRequest) -> Turn:
        if request.tool:
            self._tools[request.tool.name] = request.tool
        call = self._as_received(request.tool_call)
        messages = [*map(self._message_as_received, request.state["messages"])]
        responses = [(n, one) for n, one in enumerate(messages) if isinstance(one, AIMessage)]
        place, response = responses[-1] if responses else (None, AIMessage(""))
        *listed, pending = (
            PendingCall(one["id"], one["name"], one["args"]) for one in [*response.tool_calls, call]
        )
        run = {**request.state.get("failgraph_setup", {}), "messages": messages_to_dict(messages[:place])}
        return Turn(run, response.text, calls_up_to(pending, listed))

    def _message_as_received(self, message: AnyMessage) -> AnyMessage:
        """Earlier calls too, or a repeat would differ from the call that it repeats."""
        if not isinstance(message, AIMessage):
            return message
        return message.model_copy(update={"tool_calls": [*map(self._as_received, message.tool_calls)]})

    def _as_received(self, call: ToolCall) -> ToolCall:
        schema = getattr(self._tools.get(call["name"]), "args_schema", None)
        if not (validate := getattr(schema, "model_validate", None)):
            return call
        return {**call, "args": validated(call["args"], validate)}


def _with_setup(request: ModelRequest[Any], response: ModelResponse[Any]) -> ExtendedModelResponse[Any]:
    setup = {
        "system": request.system_message.text if request.system_message else None,
        "tools": [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in request.tools],
    }
    return ExtendedModelResponse(response, Command(update={"failgraph_setup": setup}))


def _refused(request: ToolCallRequest, refusal: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(refusal, tool_call_id=call["id"], name=call["name"], status="error")
