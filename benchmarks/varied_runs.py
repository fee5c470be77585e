"""An endless, seeded stream of runs derived from the public ones, no two of them alike.

Each takes a real run, gives it new identifiers, adds a sentence from another customer to its request, and
drops a lookup or an exchange of words. So no text is answered from a cache, and the calls vary too.
"""

import json
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from random import Random

IDENTIFIER = re.compile(r"\b(?:[a-z]+_[a-z]+_\d{4}|(?=[A-Z0-9]*\d)[A-Z][A-Z0-9]{5,7}|\d{10})\b")


def load_sources(data: Path) -> list[dict]:
    files = [*sorted((data / "airline").glob("*.jsonl")), data / "diagnosis" / "retail.jsonl"]
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def release_of(number: int) -> str:
    """Four releases in the first thousand runs, and then one every 2,000."""
    return f"1.{number // 250}" if number < 1000 else f"2.{(number - 1000) // 2000}"


def varied_runs(sources: list[dict], seed: int, failure_share: float) -> Iterator[dict]:
    random = Random(seed)
    pools = {
        outcome: [run for run in sources if run["outcome"] == outcome] for outcome in ("success", "failure")
    }
    said = (message["content"] for run in sources for message in run["messages"] if message["role"] == "user")
    sentences = sorted({s for text in said for s in re.split(r"(?<=[.?!]) ", text or "") if 20 < len(s) < 90})
    for number in count():
        source = random.choice(pools["failure" if random.random() < failure_share else "success"])
        system, *messages = source["messages"]
        messages = _with_new_identifiers(messages, random)
        request = next(message for message in messages if message["role"] == "user")
        request["content"] += f" {random.choice(sentences)}"
        _drop_an_exchange(messages, random)
        yield source | {
            "id": f"{seed}-{number}",
            "release": release_of(number),
            "messages": [system, *messages],
        }


def _with_new_identifiers(messages: list[dict], random: Random) -> list[dict]:
    digits = str.maketrans("123456789", "".join(random.sample("123456789", 9)))
    return json.loads(IDENTIFIER.sub(lambda found: found[0].translate(digits), json.dumps(messages)))


def _drop_an_exchange(messages: list[dict], random: Random) -> None:
    starts = [
        index
        for index, message in enumerate(messages[:-3])
        if index > 2 and message["role"] == "assistant" and len(message.get("tool_calls") or []) <= 1
    ]
    if starts and random.random() < 0.5:
        start = random.choice(starts)
        del messages[start : start + 2]
