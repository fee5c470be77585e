"""What is kept of a run."""

from failgraph.storage.models import Prompt, ToolSet
from tests.made_up import PROMPT, passed
from tests.stored import all_nodes

TOOLS = [{"type": "function", "function": {"name": "find_booking", "description": "Find a booking."}}]


def test_a_prompt_and_tools_are_kept_once_and_go_with_their_last_run(graph, store_location):
    def kept():
        nodes = all_nodes(store_location)
        return sorted(prompt.texts for prompt in nodes[Prompt]), len(nodes[ToolSet])

    graph.ingest([passed(1, tools=TOOLS), passed(2, tools=TOOLS), passed(3, prompt="Mine.")])
    assert kept() == ([["Mine."], [PROMPT]], 1)

    graph.runs.delete("r1")
    graph.runs.delete("r3")
    assert kept() == ([[PROMPT]], 1)
    left = graph.runs.get("r2")
    assert (left.steps[0].content, left.tools[0].description) == (PROMPT, "Find a booking.")

    graph.runs.delete("r2")
    assert kept() == ([], 0)
