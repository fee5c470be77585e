"""The models here are scripts. They test the plumbing and the verdict's logic, and no real model."""

import json
import re

import pytest

from failgraph import Failgraph
from tests.act.conftest import PROMPT, TOOLS, teach  # noqa: F401
from tests.made_up import CURE, guessed, passed
from tests.scripted_llm import ScriptedLlm

CURED = f"{PROMPT}\n{CURE}"


def calling(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]}


def hotel_model(request):
    """Makes up a booking, though never the recorded one, unless it has been told the cure."""
    messages = request["messages"]
    if messages[-1]["role"] == "tool":
        return calling("cancel_booking", booking=json.loads(messages[-1]["content"])["booking"])
    if CURE in json.dumps([messages[0], request.get("tools")]):
        return calling("find_booking", guest="Ada Stone")
    return calling("cancel_booking", booking="BK-12345")


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    runs = [(guessed if n < 4 else passed)(n, tools=TOOLS, prompt=PROMPT) for n in range(10)]
    with Failgraph(tmp_path_factory.mktemp("store")) as service:
        return service.patterns.cases(service.ingest(runs).runs[0].diagnosis.pattern_id)


@pytest.fixture
def llm(monkeypatch):
    """Writes its `edits` in turn, and marks each continuation by its `mark`. Ask for a store first."""

    def answer(request):
        if request.prompt.startswith("You mend"):
            return server.edits.pop(0) if len(server.edits) > 1 else server.edits[0]
        found = (re.match(r"(\d+)\. (.*)", line) for line in request.section("Continuations"))
        marks = [{"number": int(one[1]), "reason": "Scripted.", "mark": server.mark(one[2])} for one in found]
        return {"marks": marks}

    with ScriptedLlm() as server:
        server.answers["reading"], server.edits = answer, [{"text": CURE, "line": 3}]
        server.mark = lambda text: "repeat" if "BK-12345" in text else "unclear"
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        yield server
