"""A team's memory that tests fill with diagnosed runs."""

from itertools import count
from types import SimpleNamespace

from failgraph.graph_schema import Category, Fingerprint, ValidationLog, Verdict
from failgraph.memory.agents import ensure_release
from failgraph.memory.diagnoses import record_diagnosis
from failgraph.memory.index import FaissIndex
from failgraph.memory.patterns import place_cause, require_pattern
from failgraph.memory.patterns.placement import Drafts, draft_causes
from failgraph.memory.runs import admit
from failgraph.storage.models import FixNode, RootCause
from failgraph.storage.tallies import recounting
from tests.builders import make_run, user
from tests.embedders import real_embedder

TEAM = "shop"
TWICE = "The agent refunded the same order twice."
TWICE_AGAIN = "It refunded the order twice."
TIMEOUT = "The search API timed out."
WRONG_ROOM = "The agent booked the meeting in the wrong room."

_numbers = count()


def worded(text, *, key=None, tool=None, source="imported", category=Category.INCONCLUSIVE, **fields):
    fingerprint = Fingerprint(key=key) if key else Fingerprint(tool=tool, error=text.lower())
    return Verdict(source=source, category=category, root_cause=text, fingerprint=fingerprint, **fields)


def read(mechanism, **fields):
    return worded(mechanism, source="llm", mechanism=mechanism, **fields)


def ruled(kind, tool, error=None, *, title=None, category=Category.INVALID_INVOCATION, **fields):
    return Verdict(
        source="rules",
        step=1,
        category=category,
        title=title or f"{tool} returns an error",
        root_cause=f"At step 1, {tool} failed for Maria Lopez.",
        fingerprint=Fingerprint(mechanism=kind, tool=tool, error=error),
        **fields,
    )


def place(tx, verdict, team=TEAM, agent="default", **options):
    verdict = worded(verdict) if isinstance(verdict, str) else verdict
    node = SimpleNamespace(id="run", team=team, agent=agent)
    drafts = draft_causes(tx, real_embedder(), FaissIndex(), team, {node.id: (make_run(), verdict)})
    return place_cause(tx, drafts, node, verdict, **options)


def fail(tx, verdict, runs=1, team=TEAM, **facts):
    """Store failed runs with this verdict, and return its root cause."""
    verdict = worded(verdict) if isinstance(verdict, str) else verdict
    cause = place(tx, verdict, team, facts.get("agent", "default")) if verdict.fingerprint else None
    for _ in range(runs):
        node = store_run(tx, team, outcome="failure", **facts)
        record_diagnosis(tx, node, verdict, cause, ValidationLog(), Drafts())
    return cause


def succeed(tx, runs, team=TEAM, **facts):
    for _ in range(runs):
        node = store_run(tx, team, outcome="success", **facts)
        with recounting(tx, node):
            node.stage = "done"


def store_run(tx, team=TEAM, **facts):
    return admit(tx, team, make_run(user("Help."), external_id=f"r{next(_numbers)}", **facts))[0]


def add_fix(tx, pattern_id):
    release = ensure_release(tx, TEAM, "default", "9.0")
    fix = FixNode(
        id=f"fix_{next(_numbers)}",
        team=TEAM,
        agent="default",
        pattern_id=pattern_id,
        release=release.name,
        release_id=release.id,
        description="Look the order up first.",
    )
    tx.put(fix)
    return fix.id


def pattern_of(tx, cause):
    return require_pattern(tx, cause.team, tx.get(RootCause, cause.id).pattern_id)
