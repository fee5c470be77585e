"""Turn the spans of one trace into a run."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple

from failgraph.graph_schema import InvalidInput, Rejection, Run, Step, TooLarge, ToolSpec
from failgraph.traces.conversation import crash
from failgraph.traces.limits import MAX_SPANS
from failgraph.traces.messages import text_of
from failgraph.traces.spans.attributes import HIDDEN, MODEL, error_of, was_interrupted
from failgraph.traces.spans.facts import stated_facts
from failgraph.traces.spans.mlflow import with_standard_attributes
from failgraph.traces.spans.model_calls import (
    ModelCall,
    Prompts,
    declared_tools,
    read_model_call,
    read_whole_conversation,
)
from failgraph.traces.spans.span import Span
from failgraph.traces.spans.timeline import Slot, Timeline
from failgraph.traces.spans.tool_calls import ToolRun, read_tool_run, tool_name
from failgraph.traces.spans.tree import Node, span_tree
from failgraph.traces.spans.truncation import repair_model_calls
from failgraph.traces.tool_specs import merged_tools
from failgraph.traces.validation import checked, messages_digest, rejection
from failgraph.traces.values import first_name, name_in, unpacked

NO_CONTENT = (
    "The spans carry no message content. Turn it on in the agent: "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY (true in older instrumentations) with "
    "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental for OpenTelemetry, "
    "TRACELOOP_TRACE_CONTENT=true for OpenLLMetry, "
    "or OPENINFERENCE_HIDE_INPUTS=false and OPENINFERENCE_HIDE_OUTPUTS=false for OpenInference."
)
TRUNCATED = (
    "The OpenTelemetry SDK dropped attributes of long model calls, and some messages are lost. "
    "Set OTEL_ATTRIBUTE_COUNT_LIMIT=100000 and OTEL_SPAN_EVENT_COUNT_LIMIT=10000 in the agent."
)
LOST_SPANS = (
    "Some spans of the trace have not arrived, and its steps break off. If it has ended, the exporter may "
    "have dropped them: raise OTEL_BSP_MAX_QUEUE_SIZE in the agent, and flush before it exits."
)
PARTLY_RECORDED = "The spans lack a prompt, a reply, or the arguments or result of a tool. Record them all."


def assemble_trace(spans: Iterable[Span]) -> Run | Rejection | None:
    """The run in one trace's spans, given in any order. None if they hold no model call, tool or agent."""
    spans = list(spans)
    place = f"trace {spans[0].trace_id}" if spans else ""
    try:
        if (run := join_spans(spans)) is None:
            return None
        run.place, run.format, run.content_id = place, "otlp", f"{messages_digest(run)}-1"
        return checked(run)
    except InvalidInput as error:
        return rejection(place, error)


def join_spans(spans: list[Span], **facts: Any) -> Run | None:
    """`facts` are what the file says about the run outside its spans."""
    nodes = span_tree(with_standard_attributes(spans))
    if len(nodes) > MAX_SPANS:
        raise TooLarge(f"one trace may have {MAX_SPANS:,} spans")
    if all(node.kind == "other" for node in nodes):
        return None
    return _Trace(nodes).run(facts)


class _Event(NamedTuple):
    time: datetime
    phase: int
    """Where times tie, a model call comes before the tools that it may have asked for."""
    size: int
    node: Node


_MODEL_CALL, _TOOL_START, _TOOL_END = range(3)


class _Trace:
    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = nodes
        self._truncated = repair_model_calls(nodes)
        self._timeline = Timeline()
        self._conversation = self._timeline.conversation
        prompts = Prompts()
        self._all_calls = {node: read_model_call(node.span, prompts) for node in nodes if node.kind == "llm"}
        self._calls = _distinct(self._all_calls)
        self._tool_runs = {
            node: read_tool_run(node.span, self._conversation.dropped)
            for node in nodes
            if node.kind == "tool" and not _repeats_a_call(node)
        }
        self._running: dict[Node, tuple[Slot, ToolRun]] = {}
        self._traced_tools = {tool_name(node.span) for node in nodes if node.kind == "tool"}

    def run(self, facts: dict[str, Any]) -> Run:
        has_content = any(map(_has_content, self._calls.values()))
        has_prompts = any(_says_something(call.request.steps) for call in self._calls.values())
        whole = [] if has_prompts else self._whole_conversation()
        if has_content:  # the model's spans have its replies, and lack only what it was asked
            whole = list(takewhile(lambda step: step.role != "assistant", whole))
        self._timeline.hold(whole)
        events = sorted(self._events(), key=lambda event: event[:3])
        self._add_opening(events)
        for event in events:
            if event.phase == _MODEL_CALL:
                self._add_model_call(event.node, placeholder=not whole)
            elif event.phase == _TOOL_START:
                self._start_tool(event.node)
            elif event.node in self._running:
                self._timeline.end_tool(*self._running.pop(event.node), event.node.span.ended_at)
        self._timeline.release()
        lost = [] if whole else self._recover_last_reply(events)
        crashed = self._add_crash()
        if not self._conversation.steps:
            self._conversation.add("assistant")
        known = {name: value for name, value in facts.items() if value}
        run = self._conversation.run(**self._facts(crashed=crashed) | known)
        if not whole and not has_content:
            run.notes.insert(0, NO_CONTENT)
            # Arguments that were not recorded would break every schema.
            run.tools = [ToolSpec(name=tool.name, description=tool.description) for tool in run.tools]
            run.incomplete = True
        elif lost or self._truncated or self._timeline.lacks_content() or not (has_prompts or whole):
            is_cut = self._truncated or any(node.span.truncated for node in lost)
            run.notes.insert(0, TRUNCATED if is_cut else PARTLY_RECORDED)
            run.incomplete = True
        elif self._lost_its_ending(run):
            run.notes.insert(0, LOST_SPANS)
            run.incomplete = True
        return run

    def _lost_its_ending(self, run: Run) -> bool:
        """A parent may be in another service, so its absence counts only where the steps break off too."""
        ids = {node.span.span_id for node in self._nodes}
        if all(not node.span.parent_id or node.span.parent_id in ids for node in self._nodes):
            return False
        last = run.steps[-1]
        calls = sum(len(step.tool_calls) for step in run.steps)
        return last.role != "assistant" or calls > sum(step.role == "tool" for step in run.steps)

    def _add_opening(self, events: list[_Event]) -> None:
        """The first prompt shows what came before a model call that failed, or a tool that was resumed."""
        prompted = (event for event in events if self._has_prompt(event.node))
        if (first_prompt := next(prompted, None)) is None:
            return
        node, history = first_prompt.node, self._history(first_prompt.node)
        before = [event.node for event in events[: events.index(first_prompt)]]
        ran = {tool_name(earlier.span) for earlier in before if earlier.kind == "tool"}
        asking = max((number for number, step in enumerate(history) if step.tool_calls), default=None)
        if asking is not None and not ran.isdisjoint(call.name for call in history[asking].tool_calls):
            self._timeline.add_prompt(history[: asking + 1], node.agent, before[0].span.started_at)
        elif before and all(error_of(earlier.span) for earlier in before if earlier.kind != "other"):
            self._timeline.add_prompt(history, node.agent, before[0].span.started_at)

    def _has_prompt(self, node: Node) -> bool:
        return node in self._calls and _says_something(self._calls[node].request.steps)

    def _recover_last_reply(self, events: list[_Event]) -> list[Node]:
        """No later prompt repeats the last reply. Returns its model call if no span holds that reply."""
        last = [event.node for event in events if event.node.kind != "other"][-1:]
        if not last or last[0] not in self._calls or error_of(last[0].span):
            return []
        replies = self._calls[last[0]].response.steps
        if replies and not any(step.content and step.content in HIDDEN for step in replies):
            return []
        said = {step.content for step in self._conversation.steps}
        ending = self._whole_conversation()[-1:]
        answer = [step for step in ending if step.role == "assistant" and step.content not in said]
        self._timeline.add_reply(answer, last[0].agent, last[0].span.ended_at)
        return [] if answer else last

    def _whole_conversation(self) -> list[Step]:
        holders = (
            node for node in self._nodes if node.kind == "agent" or (node.kind == "other" and not node.above)
        )
        found = (read_whole_conversation(node.span) for node in holders)
        return next((steps for steps in found if _says_something(steps)), [])

    def _events(self) -> Iterable[_Event]:
        interrupted = _interrupted(self._tool_runs)
        for node in self._nodes:
            if call := self._calls.get(node):
                yield _Event(node.start, _MODEL_CALL, len(call.request.steps), node)
            elif node.kind in ("tool", "other") and not _repeats_a_call(node) and node not in interrupted:
                yield _Event(node.start, _TOOL_START, 0, node)
                yield _Event(max(node.start, node.end), _TOOL_END, 0, node)

    def _history(self, node: Node) -> list[Step]:
        request, response, _ = self._calls[node]
        history = request.steps if _says_something(request.steps) else []
        if not any(step.role == "system" for step in history):
            instructions = text_of(unpacked(node.instructions), response.dropped)
            history = [Step(index=0, role="system", content=instructions), *history]
        return history

    def _add_model_call(self, node: Node, *, placeholder: bool) -> None:
        span, (request, response, _) = node.span, self._calls[node]
        self._timeline.add_prompt(self._history(node), node.agent, span.started_at)
        replies = response.steps if _has_content(self._calls[node]) or placeholder else []
        if (error := error_of(span)) and not any(step.is_error for step in replies):
            replies = [*replies, crash(error)]
        self._timeline.add_reply(replies, node.agent, span.ended_at or span.started_at)
        self._conversation.dropped = (self._conversation.dropped + response.dropped) | request.dropped

    def _start_tool(self, node: Node) -> None:
        """Some tracers give a tool a plain span, which is known only by the name of a call that awaits it."""
        name = tool_name(node.span)
        if node.kind == "tool" or (name not in self._traced_tools and self._timeline.awaits(name)):
            tool_run = self._tool_runs.get(node) or read_tool_run(node.span, self._conversation.dropped)
            slot = self._timeline.start_tool(tool_run, node.agent, node.span.started_at)
            self._running[node] = slot, tool_run

    def _add_crash(self) -> bool:
        """Whether the trace as a whole ended in an error, which then is its last step."""
        roots = [node for node in self._nodes if not node.span.parent_id and node.kind != "tool"]
        agents = [node for node in self._nodes if node.kind == "agent" and not node.above]
        # A web server's root span may end well though the agent under it did not.
        last_to_end = [max(nodes, key=lambda node: node.end) for nodes in (agents, roots) if nodes]
        failed = [(node, error) for node in last_to_end if (error := error_of(node.span))]
        if not failed:
            return False
        node, error = failed[0]
        if not self._conversation.crashed:
            self._conversation.add_crash(error, agent=node.agent, time=node.span.ended_at)
        return True

    def _facts(self, *, crashed: bool) -> dict[str, Any]:
        # A gateway's service may head the trace. The agent is the one that calls the model.
        source = next(node.span for node in [*self._calls, *self._nodes] if node.kind != "other")
        # A call that failed may have gone to another model, or been recorded only in part.
        answered = [node for node in self._calls if not error_of(node.span)] or self._calls
        models = Counter(_model(node.span, self._calls[node]) for node in answered)
        agents = [node.span.attributes for node in self._nodes if node.kind == "agent"]
        tools = [*(call.tools for call in self._all_calls.values()), *map(declared_tools, agents)]
        stated = stated_facts(self._nodes)
        return stated | {
            "external_id": source.trace_id,
            "agent": source.service or _first(node.agent for node in self._nodes),
            "release": source.version,
            "model": _first(model for model, _ in models.most_common()) or first_name(agents, *MODEL),
            "outcome": stated["outcome"] or ("failure" if crashed else "unknown"),
            "tools": merged_tools(*tools),
        }


def _model(span: Span, call: ModelCall) -> str | None:
    """The name that was asked for comes first: a call that failed has no other, and both are one config."""
    parameters = unpacked(span.attributes.get("llm.invocation_parameters"))
    asked = name_in(span.attributes, MODEL[0]) or name_in(parameters, "model", "model_name")
    return asked or call.request.model or name_in(span.attributes, *MODEL) or call.response.model


def _first(names: Iterable[str | None]) -> str | None:
    return next(filter(None, names), None)


def _says_something(steps: list[Step]) -> bool:
    return any(step.content not in HIDDEN for step in steps)


def _has_content(call: ModelCall) -> bool:
    return _says_something([*call.request.steps, *call.response.steps]) or any(
        call.arguments for step in call.response.steps for call in step.tool_calls
    )


def _distinct(calls: dict[Node, ModelCall]) -> dict[Node, ModelCall]:
    """A framework's span and the client's span inside it are one call. The innermost with a reply counts."""
    covered: set[Node] = set()
    for node in reversed(calls):
        replied = _has_content(calls[node]) and (calls[node].response.steps or error_of(node.span))
        if node.above and (replied or node in covered):
            covered.add(node.above)
    wrapped: set[Node] = set()
    for node in calls:
        if node.above in calls and (node.above not in covered or node.above in wrapped):
            wrapped.add(node)
    return {node: call for node, call in calls.items() if node not in covered and node not in wrapped}


def _interrupted(runs: dict[Node, ToolRun]) -> set[Node]:
    """A tool that pauses for a person runs again from its start. Not every tracer marks the first attempt."""
    last = {run.call.id: node for node, run in sorted(runs.items(), key=lambda item: item[0].end)}
    finished = {call_id for call_id, node in last.items() if call_id and runs[node].has_result}
    unfinished = (node for node, run in runs.items() if not run.has_result)
    return {node for node in unfinished if was_interrupted(node.span) or runs[node].call.id in finished}


def _repeats_a_call(node: Node) -> bool:
    """A span may sum up parallel calls, mark the hand-off that a call made, or be an MCP client's copy."""
    name = tool_name(node.span)
    if name.startswith(("(merged tools)", "handoff to ")):
        return True
    return bool(node.above and node.above.kind == "tool" and tool_name(node.above.span) == name)
