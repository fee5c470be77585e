"""Read calls that stand in the agent's text, and whose results come back as messages."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise

from pydantic import JsonValue

from failgraph.analysis.delegation import speaker
from failgraph.graph_schema import Step, ToolCall
from failgraph.text import language
from failgraph.traces.tool_errors import reads_as_error

WRITTEN = "written-"
"""How the id of such a call begins."""

_SHELLS = ("bash", "sh", "shell", "zsh", "console")
_CODE = re.compile(
    r"^```[ \t]*(?P<fence>python|py|ipython|tool_code|sql|\w*bash\w*|sh|shell|zsh)[ \t]*\n"
    r"(?P<fenced>.*?)(?:^```|\Z)"
    r"|<(?P<tag>code|execute(?:_\w+)?)>\s*\n(?P<tagged>.*?)(?:</(?P=tag)>|\Z)",
    re.DOTALL | re.MULTILINE,
)
_ACTION = re.compile(
    r"^\W{0,3}Action(?: \d+)?\W{0,2}:\W{0,4}(?P<name>[\w.-]{1,80})"
    r"(?:\W{0,4}\n\W{0,3}Action Input\W{0,2}:\**(?P<input>.*)|[\[(](?P<inline>[^\n]*)[\])]\s*$)",
    re.DOTALL | re.MULTILINE,
)
_FUNCTION = re.compile(r"<(?:function=|invoke name=\")(?P<name>[\w.-]{1,80})\"?>(?P<body>.*)", re.DOTALL)
_PARAMETER = re.compile(r"<parameter(?:=| name=\")(\w+)\"?>([^<]*(?:<(?!/?parameter)[^<]*)*)")
_JSON_CALL = re.compile(r"(?:<tool_call>|^Action:)\s*(?:```(?:json)?\s*)?(?=\{)", re.MULTILINE)
_OWN_OBSERVATION = re.compile(r"^\W{0,3}Observation(?: \d+)?\W{0,2}:|<tool_res", re.MULTILINE)
_OUTPUT = re.compile(
    r"<(?:returncode|output|tool_res|function_res|result)|Traceback \(most recent call last\)"
)
_LABEL = re.compile(r"\s*(?:Observation(?: \d+)?:|EXECUTION RESULT[^\n]*:|<tool_res\w+>)\s*", re.IGNORECASE)
_FAILED = re.compile(
    r"^Traceback \(most recent call last\)|\b(?i:exit|return)[ _]?code\W{1,3}[1-9]", re.MULTILINE
)
_EDGE = 300
_MOST_BLOCKS = 20


def with_written_calls(steps: Sequence[Step], *, partial: bool) -> tuple[Step, ...]:
    """The same steps, with code blocks and ReAct actions as tool calls, and their answers as results."""
    read, prompt = list(steps), steps[0].content if steps[0].role == "system" else ""
    answered = [
        (position, request)
        for position, (step, answer) in enumerate(pairwise(steps))
        if _may_answer(step, answer) and (request := written_call(step, prompt))
    ]
    # A person may answer code too. It takes one plain sign that a program does.
    is_program = any(_is_output(steps[position + 1]) for position, _ in answered)
    if not is_program and (answered or partial) and not any(step.tool_calls for step in steps):
        is_program = bool(language.find("runs_your_code", prompt.lower()))
    for position, request in answered if is_program else ():
        answer = steps[position + 1]
        if answer.role != "assistant" or _is_output(answer):
            read[position] = steps[position].model_copy(update={"tool_calls": [request]})
            read[position + 1] = _as_result(answer, request)
    if is_program and partial and (pending := written_call(steps[-1], prompt)):
        read[-1] = steps[-1].model_copy(update={"tool_calls": [pending]})
    for position, (before, step) in enumerate(pairwise(steps), 1):
        # Some frameworks record the call, and then hand its output to the model as the user.
        if (
            step.role == "user"
            and (before.role == "tool" or before.tool_calls)
            and _LABEL.match(step.content)
        ):
            read[position] = _as_result(step, None)
    return tuple(read)


def written_call(step: Step, prompt: str = "") -> ToolCall | None:
    text = step.content
    if (
        step.role != "assistant"
        or step.tool_calls
        or not any(mark in text for mark in ("```", "<", "Action"))
    ):
        return None
    if _OWN_OBSERVATION.search(text):
        return None  # the model wrote the result too, so nothing ran
    name, arguments = _named_call(text) or _code_call(text, prompt) or ("", {})
    return ToolCall(id=f"{WRITTEN}{step.index}", name=name, arguments=arguments) if name else None


def _named_call(text: str) -> tuple[str, dict[str, JsonValue]] | None:
    if (start := _JSON_CALL.search(text)) and (fields := _object_at(text[start.end() :])):
        name = fields.get("name") or fields.get("action")
        given = next(
            (fields[key] for key in ("arguments", "parameters", "action_input") if key in fields), {}
        )
        if isinstance(name, str):
            return name[:80], given if isinstance(given, dict) else {"input": given}
    if found := _ACTION.search(text):
        written = (found["input"] or found["inline"] or "").strip().removeprefix("```json").strip("`\n ")
        return found["name"], _object_at(written) or {"input": written.strip("\"'")}
    if found := _FUNCTION.search(text):
        return found["name"], {name: value.strip() for name, value in _PARAMETER.findall(found["body"])}
    return None


def _code_call(text: str, prompt: str) -> tuple[str, dict[str, JsonValue]] | None:
    """Blocks of one kind ran: the kind that the prompt asks for, or else the last. Others are only quoted."""
    blocks: dict[str, list[str]] = {}
    for block in _CODE.finditer(text):
        kind = block["fence"] or block["tag"]
        blocks[kind] = [*blocks.pop(kind, []), (block["fenced"] or block["tagged"] or "").strip()][
            -_MOST_BLOCKS:
        ]
    if not blocks:
        return None
    asked_for = [kind for kind in blocks if kind in prompt.lower()] if len(blocks) > 1 else []
    kind = (asked_for or [*blocks])[-1]
    code = "\n".join(blocks[kind])
    if kind in _SHELLS or "bash" in kind:
        return "bash", {"command": code}
    return ("sql", {"sql": code}) if kind == "sql" else ("python", {"code": code})


def _object_at(text: str) -> dict[str, JsonValue] | None:
    try:
        value, _ = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _may_answer(step: Step, answer: Step) -> bool:
    if answer.role == "assistant":
        return not answer.tool_calls and speaker(answer) != speaker(step)
    return answer.role != "system"


def _is_output(step: Step) -> bool:
    start = step.content[:_EDGE].lstrip(" \n[*#")
    opens = language.pattern("opens_output").match(start.lower()) or _OUTPUT.match(start)
    return step.role == "tool" or bool(opens)


def _as_result(step: Step, request: ToolCall | None) -> Step:
    label = _LABEL.match(step.content)
    output = step.content[label.end() if label else 0 :]
    failed = step.is_error or reads_as_error(output) or bool(_FAILED.search(output))
    named = {"tool_call_id": request.id, "tool_name": request.name} if request else {}
    return step.model_copy(update={"role": "tool", "is_error": failed, **named})
