"""The check that a run reached its end."""

from collections.abc import Iterator

from failgraph.diagnosis.checks.check import Check
from failgraph.diagnosis.reading.endings import loose_end
from failgraph.diagnosis.reading.timeline import Timeline
from failgraph.diagnosis.reading.wording import opening
from failgraph.graph_schema import Category, Evaluation, Evidence


class RunIsNotCutShort(Check):
    id = "run_is_not_cut_short"
    kind = "execution"
    category = Category.SYSTEM_FAILURE
    guard = "The run has ended."
    assertion = "No call, result, reply or go-ahead is left waiting."
    title = "The run stops {subject}"
    fix = "Look for a turn, token or time limit in the harness, and let the agent finish its work."
    prior = 0.7

    def evaluate(self, timeline: Timeline) -> Iterator[Evaluation]:
        if timeline.partial or not timeline.run.steps:
            return
        if (loose := loose_end(timeline)) is None:
            yield self.passed()
            return
        step = loose.step
        quote = step.tool_calls[0].name if step.tool_calls else opening(step.content)
        evidence = [Evidence(step=step.index, quote=quote)]
        yield self.violated(step.index, f"The run stops {loose.moment}.", evidence, subject=loose.moment)
