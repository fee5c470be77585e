"""Counts kept beside the graph, so that no answer has to read every run."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from failgraph.graph_schema.base import Record, now
from failgraph.graph_schema.knowledge import Baseline
from failgraph.storage.columns import Json, references
from failgraph.storage.models.base import AgentNode, TeamNode


class CauseCount(Record):
    runs: int = 0
    sure: int = 0
    """Those of the runs whose diagnosis is beyond reasonable doubt."""
    inferred: int = 0
    """Those of the runs that have no outcome."""


class Sums(Record):
    """Enough for a mean and a variance. Whole numbers, so that taking a run out leaves no remainder."""

    runs: int = 0
    total: int = 0
    squares: int = 0


class RunCounter(AgentNode):
    """What every tally counts. Pruning leaves it as it is."""

    __abstract__ = True

    environment: Mapped[str | None] = mapped_column(default=None)
    runs: Mapped[int] = mapped_column(default=0)
    passed: Mapped[int] = mapped_column(default=0)
    failed: Mapped[int] = mapped_column(default=0)
    """Confirmed and inferred failures. The runs that neither passed nor failed have no known outcome."""
    inferred: Mapped[int] = mapped_column(default=0)
    """Those of the failures that have no outcome."""
    pending: Mapped[int] = mapped_column(default=0)
    """Runs that wait for their checks or their diagnosis."""
    causes: Mapped[dict[str, CauseCount]] = mapped_column(Json(dict[str, CauseCount]), default_factory=dict)
    """By root cause and not by pattern, so that a merge or a split needs no recount."""


class RateCounter(RunCounter):
    """Also counts what it takes to estimate a failure rate when outcomes are missing."""

    __abstract__ = True

    unexplained: Mapped[int] = mapped_column(default=0)
    reviews: Mapped[dict[str, int]] = mapped_column(Json(dict[str, int]), default_factory=dict)
    """Outcomes that people gave to runs `sampled` at random or `chosen`, as in `sampled_failure`.

    `read_failure` and the like are the LLM's, of pruned runs in its random sample.
    """
    last_seen: Mapped[datetime] = mapped_column(default_factory=now)


class Tally(RateCounter):
    """The runs of one release, environment, config and domain."""

    __tablename__ = "tallies"
    label = "Tally"
    indexes = (("team", "agent", "release"), ("config_id",))

    release: Mapped[str | None] = mapped_column(default=None)
    config_id: Mapped[str] = mapped_column(references("configs"))
    model: Mapped[str | None] = mapped_column(default=None)
    domain: Mapped[str | None] = mapped_column(default=None)
    costs: Mapped[dict[str, Sums]] = mapped_column(Json(dict[str, Sums]), default_factory=dict)
    """`steps`, `tokens`, `cost` in millionths and `time` in milliseconds."""
    tools: Mapped[dict[str, int]] = mapped_column(Json(dict[str, int]), default_factory=dict)
    """The runs that called each tool and are not known to have failed."""


class DayTally(RateCounter):
    """The runs of one environment that started on one day, in UTC, whatever their release."""

    __tablename__ = "day_tallies"
    label = "DayTally"
    indexes = (("team", "agent", "day"),)

    day: Mapped[str]
    """As `2026-03-01`."""


class TaskTally(RunCounter):
    """The trials of one task in one release and environment."""

    __tablename__ = "task_tallies"
    label = "TaskTally"
    indexes = (("team", "agent", "release", "task_hash"),)

    release: Mapped[str | None] = mapped_column(default=None)
    task: Mapped[str]
    task_hash: Mapped[str]
    """In this order, the first so many tasks are the same random sample in every release."""
    tools: Mapped[dict[str, int]] = mapped_column(Json(dict[str, int]), default_factory=dict)
    """The trials that called each tool."""


class BaselineNode(AgentNode):
    """The baseline of an agent or of one of its configs, whose id it has."""

    __tablename__ = "baselines"
    label = "Baseline"

    baseline: Mapped[Baseline] = mapped_column(Json(Baseline), default_factory=Baseline)


class Usage(TeamNode):
    """What a team spent on the LLM and what memory saved."""

    __tablename__ = "llm_usage"
    label = "Usage"

    llm_calls: Mapped[int] = mapped_column(default=0)
    prompt_tokens: Mapped[int] = mapped_column(default=0)
    completion_tokens: Mapped[int] = mapped_column(default=0)
    judged_by_llm: Mapped[int] = mapped_column(default=0)
    llm_failures: Mapped[int] = mapped_column(default=0)
    answered_from_memory: Mapped[int] = mapped_column(default=0)
    llm_calls_saved: Mapped[int] = mapped_column(default=0)
    sampled: Mapped[int] = mapped_column(default=0)
    """Known failures that the LLM judged anyway."""
    sample_agreed: Mapped[int] = mapped_column(default=0)
