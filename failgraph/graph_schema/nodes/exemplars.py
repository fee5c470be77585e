"""The runs that memory compares a new run with. All of it can be rebuilt from the stored runs."""

import struct
import zlib
from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from failgraph.graph_schema.base import Record
from failgraph.graph_schema.nodes.node import AgentNode, Node, TeamNode
from failgraph.graph_schema.verdicts import Source

EventKind = Literal["call", "repeat", "error", "recovered", "message"]
"""A call that worked, the same call once more, one that failed for good or until a retry, or words."""


class IndexState(Node):
    """What the stored vectors and signatures were made with."""

    label = "IndexState"

    embedding_model: str
    signature_version: int


class ExemplarFeed(TeamNode):
    """How far a team's exemplars have changed, so that each process can catch up with little reading."""

    label = "ExemplarFeed"

    epoch: str = ""
    """New after a re-index, which makes every process load the team's exemplars again."""
    revision: int = 0
    removals: int = 0
    removed: list[str] = Field(default_factory=list)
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

    label = "Exemplar"
    indexes = (("team", "agent"), ("team", "revision"), ("pool_id", "revision"), ("variant_id",))

    root_cause_id: str | None = None
    source: Source | None = None
    """Of its diagnosis. None for a passed run."""
    finding_id: str | None = None
    """The root cause that the evidence judge saw in it, whoever diagnosed it in the end."""
    revision: int = 0
    pool_id: str
    """Exemplars of one pool compete for its room."""
    variant_id: str
    """The same for runs that differ only in identifiers, dates and amounts."""
    asked: bytes = b""
    said: bytes = b""
    values: bytes = b""
    """These three are packed by `pack_words`."""
    actions: bytes = b""
    facts: bytes = b""
    """The states and flags that its results showed."""
    sound_calls: bytes = b""
    """The state-changing calls that were not at fault. These three are packed by `pack_terms`."""
    tools: list[str] = Field(default_factory=list)
    """Those that it called without an error."""
    errors: list[str] = Field(default_factory=list)
    critical: list[CriticalEvent] = Field(default_factory=list)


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
