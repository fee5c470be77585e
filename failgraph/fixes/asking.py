"""Put a cut run to a model, through an OpenAI-compatible endpoint or a function, and read its next step."""

import asyncio
import inspect
import json
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel
from pydantic_settings import SettingsConfigDict

from failgraph.fixes.cases import with_steps
from failgraph.fixes.edits import Edit
from failgraph.graph_schema import InvalidInput, Run, Step, ToolSpec
from failgraph.llm import LlmError, LlmSettings
from failgraph.llm.errors import RejectedReply
from failgraph.traces import read_runs

if TYPE_CHECKING:
    from failgraph.llm.endpoint import Endpoint

Respond = Callable[[dict[str, Any]], object]
"""Takes the body of a chat completion request. Returns text, an assistant message or a whole completion."""

_UNFINISHED = ("length", "content_filter")


class ReplaySettings(LlmSettings):
    """Apart from the reader's, so that neither's key goes to the other's server."""

    model_config = SettingsConfigDict(env_prefix="FAILGRAPH_REPLAY_")


@dataclass(frozen=True)
class Config:
    """What is None stays as it was in each run."""

    model: str | None = None
    system_prompt: str | None = None
    tools: list[ToolSpec] | None = None
    edit: Edit | None = None
    """Made to each run's own prompt or tools, so a template stays filled in."""

    def applied_to(self, run: Run) -> Run:
        steps, prompt = run.steps, self.system_prompt
        tools = run.tools if self.tools is None else self.tools
        if self.edit:
            prompt, tools = self.edit.applied_to(run.system_prompt if prompt is None else prompt, tools)
        if prompt is not None and prompt != run.system_prompt:
            opening = next((place for place, step in enumerate(steps) if step.role != "system"), len(steps))
            steps = [Step(index=1, role="system", content=prompt), *steps[opening:]]
        return with_steps(run, steps).model_copy(update={"model": self.model or run.model, "tools": tools})


class Answer(NamedTuple):
    step: Step
    input_tokens: int | None
    output_tokens: int | None


def chat_request(run: Run) -> dict[str, Any]:
    request: dict[str, Any] = {"model": run.model, "messages": list(_messages(run.steps))}
    if run.tools:
        request["tools"] = [_tool(tool) for tool in run.tools]
    return request


def _tool(tool: ToolSpec) -> dict[str, Any]:
    parameters = tool.parameters or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _messages(steps: list[Step]) -> Iterator[dict[str, Any]]:
    """Servers want each call answered at once, under an id of its own, which traces do not promise."""
    waiting: list[tuple[str, str | None, str]] = []
    for step in steps:
        if step.role == "tool" and waiting:
            answered = max(
                waiting, key=lambda call: (call[1] == step.tool_call_id, call[2] == step.tool_name)
            )
            waiting.remove(answered)
            yield {"role": "tool", "tool_call_id": answered[0], "content": step.content}
            continue
        yield from _unanswered(waiting)
        # Nine letters and digits is the one form of id that every server takes.
        waiting = [(f"{step.index:06}{n:03}", call.id, call.name) for n, call in enumerate(step.tool_calls)]
        message: dict[str, Any] = {"role": "user" if step.role == "tool" else step.role}
        message["content"] = step.content or (None if waiting else "")
        if step.agent:
            message["name"] = re.sub(r"[^A-Za-z0-9_-]", "_", step.agent)[:64]
        if waiting:
            message["tool_calls"] = [
                {"id": sent, "type": "function", "function": {"name": name, "arguments": c.written_arguments}}
                for (sent, _, name), c in zip(waiting, step.tool_calls, strict=True)
            ]
        yield message
    yield from _unanswered(waiting)


def _unanswered(waiting: list[tuple[str, str | None, str]]) -> list[dict[str, Any]]:
    return [{"role": "tool", "tool_call_id": sent, "content": ""} for sent, _, _ in waiting]


def ask(respond: Respond, run: Run) -> Answer:
    """Raises `LlmError` where there is no whole next step."""
    reply = respond(chat_request(run))
    if inspect.iscoroutine(reply):
        reply = asyncio.run(reply)
    if isinstance(reply, BaseModel):
        reply = reply.model_dump(mode="json")
    if isinstance(reply, str):
        reply = {"content": reply}
    if not isinstance(reply, dict):
        kind = type(reply).__name__
        raise InvalidInput(f"the function must return text, a message or a completion, not {kind}")
    choice = (reply.get("choices") or [{"message": reply}])[0]
    step = _read_step({"finish_reason": choice.get("finish_reason"), **choice["message"]})
    if step.finish_reason in _UNFINISHED or not (step.content.strip() or step.tool_calls):
        raise RejectedReply("the model's reply was empty, filtered or cut off")
    usage = reply.get("usage") or reply.get("usage_metadata") or {}
    return Answer(
        step.model_copy(update={"index": len(run.steps) + 1}),
        usage.get("prompt_tokens", usage.get("input_tokens")),
        usage.get("completion_tokens", usage.get("output_tokens")),
    )


def _read_step(message: dict[str, Any]) -> Step:
    messages = [{"role": "user", "content": "."}, message | {"role": "assistant"}]
    read = next(iter(read_runs(json.dumps({"messages": messages}, default=str).encode(), "the reply")))
    if not isinstance(read, Run):
        raise RejectedReply(f"the model's reply cannot be read: {read.detail}")
    return next((step for step in read.steps if step.role == "assistant"), Step(index=1, role="assistant"))


class Endpoints:
    """A `Respond` for one server, whichever of its models a request names."""

    def __init__(self, settings: ReplaySettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._by_model: dict[str, Endpoint] = {}

    def __call__(self, request: dict[str, Any]) -> object:
        from failgraph.llm.endpoint import Endpoint

        if not (model := request.pop("model")):
            raise InvalidInput("the runs do not name their model; give it with --old-model")
        if self._settings.temperature is not None:
            request["temperature"] = self._settings.temperature
        try:
            with self._lock:
                if model not in self._by_model:
                    self._by_model[model] = Endpoint(self._settings.model_copy(update={"model": model}))
            return self._by_model[model].complete(request)
        except LlmError as error:
            advice = str(error).replace("FAILGRAPH_LLM_MODEL", "--model or --old-model")
            raise LlmError(f"{model}: {advice.replace('FAILGRAPH_LLM_', 'FAILGRAPH_REPLAY_')}") from None

    def close(self) -> None:
        for endpoint in self._by_model.values():
            endpoint.close()
