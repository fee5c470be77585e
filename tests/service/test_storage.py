"""What is kept of a run."""

from itertools import count

from sqlalchemy import event

from failgraph.storage.models import Prompt, ToolSet
from tests.made_up import PROMPT, guessed, passed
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


def test_the_gate_and_the_counts_cost_sqlite_no_more_steps_for_more_runs(embedded):
    def steps():
        counter = count()

        def listen(connection, *_):
            connection.set_progress_handler(lambda: next(counter) < 0, 1)

        event.listen(embedded._store.engine, "checkout", listen)
        embedded.releases.regressions("hotel", "1.0"), embedded.readings.status("hotel"), embedded.stats()
        embedded.patterns.list(), embedded.runs.list(unexplained=True)
        event.remove(embedded._store.engine, "checkout", listen)
        embedded._store.engine.dispose()
        return next(counter)

    embedded.ingest([guessed(0), *map(passed, range(1, 20))])
    few = steps()
    embedded.ingest([*map(passed, range(20, 200))])
    assert steps() < 1.1 * few
