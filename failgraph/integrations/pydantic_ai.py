"""Guard a pydantic-ai agent: `Agent(..., capabilities=[GuardCapability(guard)])`."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelResponse, ToolCallPart

from failgraph.integrations.guard import Guard, PendingCall, Turn, calls_up_to, validated


@dataclass
class GuardCapability(AbstractCapability[Any]):
    guard: Guard

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        messages = [_as_received(ctx, message) for message in ctx.messages]
        responses = [(n, one) for n, one in enumerate(messages) if isinstance(one, ModelResponse)]
        place, response = responses[-1] if responses else (None, ModelResponse([]))
        pending = _pending(replace(call, args=validated(call.args_as_dict(), lambda _: args)))
        calls = calls_up_to(pending, [*map(_pending, response.tool_calls)])
        offered = ctx.model_request_parameters.function_tools if ctx.model_request_parameters else []
        run = {
            "model": ctx.model.model_name,
            "messages": ModelMessagesTypeAdapter.dump_python(messages[:place], mode="json", fallback=str),
            "tools": [_spec(tool) for tool in {tool.name: tool for tool in [*offered, tool_def]}.values()],
        }
        if refusal := await self.guard.arefusal(Turn(run, response.text or "", calls)):
            # Unlike a retry, this does not end the run when it happens twice.
            raise ToolFailed(refusal)
        return args


def _pending(call: ToolCallPart) -> PendingCall:
    return PendingCall(call.tool_call_id, call.tool_name, call.args or {})


def _as_received(ctx: RunContext[Any], message: ModelMessage) -> ModelMessage:
    """Earlier calls too, or a repeat would differ from the call that it repeats."""
    tools = (ctx.tool_manager and ctx.tool_manager.tools) or {}

    def received(call: ToolCallPart) -> ToolCallPart:
        if not (tool := tools.get(call.tool_name)):
            return call
        validate = partial(tool.args_validator.validate_python, context=ctx.validation_context)
        return replace(call, args=validated(call.args_as_dict(), validate))

    if not isinstance(message, ModelResponse):
        return message
    return replace(message, parts=[received(p) if isinstance(p, ToolCallPart) else p for p in message.parts])


def _spec(tool: ToolDefinition) -> dict[str, object]:
    return {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters_json_schema,
        "annotations": (tool.metadata or {}).get("annotations"),
    }
