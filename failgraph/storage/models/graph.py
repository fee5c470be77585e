"""What Neo4j has yet to be told. These tables belong to one store and its graph, so no export has them."""

from sqlalchemy import BigInteger, Column, Table

from failgraph.storage.columns import Json, PlainText, UtcTime
from failgraph.storage.models.base import Base

GraphFeed = Table(
    "graph_feeds",
    Base.metadata,
    Column("team", PlainText, primary_key=True),
    Column("epoch", PlainText, nullable=False),
    Column("latest", BigInteger, nullable=False),
    Column("reshaped", BigInteger, nullable=False),
    Column("applied", BigInteger, nullable=False),
)
"""A row for each team that is in a graph. `epoch` is new with each rebuild. The rest are numbers of changes:
the latest, the latest to alter more of a pattern or a fix than its counts, and the last that Neo4j took."""

GraphChange = Table(
    "graph_changes",
    Base.metadata,
    Column("team", PlainText, primary_key=True),
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("rows", Json(list[tuple[str, str]]), nullable=False),
    Column("made_at", UtcTime, nullable=False),
)
"""The label and id of rows that were written or deleted."""
