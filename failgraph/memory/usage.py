"""Count what the LLM cost and what memory saved."""

from failgraph.graph_schema import stable_id
from failgraph.storage import Reader, Writer
from failgraph.storage.models import Usage


def load_usage(tx: Reader, team: str) -> Usage:
    usage_id = stable_id("usage", team)
    return tx.get(Usage, usage_id) or Usage(id=usage_id, team=team)


def add_usage(tx: Writer, team: str, **counts: int) -> None:
    usage = load_usage(tx, team)
    for field, more in counts.items():
        setattr(usage, field, getattr(usage, field) + more)
    tx.put(usage)
