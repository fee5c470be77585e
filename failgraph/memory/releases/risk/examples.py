"""A few runs behind a forecast, and the tools that its pattern depends on."""

from failgraph.graph_schema import Run
from failgraph.graph_schema.nodes import DiagnosisNode, RunNode, Transcript
from failgraph.memory.releases.risk.forecast import Forecast
from failgraph.memory.stores.protocol import Reader

EXAMPLES = 3


def example_runs(tx: Reader, forecast: Forecast) -> list[RunNode]:
    """The newest runs of the closest config that had the pattern, unless they were pruned."""
    history = forecast.past.history
    causes = [cause.id for cause in history.causes[forecast.pattern_id]]
    tallies = (tally for counts in forecast.sources for tally in counts.tallies)
    for tally in tallies:
        if had := [cause_id for cause_id in causes if cause_id in tally.causes]:
            return tx.find(
                RunNode,
                root_cause_id=max(had, key=lambda cause_id: tally.causes[cause_id].runs),
                tally_id=tally.id,
                order_by="received_at",
                descending=True,
                limit=EXAMPLES,
            )
    return []


def tools_at_fault(tx: Reader, runs: list[RunNode]) -> list[set[str]]:
    """For each run, the tools at its critical step. A cause given in words names no tool of its own."""
    diagnoses = tx.get_many(DiagnosisNode, filter(None, (run.diagnosis_id for run in runs)))
    transcripts = tx.get_many(Transcript, [run.id for run in runs])
    return [_tools_at(transcripts[found.run_id].run, found.step) for found in diagnoses.values()]


def _tools_at(run: Run, index: int | None) -> set[str]:
    steps = [step for step in run.steps if step.index == index]
    return {
        name for step in steps for name in (step.tool_name, *(call.name for call in step.tool_calls)) if name
    }
