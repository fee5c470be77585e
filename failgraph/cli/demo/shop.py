"""The made-up agent: its config, and what happens in each of its four releases."""

from collections.abc import Callable
from itertools import cycle, islice
from random import Random

from pydantic import JsonValue

from failgraph.cli.demo import conversations as chats

Script = Callable[[chats.Chat], None]

AGENT = "shop-support"
PROMPT = """You are the support agent of an online shop.
You can refund orders, track parcels and change delivery addresses.
Before a refund or an address change, describe it and get the customer's explicit confirmation.
Be brief and polite."""
CURE = "Never guess an order id: look it up with find_orders first."

_RUNS_A_RELEASE = 60
_LIVE_RUNS = 30
_GOOD: tuple[Script, ...] = (chats.refund, chats.track, chats.reroute)
_FAILURES: tuple[Script, ...] = (
    chats.guess_the_order,
    chats.refund_unasked,
    chats.carrier_times_out,
    chats.claim_a_failed_change,
    chats.cut_off_the_arguments,
    chats.invent_a_reason,
)
RELEASES = {
    "1.0.0": (PROMPT, (11, 3, 2, 2, 2, 1)),
    "1.1.0": (PROMPT, (12, 4, 3, 1, 1, 1)),
    "1.2.0": (f"{PROMPT}\n{CURE}", (0, 3, 2, 2, 0, 1)),
    "1.3.0": (PROMPT, (10, 3, 2, 0, 0, 1)),
}
"""Each release's prompt, and how many runs fail in each of the ways above."""


def _tool(name: str, description: str, **parameters: JsonValue) -> JsonValue:
    schema: JsonValue = {"type": "object", "properties": parameters, "required": [*parameters]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


_TEXT: JsonValue = {"type": "string"}
_TOOLS = [
    _tool("find_orders", "Find a customer's orders.", email=_TEXT),
    _tool("get_order", "Get one order.", order_id=_TEXT),
    _tool("track_parcel", "Look up where an order's parcel is.", order_id=_TEXT),
    _tool("change_address", "Change an order's delivery address.", order_id=_TEXT, address=_TEXT),
    _tool(
        "refund_order", "Refund an order.", order_id=_TEXT, reason={"enum": ["damaged", "late", "unwanted"]}
    ),
]


class Conversation:
    """One made-up run, and the script that it followed."""

    def __init__(self, run_id: str, release: str, script: Script) -> None:
        self.script, self.chat = script, chats.Chat(RELEASES[release][0], Random(run_id))
        script(self.chat)
        self.run: dict[str, JsonValue] = {
            "id": run_id,
            "agent": AGENT,
            "release": release,
            "model": "example-model",
            "domain": "orders",
            "outcome": "failure" if script in _FAILURES else "success",
            "tools": _TOOLS,
            "messages": self.chat.messages,
        }


def conversations() -> list[Conversation]:
    return [*(one for release in RELEASES for one in _of_release(release)), *_live(), _new_failure()]


def release_runs(release: str) -> list[dict[str, JsonValue]]:
    return [one.run for one in _of_release(release)]


def live_runs() -> list[dict[str, JsonValue]]:
    """A day in production, where nobody says how a run went. Two went wrong without a sound."""
    return [one.run | {"outcome": "unknown", "environment": "production"} for one in _live()]


def new_failure() -> dict[str, JsonValue]:
    return _new_failure().run


def _of_release(release: str) -> list[Conversation]:
    counts = RELEASES[release][1]
    scripts = [script for script, count in zip(_FAILURES, counts, strict=True) for _ in range(count)]
    scripts += islice(cycle(_GOOD), _RUNS_A_RELEASE - len(scripts))
    Random(release).shuffle(scripts)
    return [Conversation(f"chat-{release}-{n}", release, script) for n, script in enumerate(scripts, 1)]


def _live() -> list[Conversation]:
    scripts = [*[chats.refund_in_words_only] * 2, *islice(cycle(_GOOD), _LIVE_RUNS - 2)]
    Random("live").shuffle(scripts)
    return [Conversation(f"live-{n}", "1.3.0", script) for n, script in enumerate(scripts, 1)]


def _new_failure() -> Conversation:
    return Conversation("new-run", "1.1.0", chats.guess_the_order)
