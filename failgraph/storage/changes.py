"""Note, in the transaction that changes a row, that the graph must follow.

Every process does, also one that knows of no graph, so that a deletion reaches it wherever it was made.
"""

import secrets
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, func, select
from sqlalchemy.orm import Session

from failgraph.graph_schema import now
from failgraph.storage.models import (
    GRAPH_KINDS,
    CatalogueStamp,
    ConfigChange,
    FixNode,
    GraphChange,
    GraphFeed,
    Node,
    Team,
    TeamNode,
)

MOST_WAITING = 100_000
"""Past so many changes the feed is dropped, and the graph is rebuilt if it ever returns."""

_ROWS_IN_A_CHANGE = 500
_CHANGES_AT_ONCE = 100
_RESHAPING: tuple[type[Node], ...] = (CatalogueStamp, FixNode, ConfigChange)
_FOLLOWED = frozenset(kind for kind in (*GRAPH_KINDS, *_RESHAPING) if issubclass(kind, TeamNode))
_FEED = select(GraphFeed).where(GraphFeed.c.team == bindparam("team"))

Row = tuple[str, str]
"""A label and an id."""


class Feed(NamedTuple):
    team: str
    epoch: str
    latest: int
    reshaped: int
    applied: int


class Changes:
    """Those of one transaction."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[Row, None]] = {}
        self._reshaped: set[str] = set()

    def note_flush(self, session: Session, _context: object) -> None:
        for row in (*session.new, *session.dirty):
            if type(row) in _FOLLOWED:
                self._note(type(row), row.team, row.id)

    def note_deletion(
        self, connection: Connection, kind: type[Node], chosen: Sequence[ColumnElement[bool]]
    ) -> None:
        """Before it happens, since the database does not say what goes with these rows."""
        if kind not in _FOLLOWED:
            return
        for team, row_id in connection.execute(select(kind.__table__.c.team, kind.id).where(*chosen)):
            self._note(kind, team, row_id)
        for part in _FOLLOWED:
            for key in part.__table__.foreign_keys:
                if key.ondelete == "CASCADE" and key.column.table is kind.__table__:
                    self.note_deletion(connection, part, [key.parent.in_(select(kind.id).where(*chosen))])

    def save(self, connection: Connection) -> None:
        for team, rows in self._rows.items():
            if (feed := read_feed(connection, team)) is None:
                continue
            if feed.latest - feed.applied < MOST_WAITING:
                _append(connection, feed, rows, reshaped=team in self._reshaped)
            else:
                drop_feed(connection, team)
        self._rows, self._reshaped = {}, set()

    def _note(self, kind: type[Node], team: str, row_id: str) -> None:
        rows = self._rows.setdefault(team, {})
        if kind in GRAPH_KINDS:
            rows[kind.label, row_id] = None
        if kind in _RESHAPING:
            self._reshaped.add(team)


def read_feed(connection: Connection, team: str) -> Feed | None:
    row = connection.execute(_FEED, {"team": team}).first()
    return Feed(*row) if row else None


def restart_feed(connection: Connection, team: str) -> Feed:
    """Begin a new epoch, whose first changes are all the team's rows."""
    drop_feed(connection, team)
    feed = Feed(team, secrets.token_hex(8), 0, 0, 0)
    connection.execute(GraphFeed.insert().values(feed._asdict()))
    for kind in GRAPH_KINDS:
        columns = kind.__table__.c
        own = [columns.name == team] if kind is Team else [columns.team == team] if "team" in columns else []
        ids = connection.scalars(select(columns.id).where(*own)).all()
        feed = _append(connection, feed, ((kind.label, row_id) for row_id in ids), reshaped=True)
    return feed


def drop_feed(connection: Connection, team: str) -> None:
    for table in (GraphChange, GraphFeed):
        connection.execute(table.delete().where(table.c.team == team))


def changes_after(connection: Connection, team: str, number: int) -> tuple[int, set[Row]]:
    """A batch of the rows that changed next, and the number of its last change."""
    columns, rows = GraphChange.c, set[Row]()
    waiting = select(columns.number, columns.rows).where(columns.team == team, columns.number > number)
    with connection.execute(waiting.order_by(columns.number).limit(_CHANGES_AT_ONCE)) as found:
        while len(rows) < 2 * _ROWS_IN_A_CHANGE and (change := found.fetchone()):
            number = change.number
            rows.update(change.rows)
    return number, rows


def made_at(connection: Connection, team: str, number: int) -> str | None:
    """When a change that still waits was made."""
    time = connection.scalar(select(GraphChange.c.made_at).filter_by(team=team, number=number))
    return time.isoformat() if time else None


def acknowledge(connection: Connection, team: str, epoch: str, number: int) -> None:
    """Forget the changes that the graph has taken."""
    feed = read_feed(connection, team)
    if feed and feed.epoch == epoch and feed.applied < number:
        connection.execute(GraphFeed.update().where(GraphFeed.c.team == team).values(applied=number))
        connection.execute(GraphChange.delete().filter_by(team=team).where(GraphChange.c.number <= number))


def waiting_since(connection: Connection) -> dict[str, datetime | None]:
    """The teams that the graph is behind, each with its oldest change's time. None where it has no feed."""
    feed, change = GraphFeed.c, GraphChange.c
    is_next = (change.team == feed.team) & (change.number == feed.applied + 1)
    teams = (
        select(Team.name, change.made_at)
        .outerjoin(GraphFeed, feed.team == Team.name)
        .outerjoin(GraphChange, is_next)
        .where(func.coalesce(feed.latest - feed.applied, 1) > 0)
    )
    return {team: since for team, since in connection.execute(teams)}  # noqa: C416


def _append(connection: Connection, feed: Feed, rows: Iterable[Row], *, reshaped: bool) -> Feed:
    number, left = feed.latest, iter(rows)
    while batch := list(islice(left, _ROWS_IN_A_CHANGE)):
        number += 1
        change = {"team": feed.team, "number": number, "rows": batch, "made_at": now()}
        connection.execute(GraphChange.insert(), change)
    feed = feed._replace(latest=number, reshaped=number if reshaped else feed.reshaped)
    connection.execute(GraphFeed.update().where(GraphFeed.c.team == feed.team), feed._asdict())
    return feed
