"""Delete and prune any number of runs, also on a full disk."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from pydantic import Field
from sqlalchemy import ColumnElement, select

from failgraph.graph_schema import NotFound, Record, StoreFull, now
from failgraph.memory.retention import Owner, delete_runs, erase_traces, prune_runs
from failgraph.memory.runs import require_run
from failgraph.service.runtime import Runtime
from failgraph.storage import Reader, Writer
from failgraph.storage.models import RunNode
from failgraph.storage.selection import Selection

_BATCH = 200


class Deletion(Record):
    """A receipt. It repeats nothing of the runs or of the filter, so it can be kept."""

    deleted: int
    """How many runs."""
    agents: dict[str, int]
    """The same, by agent."""
    deleted_at: datetime = Field(default_factory=now)


def delete_selected(runtime: Runtime, selection: Selection, *, for_good: bool = True) -> Deletion:
    """The runs are chosen once, since a search or a pattern may mean others when some have gone."""
    with runtime.store.read() as tx:
        run_ids = tx.scalars(select(RunNode.id).where(selection.where(tx))).all()
        owner = _owner(tx, selection) if for_good else None
    runtime.guard_log.flush()
    if owner:  # first, since only the runs tell which sessions were a user's
        with runtime.store.write(selection.team, freeing=True) as writer:
            erase_traces(writer, selection.team, owner)

    def delete(tx: Writer, batch: Sequence[str]) -> list[RunNode]:
        nodes = [*tx.get_many(RunNode, batch).values()]
        delete_runs(tx, selection.team, nodes, for_good=for_good)
        return nodes

    agents = _in_batches(runtime, selection.team, run_ids, delete)
    runtime.graph.settle(selection.team)
    return Deletion(deleted=agents.total(), agents=agents)


def delete_named(runtime: Runtime, team: str, name: str) -> None:
    """The run with this id or, if none is stored, what there is of one that was pruned or is on its way."""
    runtime.guard_log.flush()
    with runtime.store.write(team, freeing=True) as tx:
        try:
            node = require_run(tx, team, name)
        except NotFound:
            if not erase_traces(tx, team, Owner(traces=[name])):
                raise
        else:
            delete_runs(tx, team, [node], for_good=True)
    runtime.graph.settle(team)


def _owner(tx: Reader, selection: Selection) -> Owner | None:
    """None unless the filter means all of a user or a session. What is no run has no outcome or tags."""
    filters, agent = selection.filters, selection.filters.get("agent")
    if not filters.keys() <= {"agent", "user", "session"}:
        return None
    if session := filters.get("session"):
        return Owner(sessions=selection.spellings(session), agent=agent)
    if user := filters.get("user"):
        sessions = tx.scalars(select(RunNode.session).where(selection.where(tx)).distinct())
        return Owner(users=selection.spellings(user), sessions=[*filter(None, sessions)], agent=agent)
    return None


def prune_selected(
    runtime: Runtime, selection: Selection, before: datetime, spared: Callable[[str], bool] | None = None
) -> int:
    """Of those that were received `before`, all that are finished and not `spared`."""
    runtime.guard_log.flush()
    due = RunNode.received_at < before, RunNode.stage == "done"
    with runtime.store.read() as tx:
        found = tx.scalars(select(RunNode.id).where(selection.where(tx), *due))
        run_ids = [run_id for run_id in found if not (spared and spared(run_id))]
    return _in_batches(runtime, selection.team, run_ids, partial(_prune, selection, due)).total()


def _prune(
    selection: Selection, due: Sequence[ColumnElement[bool]], tx: Writer, batch: Sequence[str]
) -> list[RunNode]:
    # An outcome may have come since the runs were chosen.
    nodes = tx.find(RunNode, *due, selection.without("search").where(tx), id=batch)
    prune_runs(tx, selection.team, nodes)
    return nodes


def _in_batches(
    runtime: Runtime,
    team: str,
    run_ids: Sequence[str],
    remove: Callable[[Writer, Sequence[str]], list[RunNode]],
) -> Counter[str]:
    """Counts the removed runs by agent. A batch that lacks room is halved, and frees some for the next."""
    removed: Counter[str] = Counter()
    done, size = 0, _BATCH
    while batch := run_ids[done : done + size]:
        try:
            with runtime.store.write(team, freeing=True) as tx:
                nodes = remove(tx, batch)
        except StoreFull:
            if len(batch) == 1:
                raise
            size = len(batch) // 2
            continue
        removed.update(node.agent for node in nodes)
        done, size = done + len(batch), min(_BATCH, size + 1)
    return removed
