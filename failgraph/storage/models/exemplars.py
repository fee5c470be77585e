"""The runs that memory compares a new run with. All of it can be rebuilt from the stored runs."""

import struct
import zlib
from collections.abc import Iterable
from typing import Literal

from pydantic import Field
from sqlalchemy.orm import Mapped, mapped_column

from failgraph.graph_schema.base import Record
from failgraph.graph_schema.verdicts import Source
from failgraph.storage.columns import Json
from failgraph.storage.models.base import AgentNode, Node, TeamNode

EventKind = Literal["call", "repeat", "error", "recovered", "message"]
"""A call that worked, the same call once more, one that failed for good or until a retry, or words."""


class IndexState(Node):
    """What the stored vectors and signatures were made with."""

    __tablename__ = "index_state"
    label = "IndexState"

    embedding_model: Mapped[str]
    signature_version: Mapped[int]


class ExemplarFeed(TeamNode):
    """How far a team's exemplars have changed, so that each process can catch up with little reading."""

    __tablename__ = "exemplar_feeds"
    label = "ExemplarFeed"

    epoch: Mapped[str] = mapped_column(default="")
    """New after a re-index, which makes every process load the team's exemplars again."""
    revision: Mapped[int] = mapped_column(default=0)
    removals: Mapped[int] = mapped_column(default=0)
    removed: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    """The latest of the exemplars that `removals` counts, oldest first."""


class CriticalEvent(Record):
    """What a failed run did at its critical step."""

    kind: EventKind
    actor: str
    """The tool, or who spoke."""
    digest: str = ""
    """Of the call's exact arguments."""
    error: str = ""
    words: list[str] = Field(default_factory=list)
    violations: list[str] = Field(default_factory=list)
    """Those that the diagnosis cites."""


class Exemplar(AgentNode):
    """The signature of a passed run or of a diagnosed failure. It has its `RunNode`'s id."""

    __tablename__ = "exemplars"
    label = "Exemplar"
    indexes = (
        ("team", "agent"),
        ("team", "revision"),
        ("pool_id", "revision"),
        ("variant_id",),
        ("root_cause_id",),
    )

    root_cause_id: Mapped[str | None] = mapped_column(default=None)
    source: Mapped[Source | None] = mapped_column(default=None)
    """Of its diagnosis. None for a passed run."""
    revision: Mapped[int] = mapped_column(default=0)
    pool_id: Mapped[str]
    """Exemplars of one pool compete for its room."""
    variant_id: Mapped[str]
    """The same for runs that differ only in identifiers, dates and amounts."""
    asked: Mapped[bytes] = mapped_column(default=b"")
    said: Mapped[bytes] = mapped_column(default=b"")
    values: Mapped[bytes] = mapped_column(default=b"")
    """These three are packed by `pack_words`."""
    actions: Mapped[bytes] = mapped_column(default=b"")
    facts: Mapped[bytes] = mapped_column(default=b"")
    """The states and flags that its results showed."""
    sound_calls: Mapped[bytes] = mapped_column(default=b"")
    """The state-changing calls that were not at fault. These three are packed by `pack_terms`."""
    tools: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    """Those that it called without an error."""
    errors: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    critical: Mapped[list[CriticalEvent]] = mapped_column(Json(list[CriticalEvent]), default_factory=list)


def term_hash(term: str) -> int:
    return zlib.crc32(term.encode(errors="replace"))


def pack_terms(terms: Iterable[str]) -> bytes:
    """Four bytes for each, which is enough to ask whether a run has a given term."""
    hashes = sorted(set(map(term_hash, terms)))
    return struct.pack(f"<{len(hashes)}I", *hashes)


def pack_words(words: Iterable[str]) -> bytes:
    """Two bytes for each, which is enough to tell how much two runs have in common."""
    hashes = sorted({term_hash(word) & 0xFFFF for word in words})
    return struct.pack(f"<{len(hashes)}H", *hashes)
