"""Why runs failed: root causes, the patterns that group them, and the taxonomy above those."""

from datetime import datetime

from pydantic import Field
from sqlalchemy.orm import Mapped, mapped_column

from failgraph.graph_schema.base import Record, now
from failgraph.graph_schema.taxonomy import Category
from failgraph.graph_schema.verdicts import Certainty, Fingerprint
from failgraph.storage.columns import Json, references
from failgraph.storage.models.base import Node, TeamNode


class FailureCategory(Node):
    """Its id is the category's value."""

    __tablename__ = "categories"
    label = "FailureCategory"

    name: Mapped[str]
    number: Mapped[int]


class Subcategory(TeamNode):
    __tablename__ = "subcategories"
    label = "Subcategory"
    indexes = (("team", "category"),)

    category: Mapped[Category]
    code: Mapped[str]
    name: Mapped[str]
    """Empty once its patterns are deleted. The node stays, so that its code is never given out again."""
    renamed: Mapped[bool] = mapped_column(default=False)


class CategoryVotes(Record):
    """How many current diagnoses name each category."""

    people: dict[Category, int] = Field(default_factory=dict)
    judges: dict[Category, int] = Field(default_factory=dict)
    likely_steps: int = 0
    """The diagnoses that name a likely step and no cause."""
    symptoms: int = 0
    """Those that name a symptom."""

    @property
    def total(self) -> int:
        return sum(self.people.values()) + sum(self.judges.values())

    @property
    def certainty(self) -> Certainty:
        """One diagnosis that explains is enough."""
        if self.likely_steps + self.symptoms < max(1, self.total):
            return "explained"
        return "symptom" if self.symptoms else "likely_step"


class Pattern(TeamNode):
    __tablename__ = "patterns"
    label = "Pattern"
    indexes = (
        ("team", "classified"),
        ("team", "reviewed"),
        ("team", "category"),
        ("subcategory_id",),
        ("shared",),
        ("merged_into",),
    )

    title: Mapped[str]
    category: Mapped[Category]
    votes: Mapped[CategoryVotes] = mapped_column(Json(CategoryVotes), default_factory=CategoryVotes)
    first_cause_id: Mapped[str | None] = mapped_column(default=None)
    """The root cause that gave it its title, and that stands for it in the taxonomy."""
    keyed: Mapped[bool] = mapped_column(default=False)
    """Whether one of its root causes has a caller's key."""
    subcategory_id: Mapped[str | None] = mapped_column(references("subcategories"), default=None)
    classified: Mapped[bool] = mapped_column(default=False)
    """Whether the taxonomy has looked for its sub-category since it was founded or changed category."""
    renamed: Mapped[bool] = mapped_column(default=False)
    summary: Mapped[str | None] = mapped_column(default=None)
    """What its runs have in common, in the LLM's words. The title is then the LLM's too, unless renamed."""
    muted: Mapped[bool] = mapped_column(default=False)
    shared: Mapped[bool] = mapped_column(default=False)
    shared_text: Mapped[str | None] = mapped_column(default=None)
    """All that other teams see of its words. It is set when the pattern is shared."""
    muted_alone: Mapped[bool | None] = mapped_column(default=None)
    shared_alone: Mapped[bool | None] = mapped_column(default=None)
    """What these two were before a merge, which a split brings back."""
    kept_apart: Mapped[bool] = mapped_column(default=False)
    """A person split it, so nothing merges it again but a person."""
    reviewed: Mapped[bool] = mapped_column(default=False)
    """Whether the LLM has compared it with the patterns close to it."""
    merged_into: Mapped[str | None] = mapped_column(default=None)
    """A merged pattern stays, without root causes, so that its id still resolves."""
    merged_at: Mapped[datetime | None] = mapped_column(default=None)
    merged_fix_ids: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    """The fixes and guard rules that it brought to the merge, which a split gives back."""
    created_at: Mapped[datetime] = mapped_column(default_factory=now)


class CatalogueStamp(TeamNode):
    """Changes with a team's patterns, though not with their counts, so that a process can keep a copy."""

    __tablename__ = "catalogue_stamps"
    label = "CatalogueStamp"

    stamp: Mapped[str]


class RootCause(TeamNode):
    __tablename__ = "root_causes"
    label = "RootCause"
    indexes = (
        ("team", "outdated"),
        ("pattern_id",),
        ("tool_id",),
        ("team", "revision"),
    )

    pattern_id: Mapped[str] = mapped_column(references("patterns"))
    fingerprint: Mapped[Fingerprint] = mapped_column(Json(Fingerprint))
    tool_id: Mapped[str | None] = mapped_column(references("tools"), default=None)
    title: Mapped[str]
    description: Mapped[str]
    """The cause in words that hold for all its runs."""
    category: Mapped[Category]
    votes: Mapped[CategoryVotes] = mapped_column(Json(CategoryVotes), default_factory=CategoryVotes)
    runs: Mapped[dict[str, dict[str, int]]] = mapped_column(
        Json(dict[str, dict[str, int]]), default_factory=dict
    )
    """By agent and release, where the empty name stands for no release. Pruning leaves it as it is."""
    suggested_fix: Mapped[str | None] = mapped_column(default=None)
    mechanism: Mapped[str | None] = mapped_column(default=None)
    worded_by: Mapped[str | None] = mapped_column(default=None)
    """The run whose diagnosis gave it the words above."""
    descriptions: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    """Those of its first few runs that differ."""
    vector: Mapped[bytes] = mapped_column(default=b"")
    """The mean of their embeddings, as float32."""
    revision: Mapped[int] = mapped_column(default=0)
    """Rises within the team with each new vector. 0 while it waits to be embedded."""
    anchor: Mapped[bool] = mapped_column(default=False)
    """A person or the LLM placed it, so it attracts new causes by itself."""
    joined_because: Mapped[str | None] = mapped_column(default=None)
    """Why it is in a pattern that another cause founded."""
    outdated: Mapped[bool] = mapped_column(default=False)
    """The rules of an earlier Failgraph found it. The fingerprints that today's give it join its pattern."""
    superseded: Mapped[bool] = mapped_column(default=False)
    """Its runs were all diagnosed anew, and its pattern went with them. If it returns, it is placed again."""
    merged_from: Mapped[str | None] = mapped_column(default=None)
    """The pattern that it was in before a person first merged it away."""
    last_seen: Mapped[datetime] = mapped_column(default_factory=now)
    created_at: Mapped[datetime] = mapped_column(default_factory=now)

    @property
    def total_runs(self) -> int:
        return sum(runs for releases in self.runs.values() for runs in releases.values())
