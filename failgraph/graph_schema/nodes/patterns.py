"""Why runs failed: root causes, the patterns that group them, and the taxonomy above those."""

from pydantic import AwareDatetime, Field

from failgraph.graph_schema.base import Record, now
from failgraph.graph_schema.nodes.node import Link, Node, TeamNode
from failgraph.graph_schema.taxonomy import Category
from failgraph.graph_schema.verdicts import Certainty, Fingerprint


class FailureCategory(Node):
    """Its id is the category's value."""

    label = "FailureCategory"

    name: str
    number: int


class Subcategory(TeamNode):
    label = "Subcategory"
    indexes = (("team", "category"),)
    links = (Link("category", "UNDER", "FailureCategory"),)

    category: Category
    code: str
    name: str
    """Empty once its patterns are deleted. The node stays, so that its code is never given out again."""
    renamed: bool = False


class CategoryVotes(Record):
    """How many current diagnoses name each category."""

    people: dict[Category, int] = Field(default_factory=dict)
    judges: dict[Category, int] = Field(default_factory=dict)
    leads: int = 0
    """The diagnoses that name a likely step and no cause."""
    symptoms: int = 0
    """Those that name a symptom."""

    @property
    def total(self) -> int:
        return sum(self.people.values()) + sum(self.judges.values())

    @property
    def certainty(self) -> Certainty:
        """One diagnosis that explains is enough."""
        if self.leads + self.symptoms < max(1, self.total):
            return "explained"
        return "symptom" if self.symptoms else "likely_step"


class Pattern(TeamNode):
    label = "Pattern"
    indexes = (
        ("team", "classified"),
        ("team", "reviewed"),
        ("team", "category"),
        ("subcategory_id",),
        ("shared",),
        ("merged_into",),
    )
    links = (Link("subcategory_id", "IN", "Subcategory"), Link("category", "IS_A", "FailureCategory"))
    increments = ("votes",)

    title: str
    category: Category
    votes: CategoryVotes = Field(default_factory=CategoryVotes)
    first_cause_id: str | None = None
    """The root cause that gave it its title, and that stands for it in the taxonomy."""
    keyed: bool = False
    """Whether one of its root causes has a caller's key."""
    subcategory_id: str | None = None
    classified: bool = False
    """Whether the taxonomy has looked for its sub-category since it was founded or changed category."""
    renamed: bool = False
    summary: str | None = None
    """What its runs have in common, in the LLM's words. The title is then the LLM's too, unless renamed."""
    muted: bool = False
    shared: bool = False
    shared_text: str | None = None
    """All that other teams see of its words. It is set when the pattern is shared."""
    muted_alone: bool | None = None
    shared_alone: bool | None = None
    """What these two were before a merge, which a split brings back."""
    kept_apart: bool = False
    """A person split it, so nothing merges it again but a person."""
    reviewed: bool = False
    """Whether the LLM has compared it with the patterns close to it."""
    merged_into: str | None = None
    """A merged pattern stays, without root causes, so that its id still resolves."""
    merged_at: AwareDatetime | None = None
    merged_fix_ids: list[str] = Field(default_factory=list)
    """The fixes and guard rules that it brought to the merge, which a split gives back."""
    created_at: AwareDatetime = Field(default_factory=now)


class CatalogueStamp(TeamNode):
    """Changes with a team's patterns, though not with their counts, so that a process can keep a copy."""

    label = "CatalogueStamp"

    stamp: str


class RootCause(TeamNode):
    label = "RootCause"
    indexes = (
        ("team", "outdated"),
        ("pattern_id",),
        ("tool_id",),
        ("team", "revision"),
    )
    links = (Link("pattern_id", "PART_OF", "Pattern"), Link("tool_id", "INVOLVES", "Tool"))
    increments = ("votes", "runs", "last_seen")

    pattern_id: str
    fingerprint: Fingerprint
    tool_id: str | None = None
    title: str
    description: str
    """The cause in words that hold for all its runs."""
    category: Category
    votes: CategoryVotes = Field(default_factory=CategoryVotes)
    runs: dict[str, dict[str, int]] = Field(default_factory=dict)
    """By agent and release, where the empty name stands for no release. Pruning leaves it as it is."""
    suggested_fix: str | None = None
    mechanism: str | None = None
    worded_by: str | None = None
    """The run whose diagnosis gave it the words above."""
    descriptions: list[str] = Field(default_factory=list)
    """Those of its first few runs that differ."""
    vector: bytes = b""
    """The mean of their embeddings, as float32."""
    revision: int = 0
    """Rises within the team with each new vector. 0 while it waits to be embedded."""
    anchor: bool = True
    """It founded its pattern, or a person placed it, so it attracts new causes from further away."""
    joined_because: str | None = None
    """Why it is in a pattern that another cause founded."""
    outdated: bool = False
    """The rules of an earlier Failgraph found it. The fingerprints that today's give it join its pattern."""
    superseded: bool = False
    """Its runs were all diagnosed anew, and its pattern went with them. If it returns, it is placed again."""
    merged_from: str | None = None
    """The pattern that it was in before a person first merged it away."""
    last_seen: AwareDatetime = Field(default_factory=now)
    created_at: AwareDatetime = Field(default_factory=now)

    @property
    def total_runs(self) -> int:
        return sum(runs for releases in self.runs.values() for runs in releases.values())
