"""Improve the largest pattern of the airline runs, once, with one model as the agent, writer and reader.

    FAILGRAPH_LLM_MODEL=... python -m benchmarks.improve AIRLINE_FOLDER

The runs are stored with their scripted labels and with no LLM. Only releases that list their tools are used.
The agent's turn is asked for as text, so the endpoint needs no tool calling. It takes at most 75 requests.
"""

import argparse
import json
import os
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

from failgraph import Failgraph, improve
from failgraph.llm import LlmSettings
from failgraph.llm.endpoint import Endpoint

FORMAT = """Write the assistant's next message in the conversation, as that assistant, and nothing else.
Reply with JSON: {"content": "text to the user, or empty", "calls": [{"name": "TOOL", "arguments": {}}]}."""


def labelled_runs(folder):
    labels = json.loads((folder / "labels.json").read_bytes())
    for path in sorted(folder.glob("*.jsonl")):
        for run in map(json.loads, path.read_bytes().splitlines()):
            if run.get("tools"):
                yield run | {name: labels[run["id"]][name] for name in ("task", "diagnosis")}


def as_agent(endpoint):
    def respond(request):
        system, *rest = request["messages"]
        tools = "\n".join(json.dumps(tool["function"]) for tool in request["tools"])
        messages = [
            {"role": "system", "content": f"{system['content']}\n\n# Tools\n{tools}\n\n{FORMAT}"},
            {"role": "user", "content": "\n".join(map(json.dumps, rest))},
        ]
        text = endpoint.complete({"messages": messages}).choices[0].message.content
        try:
            reply = json.JSONDecoder(strict=False).raw_decode(text[text.index("{") :])[0]
        except ValueError:
            return text
        calls = [{"type": "function", "function": call} for call in reply.get("calls") or []]
        return {"content": reply.get("content") or "", "tool_calls": calls}

    return respond


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=12)
    parser.add_argument("--passed", type=int, default=7)
    parser.add_argument("--trials", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=2)
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as store, closing(Endpoint(LlmSettings())) as endpoint:
        with mock.patch.dict(os.environ, FAILGRAPH_LLM_MODEL=""):
            graph = Failgraph(store)
        with graph:
            graph.ingest([*labelled_runs(options.pop("folder"))])
            pattern = max(graph.patterns.list().patterns, key=lambda one: one.runs)
            print(f"{pattern.title}: {pattern.runs} runs", flush=True)
            found = improve(
                graph,
                pattern.id,
                respond=as_agent(endpoint),
                workers=32,
                on_budget=lambda budget: print(f"At most {budget}", flush=True),
                **options,
            )
    print(f"{found.headline}. {found.summary}", found.diff, *found.evidence(), sep="\n")
    for attempt in found.attempts:
        print(f"{attempt.edit}\n  {attempt.result}")


if __name__ == "__main__":
    main()
