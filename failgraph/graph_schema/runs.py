"""One agent run, the same whichever format it was read from."""

import json
from typing import Literal

from pydantic import AwareDatetime, Field, JsonValue

from failgraph.graph_schema.base import DEFAULT_AGENT, Record
from failgraph.graph_schema.taxonomy import Category

Role = Literal["system", "user", "assistant", "tool"]
Outcome = Literal["success", "failure", "unknown"]
OutcomeSource = Literal["sent", "feedback", "person", "review", "sample"]
"""`sent` came with the run. The last three are a person's: `review` on a run that the review queue chose
for being uncertain, and `sample` on one that it drew at random."""


class ToolSpec(Record):
    name: str
    description: str = ""
    parameters: dict[str, JsonValue] | None = None
    """The JSON Schema of the arguments, where the trace has it."""
    read_only: bool | None = None
    """MCP's `readOnlyHint`, where the tool declares it."""
    destructive: bool | None = None
    """MCP's `destructiveHint`."""


class ToolCall(Record):
    id: str | None = None
    name: str
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    malformed_arguments: str | None = None
    """The arguments as the model wrote them, when they are not a JSON object."""

    @property
    def written_arguments(self) -> str:
        return self.malformed_arguments or json.dumps(self.arguments, ensure_ascii=False)


class Step(Record):
    index: int
    """Counted from 1, with the system message."""
    role: Role
    content: str = ""
    agent: str | None = None
    """Which agent spoke, in a run that names its agents."""
    tool_calls: list[ToolCall] = Field(default_factory=list)
    tool_call_id: str | None = None
    tool_name: str | None = None
    """On a tool step, the tool that answered."""
    is_error: bool = False
    finish_reason: str | None = None
    """Why the model stopped, such as `length` or `content_filter`."""
    time: AwareDatetime | None = None
    redacted_values: list[str] = Field(default_factory=list)
    """Arguments of the run's calls that stood here within a redacted value, as a user name in an address."""


class GivenDiagnosis(Record):
    """A verdict from a person or another tool."""

    root_cause: str = Field(min_length=1)
    key: str | None = None
    """Within a team, equal keys share a pattern and different keys never merge unasked."""
    step: int | None = Field(default=None, ge=1)
    category: Category | None = None
    mechanism: str | None = None
    """What went wrong, in a few words that fit any agent."""


class ExpectedCall(Record):
    name: str
    arguments: dict[str, JsonValue] = Field(default_factory=dict)


class Expected(Record):
    """An evaluation's answer key."""

    tool_calls: list[ExpectedCall] | None = None
    """None means unknown, and an empty list that nothing should have been changed."""
    answer: str | None = None


class RunUsage(Record):
    input_tokens: int | None = Field(default=None, ge=0)
    output_tokens: int | None = Field(default=None, ge=0)
    cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)


class Turn(Record):
    """One of the traces that a run was made of, with what that trace said for itself."""

    trace_id: str
    steps: int = 0
    """How many of the run's steps it added."""
    length: int
    """How many it had, with the history that its prompts repeated."""
    digest: str
    outcome: Outcome = "unknown"
    feedback: Outcome = "unknown"
    """What a thumb said of this turn. It overrules `outcome`."""
    crashed: bool = False
    evidence: str | None = None
    usage: RunUsage | None = None
    incomplete: bool = False
    started_at: AwareDatetime | None = None
    ended_at: AwareDatetime | None = None

    @property
    def verdict(self) -> Outcome:
        """What was said of the turn. A crash is not that: a later turn may make it good."""
        if self.feedback != "unknown":
            return self.feedback
        return "unknown" if self.crashed else self.outcome


class Run(Record):
    external_id: str | None = None
    """The caller's id for the run."""
    content_id: str = ""
    """Stands in for a missing id: a digest of the messages before redaction and of which repeat this is."""
    agent: str = DEFAULT_AGENT
    release: str | None = None
    model: str | None = None
    domain: str | None = None
    config: str | None = None
    """A name that identifies the agent's config in place of its model, prompt and tools."""
    task: str | None = None
    """Names the task, the same in every release and trial."""
    session: str | None = None
    user: str | None = None
    """The end user's id."""
    environment: str | None = None
    tags: dict[str, str] = Field(default_factory=dict)
    expected: Expected | None = None
    evidence: str | None = None
    """Text that the agent never saw. Like `expected`, it is for diagnosis alone, since live runs lack it."""
    usage: RunUsage | None = None
    incomplete: bool = False
    """The trace lost steps or their content, so nothing may be concluded from what is missing."""
    outcome: Outcome = "unknown"
    steps: list[Step]
    turns: list[Turn] = Field(default_factory=list)
    """Its traces in order, where more of them may come or one may change. Otherwise empty."""
    tools: list[ToolSpec] = Field(default_factory=list)
    """Empty means unknown."""
    started_at: AwareDatetime | None = None
    ended_at: AwareDatetime | None = None
    diagnosis: GivenDiagnosis | None = None
    format: str = "native"
    place: str = ""
    """Where the run was read, such as `runs.jsonl line 3`."""
    notes: list[str] = Field(default_factory=list)
    """What the reader dropped or could not find."""

    @property
    def failed_turn(self) -> range | None:
        """The step indexes of the first turn that a thumb or a score failed, in a run of several."""
        start = 1
        for turn in self.turns if len(self.turns) > 1 else ():
            if turn.verdict == "failure" and turn.steps:
                return range(start, start + turn.steps)
            start += turn.steps
        return None

    @property
    def system_prompt(self) -> str:
        """The instructions that open the run."""
        opening = []
        for step in self.steps:
            if step.role != "system":
                break
            opening.append(step.content)
        return "\n".join(opening)


class Rejection(Record):
    """A part of the input that could not be used."""

    place: str
    detail: str
    reason: Literal["invalid", "too_large", "conflict"] = "invalid"
