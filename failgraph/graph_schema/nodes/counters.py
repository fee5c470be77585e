"""Counts kept beside the graph, so that no answer has to read every run."""

from pydantic import AwareDatetime, Field

from failgraph.graph_schema.base import Record, now
from failgraph.graph_schema.knowledge import Baseline
from failgraph.graph_schema.nodes.node import AgentNode, TeamNode


class CauseCount(Record):
    runs: int = 0
    sure: int = 0
    """Those of the runs whose diagnosis is beyond reasonable doubt."""


class Tally(AgentNode):
    """The runs of one release, config and domain. Pruning leaves it as it is."""

    label = "Tally"

    release: str | None = None
    config_id: str
    model: str | None = None
    domain: str | None = None
    runs: int = 0
    passed: int = 0
    failed: int = 0
    """Reported and inferred failures. The runs that neither passed nor failed have no known outcome."""
    pending: int = 0
    """Runs that wait for their checks or their diagnosis."""
    unexplained: int = 0
    causes: dict[str, CauseCount] = Field(default_factory=dict)
    """By root cause and not by pattern, so that a merge or a split needs no recount."""
    last_seen: AwareDatetime = Field(default_factory=now)


class BaselineNode(AgentNode):
    """The baseline of an agent or of one of its configs, whose id it has."""

    label = "Baseline"

    baseline: Baseline = Field(default_factory=Baseline)


class Usage(TeamNode):
    """What a team spent on the LLM and what memory saved."""

    label = "Usage"

    llm_calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    judged_by_llm: int = 0
    llm_failures: int = 0
    answered_from_memory: int = 0
    llm_calls_saved: int = 0
    sampled: int = 0
    """Known failures that the LLM judged anyway."""
    sample_agreed: int = 0
