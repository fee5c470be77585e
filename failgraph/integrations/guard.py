"""Ask a Failgraph server about an agent's next call. The adapters for each framework build on this."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Self

import httpx2

from failgraph.integrations.connection import connect

logger = logging.getLogger(__name__)

_UNREADABLE = (400, 413, 422)
"""What a model writes can cause these, so they must not open a way round the rules."""


class Advice(NamedTuple):
    decision: Literal["allow", "warn", "block"]
    reasons: Sequence[str] = ()


class PendingCall(NamedTuple):
    id: str | None
    name: str
    arguments: object


class Turn(NamedTuple):
    """A model's message, up to the call in question."""

    run: Mapping[str, Any]
    """With the `messages` before it."""
    text: str
    calls: Sequence[PendingCall]

    def as_run(self) -> dict[str, Any]:
        calls = [call._asdict() for call in self.calls]
        message = {"role": "assistant", "content": self.text, "tool_calls": calls}
        return {**self.run, "messages": [*self.run["messages"], message]}


class _NoAnswer(Exception):
    pass


class _Unreadable(_NoAnswer):
    pass


class Guard:
    """`url` and `key` default to FAILGRAPH_URL and FAILGRAPH_API_KEY. A read key is enough.

    With no answer in `timeout` seconds, a call goes ahead if `fail_open`, and is otherwise refused.
    A warning is logged. With `hold_warnings` the agent is told instead, and may then make the same call.
    """

    def __init__(
        self,
        agent: str,
        *,
        url: str | None = None,
        key: str | None = None,
        timeout: float = 2.0,
        fail_open: bool = True,
        hold_warnings: bool = False,
    ) -> None:
        if not agent.strip():
            raise ValueError("name the agent as its stored runs do")
        if not 0 < timeout <= 600:
            raise ValueError("the timeout must be above 0 and at most 600 seconds")
        self._agent, self._fail_open, self._hold_warnings = agent, fail_open, hold_warnings
        self._http = connect(url, key, timeout)

    def check(self, run: Mapping[str, Any] | bytes, *, last_call: bool = False, whole: bool = True) -> Advice:
        """On the call or reply that a run ends with. The run may be in any format that the server reads.

        With `last_call`, the message's other calls count as made. `whole` is whether the history is.
        """
        try:
            result = self._ask(run, last_call=last_call)
        except _NoAnswer as error:
            return self.unanswered(str(error), fail_open=not isinstance(error, _Unreadable))
        if not result["checked"] and result["decision"] != "block":
            if (advice := self.unanswered(result["notes"][0])).decision == "block":
                return advice
        else:
            for note in result["notes"]:
                logger.warning("the guard notes: %r", note)
        for objection in result["shadowed"]:
            logger.info("%s would have blocked: %r", objection["rule_id"], objection["reason"])
        # On a part of the history, a check would call a value made up whose source was cut off.
        found = zip(result["reasons"], result["objections"], strict=True)
        reasons = [reason for reason, objection in found if whole or objection["source"] != "check"]
        return Advice(result["decision"] if reasons else "allow", reasons)

    def looks_back_at(self, turn: Turn) -> list[str] | None:
        """The tools whose earlier calls the rules on this turn need. None if the server does not say."""
        with suppress(_NoAnswer):
            return [*self._ask(turn.as_run(), dry_run=True)["looks_back_at"]]
        return None

    def unanswered(self, why: str, *, fail_open: bool = True) -> Advice:
        goes_ahead = fail_open and self._fail_open
        outcome = "goes ahead unchecked" if goes_ahead else "is refused"
        logger.warning("the guard gave no answer, so the step %s: %s", outcome, why)
        return Advice("allow") if goes_ahead else Advice("block", ["It cannot be checked right now."])

    def refusal(self, turn: Turn, *, whole: bool = True) -> str | None:
        """What to give the agent in place of its last call's result, or None if the call may go ahead."""
        advice, call = self.check(turn.as_run(), last_call=True, whole=whole), turn.calls[-1]
        if advice.decision == "warn" and self._hold_warnings and whole:
            # The history itself records that a call was held, so nothing is kept between calls.
            mark = f"(warning {_digest(call)})"
            if mark not in repr(turn.run["messages"]):
                return f"{refusal_text(advice)} If the call is right, make it again as it is. {mark}"
        if advice.decision == "warn":
            logger.warning("the guard warns of a call to %s: %r", call.name, " ".join(advice.reasons))
        return refusal_text(advice) if advice.decision == "block" else None

    async def arefusal(self, turn: Turn, *, whole: bool = True) -> str | None:
        return await asyncio.to_thread(self.refusal, turn, whole=whole)

    def _ask(self, run: Mapping[str, Any] | bytes, **options: bool) -> dict[str, Any]:
        try:
            body = run if isinstance(run, bytes) else json.dumps(run, default=str).encode()
        except (ValueError, TypeError, RecursionError) as error:
            raise _Unreadable(f"the run is not JSON: {error}") from None
        try:
            response = self._http.post(
                "/api/v1/guard", params={"agent": self._agent, **options}, content=body
            )
            if not response.is_success:
                refusal = _Unreadable if response.status_code in _UNREADABLE else _NoAnswer
                raise refusal(f"the server answered {response.status_code}: {response.text[:200]!r}")
            answer = response.json()
            if answer["errors"]:
                raise _Unreadable(f"the server cannot read the run: {answer['errors'][0]['detail']!r}")
            return dict(answer["results"][-1])
        except (httpx2.HTTPError, ValueError, LookupError, TypeError) as error:
            raise _NoAnswer(f"{type(error).__name__}: {error}") from None

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def calls_up_to(call: PendingCall, listed: list[PendingCall]) -> list[PendingCall]:
    """Some providers give a message's calls one id, or none. Of equal calls, each then counts as the last."""
    equal = [number for number, one in enumerate(listed) if one == call]
    named = (number for number, one in enumerate(listed) if one.id == call.id)
    return [*listed[: equal[-1] if equal else next(named, None)], call]


def refusal_text(advice: Advice) -> str:
    """It opens as an error, so that no later rule counts the call as made."""
    return " ".join(["Error: this call was not made.", *advice.reasons])


def validated(arguments: dict[str, Any], validate: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
    """The arguments after the tool's own validators, which may trim or rewrite a value.

    One that they turn into an object, such as a date, stays as the model wrote it.
    """
    try:
        values = dict(validate(arguments))
    except Exception:  # noqa: BLE001  # the tool will never get these
        return arguments
    if len(values) == 1 and values.keys().isdisjoint(arguments):  # one model holds them all
        values = getattr(next(iter(values.values())), "__dict__", {})
    return {name: _plain(values.get(name, value), value) for name, value in arguments.items()}


def _plain(value: Any, written: Any) -> Any:
    if isinstance(written, dict):
        fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        return {name: _plain(fields.get(name, item), item) for name, item in written.items()}
    if isinstance(written, list) and isinstance(value, list):
        return [*map(_plain, value, written)] if len(value) == len(written) else written
    return value if type(value) in (str, int, float, bool) else written


def _digest(call: PendingCall) -> str:
    """The same however a model orders or spaces the arguments."""
    arguments = call.arguments
    with suppress(ValueError, TypeError):
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        arguments = json.dumps(arguments, sort_keys=True, default=str)
    return hashlib.sha256(ascii([call.name, arguments]).encode()).hexdigest()[:8]
