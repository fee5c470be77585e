"""Claude Code's PreToolUse hook: `failgraph-hook`. It reads the event on standard input."""

import argparse
import json
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from failgraph.integrations.guard import Advice, Guard, PendingCall, Turn, logger, refusal_text

_Fields = dict[str, Any]

_BLOCKING_EXIT = 2
_RECENT_BYTES = 256 * 1024
_OLDER_CALLS = 200
_LONGEST_OLDER_TEXT = 2_000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """A slip in --fail-closed itself still shows what was meant."""
        fails_closed = any(given.lstrip("-").startswith("fail") for given in sys.argv if given[:1] == "-")
        self.exit(_BLOCKING_EXIT if fails_closed else 1, f"{self.prog}: {message}\n")


def main() -> None:
    parser = _Parser(prog="failgraph-hook", description=__doc__, epilog="The key is FAILGRAPH_API_KEY.")
    parser.add_argument("--agent", default="claude-code", help="the agent's name in Failgraph")
    parser.add_argument("--url", help="the server, in place of FAILGRAPH_URL")
    parser.add_argument("--timeout", type=float, default=2.0, help="seconds to wait for an answer")
    parser.add_argument("--fail-closed", action="store_true", help="refuse a call that cannot be checked")
    given = parser.parse_args()
    try:
        guard = Guard(given.agent, url=given.url, timeout=given.timeout, fail_open=not given.fail_closed)
    except (ValueError, OSError, ImportError) as error:  # the last two from proxy and certificate settings
        parser.error(str(error))
    notices = BufferingHandler(capacity=1_000)
    logger.addHandler(notices)
    with guard:
        try:
            advice = _advice(guard, json.loads(sys.stdin.buffer.read()))
        except Exception as error:  # noqa: BLE001  # a crash exits with 1, which lets the call through
            advice = guard.unanswered(f"the event cannot be read: {type(error).__name__}: {error}")
    logger.removeHandler(notices)
    if output := _output(advice, [record.getMessage() for record in notices.buffer]):
        json.dump(output, sys.stdout)


def _output(advice: Advice, notices: list[str]) -> _Fields:
    """It never answers `allow`, which would skip the user's own permission prompt."""
    # The user does not see what a hook that succeeds writes to standard error.
    output: _Fields = {"systemMessage": f"Failgraph: {'; '.join(notices)}"} if notices else {}
    said = {"additionalContext": " ".join(["Failgraph warns of this call.", *advice.reasons])}
    if advice.decision == "block":
        said = {"permissionDecision": "deny", "permissionDecisionReason": refusal_text(advice)}
    if advice.decision != "allow":
        output["hookSpecificOutput"] = {"hookEventName": "PreToolUse", **said}
    return output


def _advice(guard: Guard, event: _Fields) -> Advice:
    if event["hook_event_name"] != "PreToolUse":
        return Advice("allow")
    call = PendingCall(event.get("tool_use_id"), event["tool_name"], event["tool_input"])
    path = Path(event.get("transcript_path") or "").expanduser()
    own = path.parent / path.stem / "subagents" / f"agent-{event.get('agent_id')}.jsonl"
    path, lines, start = own if own.is_file() else path, [], 0
    if path.is_file():
        with path.open("rb") as file:
            if start := max(0, path.stat().st_size - _RECENT_BYTES):
                tools = guard.looks_back_at(Turn({"messages": []}, "", [call]))
                if tools is None:
                    return guard.unanswered("the server did not say what its rules need")
                lines = _older(file, start, tools, call) if tools else []
                file.seek(file.tell() or start)
            lines += _messages(file.read(_RECENT_BYTES).splitlines())
    use = {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
    # A resumed session's lines carry several ids, which would make several runs.
    session = {"sessionId": event.get("session_id") or "session"}
    lines = [*_before(call, lines), _line("assistant", use)]
    return guard.check("".join(json.dumps(line | session) + "\n" for line in lines).encode(), whole=not start)


def _older(file: BinaryIO, end: int, tools: list[str], call: PendingCall) -> list[_Fields]:
    """Before `end`: the last prompt, and the latest calls to `tools`, with those that share a value apart."""
    values = [*call.arguments.values()] if isinstance(call.arguments, dict) else []
    names = [json.dumps(name).encode() for name in tools]
    related: deque[tuple[int, _Fields]] = deque(maxlen=_OLDER_CALLS)
    others: deque[tuple[int, _Fields]] = deque(maxlen=_OLDER_CALLS)
    prompt: list[tuple[int, _Fields]] = []
    results: dict[str, _Fields] = {}
    waiting: set[str] = set()
    while file.tell() < end and (text := file.readline()):
        is_prompt = b'"user"' in text and b'"tool_result"' not in text
        wanted = [*names, *(call_id.encode() for call_id in waiting)]
        for line in _messages([text] if is_prompt or any(word in text for word in wanted) else []):
            if is_prompt and line.get("type") == "user" and not line.get("isMeta"):
                prompt = [(file.tell(), line)]
            for part in _parts(line):
                if part.get("type") == "tool_use" and part.get("name") in tools:
                    shares = any(value in values for value in part["input"].values())
                    (related if shares else others).append((file.tell(), _short(part, values)))
                    waiting.add(part["id"])
                elif part.get("tool_use_id") in waiting:
                    waiting.remove(part["tool_use_id"])
                    results[part["tool_use_id"]] = _short(part, values)
    lines = []
    for _, found in sorted([*related, *others, *prompt], key=lambda entry: entry[0]):
        lines.append(found if "message" in found else _line("assistant", found))
        lines += [_line("user", results[found["id"]])] if found.get("id") in results else []
    return lines


def _short(value: Any, kept: list[Any]) -> Any:
    """What the pending call repeats stays whole, so that a rule can still tell that it is a repeat."""
    if value in kept:
        return value
    if isinstance(value, dict):
        return {name: _short(item, kept) for name, item in value.items()}
    if isinstance(value, list):
        return [_short(item, kept) for item in value]
    return value[:_LONGEST_OLDER_TEXT] if isinstance(value, str) else value


def _messages(texts: Iterable[bytes]) -> Iterator[_Fields]:
    for text in texts:
        with suppress(ValueError):  # the first line may be cut, and the last half written
            line = json.loads(text)
            if isinstance(line, dict) and isinstance(line.get("message"), dict):
                yield {name: value for name, value in line.items() if name != "toolUseResult"}


def _before(call: PendingCall, lines: list[_Fields]) -> Iterator[_Fields]:
    """The transcript is written late, so it may not have the call yet."""
    for line in lines:
        ids = [part.get("id") for part in _parts(line)]
        if call.id and call.id in ids:
            yield from (_line("assistant", part) for part in _parts(line)[: ids.index(call.id)])
            return
        yield line


def _parts(line: _Fields) -> list[_Fields]:
    content = line["message"].get("content")
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []


def _line(role: str, part: _Fields) -> _Fields:
    return {"type": role, "message": {"role": role, "content": [part]}}


if __name__ == "__main__":
    main()
