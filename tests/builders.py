"""Short ways to write made-up runs."""

import json

from failgraph.checks import check_run
from failgraph.detection import Detector, Extraction
from failgraph.graph_schema import Knowledge, Run, Step, ToolCall


def system(text):
    return [{"role": "system", "content": text}]


def user(text):
    return [{"role": "user", "content": text}]


def say(text, agent=None):
    return [{"role": "assistant", "content": text, "agent": agent}]


def call(name, arguments=None, result="ok", error=False):
    """A tool call and its result."""
    content = result if isinstance(result, str) else json.dumps(result)
    return [
        {"role": "assistant", "tool_calls": [ToolCall(name=name, arguments=arguments or {})]},
        {"role": "tool", "content": content, "tool_name": name, "is_error": error},
    ]


def make_run(*turns, **facts):
    fields = [step for turn in turns for step in turn]
    return Run(steps=[Step(index=index, **step) for index, step in enumerate(fields, 1)], **facts)


def is_inferred_failure(analysis):
    """With no outcome, in an empty store."""
    return Detector().score(Extraction(analysis, check_run(analysis, Knowledge())).observed).failed
