"""How much a team's memory holds, and what it has saved."""

from failgraph.graph_schema import Record
from failgraph.graph_schema.nodes import Agent, FixNode, RootCause, Tally, Usage
from failgraph.memory.stores import Reader
from failgraph.memory.usage import load_usage


class Stats(Record):
    agents: int
    runs: int
    failed: int
    unexplained: int
    pending: int
    patterns: int
    fixes: int
    answered_from_memory: int
    judged_by_llm: int
    llm_failures: int
    llm_calls: int
    llm_calls_saved: int
    """Two for each failure that memory answered while an LLM was set."""
    prompt_tokens: int
    completion_tokens: int
    sampled: int
    """Known failures that the LLM judged anyway."""
    sample_agreed: int
    """Those of them that the LLM put in the same pattern as memory."""


def read_stats(tx: Reader, team: str) -> Stats:
    tallies, usage = tx.find(Tally, team=team), load_usage(tx, team)
    return Stats(
        agents=tx.count(Agent, team=team),
        runs=sum(tally.runs for tally in tallies),
        failed=sum(tally.failed for tally in tallies),
        unexplained=sum(tally.unexplained for tally in tallies),
        pending=sum(tally.pending for tally in tallies),
        patterns=len({cause.pattern_id for cause in tx.find(RootCause, team=team)}),
        fixes=tx.count(FixNode, team=team),
        **{field: getattr(usage, field) for field in Stats.model_fields.keys() & Usage.model_fields.keys()},
    )
