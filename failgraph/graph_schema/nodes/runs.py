"""What happened: runs, their text, their checks and their diagnoses."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Literal

from pydantic import AwareDatetime, Field, computed_field

from failgraph.graph_schema.base import now
from failgraph.graph_schema.constraints import ValidationLog
from failgraph.graph_schema.nodes.node import AgentNode, Link
from failgraph.graph_schema.runs import Outcome, OutcomeSource, Run, ToolSpec
from failgraph.graph_schema.verdicts import Verdict

Stage = Literal["stored", "checked", "done"]

_WORD = re.compile(r"[^\W_]+")
_SEARCHED_WORDS = 300
_SEARCHED_CHARACTERS = 20_000


class RunNode(AgentNode):
    """A run without its text, cheap to list."""

    label = "Run"
    indexes = (
        ("team", "received_at"),
        ("team", "agent", "received_at"),
        ("team", "agent", "release", "received_at"),
        ("team", "external_id"),
        ("team", "session"),
        ("team", "agent", "task", "outcome", "received_at"),
        ("team", "outcome", "received_at"),
        ("team", "failed", "received_at"),
        ("team", "agent", "failed", "received_at"),
        ("team", "unexplained", "received_at"),
        ("team", "agent", "unexplained", "received_at"),
        ("team", "agent", "outcome", "received_at"),
        ("root_cause_id", "received_at"),
        ("root_cause_id", "tally_id", "received_at"),
        ("stage", "received_at"),
        ("postponed_at",),
        ("team", "agent", "reading_priority"),
        ("reading_priority",),
    )
    links = (
        Link("release_id", "IN_RELEASE", "Release"),
        Link("task_id", "OF_TASK", "Task"),
        Link("domain_id", "IN_DOMAIN", "TaskDomain"),
        Link("config_id", "USED", "AgentConfig"),
    )

    external_id: str | None = None
    release: str | None = None
    model: str | None = None
    domain: str | None = None
    task: str | None = None
    session: str | None = None
    environment: str | None = None
    tags: dict[str, str] = Field(default_factory=dict)
    outcome: Outcome = "unknown"
    outcome_source: OutcomeSource = "sent"
    inferred_failure: bool = False
    failure_probability: float | None = None
    """The detector's estimate, made without knowing this run's outcome. None until the run is scored."""
    step_count: int = 0
    costs: dict[str, int] = Field(default_factory=dict)
    """What the run is known to have taken beside steps, in the units of `Tally.costs`."""
    tools_called: list[str] = Field(default_factory=list)
    request_hash: int | None = None
    """A SimHash of the request's words, so that a shift in what is asked shows in the tallies."""
    started_at: AwareDatetime | None = None
    request: str | None = None
    """The start of what the user asked. None for a run of format 1."""
    received_at: AwareDatetime = Field(default_factory=now)
    release_id: str | None = None
    task_id: str | None = None
    domain_id: str | None = None
    config_id: str
    tally_id: str
    version: int = 1
    """Grows with each update, so that work on an older version is not saved over it."""
    stage: Stage = "stored"
    claimed_by: str | None = None
    claimed_until: AwareDatetime | None = None
    """Until then, one worker is busy with this run and the others leave it alone."""
    attempts: int = 0
    """How often it has been claimed since it was last finished."""
    error: str | None = None
    """Why it was set aside unchecked."""
    reading_priority: int | None = None
    """Set while the run waits to be read. The highest goes first."""
    postponed_at: AwareDatetime | None = None
    """When the LLM was last found to be down. The run has the rules' verdict, and is judged again later."""
    diagnosis_id: str | None = None
    root_cause_id: str | None = None
    sure: bool = False
    unexplained: bool = False

    @computed_field  # type: ignore[prop-decorator]
    @property
    def failed(self) -> bool:
        return self.outcome == "failure" or self.inferred_failure


class PrunedRun(AgentNode):
    """Marks a run that only its tally still counts, so that sending it again does not count it twice."""

    label = "PrunedRun"


class Prompt(AgentNode):
    """The system messages that open a run, kept once for all the runs that have them."""

    label = "Prompt"
    compressed = True

    texts: list[str]


class ToolSet(AgentNode):
    label = "ToolSet"
    compressed = True

    tools: list[ToolSpec]


class Transcript(AgentNode):
    """The redacted run, without the prompt and the tools that it names. It has its `RunNode`'s id."""

    label = "Transcript"
    indexes = (("team", "agent"), ("prompt_id",), ("tool_set_id",))
    compressed = searchable = True

    run: Run
    prompt_id: str | None = None
    tool_set_id: str | None = None

    def terms(self) -> Iterator[str]:
        """The run's first distinct words, with what people said before what tools returned."""
        run = self.run
        texts = [
            *(run.external_id or "", run.task or "", run.session or "", *run.tags.values()),
            *(step.content for step in run.steps if step.role == "user" or step.is_error),
            *(f"{call.name} {call.written_arguments}" for step in run.steps for call in step.tool_calls),
            *(step.content for step in reversed(run.steps) if step.role == "assistant"),
            *(step.content for step in run.steps if step.role == "tool"),
        ]
        yield from (f"team {self.team}", f"agent {self.agent}")
        yield from islice(dict.fromkeys(search_words(" ".join(texts))), _SEARCHED_WORDS)


def search_words(text: str) -> list[str]:
    return _WORD.findall(text[:_SEARCHED_CHARACTERS].casefold())


class Validation(AgentNode):
    """A run's validation log. It has its `RunNode`'s id."""

    label = "Validation"
    compressed = True

    log: ValidationLog
    facts: list[str] = Field(default_factory=list)
    """What it added to the baselines, under this config and outcome, so that it can be taken back."""
    config_id: str
    outcome: Outcome


class DiagnosisNode(AgentNode, Verdict):
    label = "Diagnosis"
    indexes = (("team", "agent"), ("run_id",), ("root_cause_id", "current", "source"), ("twin_id",))
    links = (
        Link("run_id", "OF", "Run"),
        Link("category", "CLASSIFIED_AS", "FailureCategory"),
        Link("root_cause_id", "CAUSED_BY", "RootCause"),
        Link("cited_ids", "CITES", "Constraint"),
    )

    run_id: str
    root_cause_id: str | None = None
    twin_id: str | None = None
    """The passed run that its contrast quotes."""
    description: str | None = None
    """The failure in a line, as it was embedded."""
    vector: bytes = b""
    """Its embedding, where no root cause holds it."""
    cited_ids: list[str] = Field(default_factory=list)
    current: bool = True
    """False once a later diagnosis of the run has replaced it."""
    author: str | None = None
    created_at: AwareDatetime = Field(default_factory=now)
