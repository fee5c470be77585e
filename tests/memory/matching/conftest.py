from itertools import count

import pytest

from failgraph.analysis import analyse
from failgraph.graph_schema import Category, Fingerprint, ValidationLog, Verdict
from failgraph.memory.index import FaissIndex
from failgraph.memory.matching import Matcher, exemplar_of, sign
from failgraph.memory.patterns import place_cause
from failgraph.storage.models import RunNode
from tests.embedders import real_embedder


class Memory:
    """A matcher and its store, used as the service uses them."""

    def __init__(self, store):
        self.store, self.matcher = store, Matcher(store, real_embedder(), FaissIndex())
        self._numbers = count(1)

    def sign(self, run):
        return sign(analyse(run), ValidationLog())

    def verdict(self, key, step=None, source="imported", **fields):
        fields = {"root_cause": f"The cause is {key}.", "fingerprint": Fingerprint(key=key)} | fields
        return Verdict(source=source, step=step, category=Category.PLAN_ADHERENCE, **fields)

    def add(self, run, key=None, *, team="default", agent="shop", run_id=None, **verdict_fields):
        """Remember a passed run, or with a key a failure, whose pattern's id is returned."""
        verdict = self.verdict(key, **verdict_fields) if key else None
        run_id = run_id or f"run{next(self._numbers)}"
        node = RunNode(id=run_id, team=team, agent=agent, config_id="config", tally_id="tally")
        drafts = self.matcher.draft(team, {run_id: (run, verdict)})
        with self.store.write() as tx:
            cause = place_cause(tx, drafts, node, verdict) if verdict else None
            if cause:
                cause.runs = {agent: {"": cause.total_runs + 1}}
                tx.put(cause)
            node.root_cause_id = cause.id if cause else None
            self.matcher.remember(tx, team, [exemplar_of(node, self.sign(run), verdict)])
        return cause.pattern_id if cause else None

    def match(self, run, *, team="default", agent="shop", matcher=None, outcome="unknown", **options):
        matcher = matcher or self.matcher
        matcher.refresh(team)
        with self.store.read() as tx:
            asked = run.model_copy(update={"agent": agent, "outcome": outcome})
            return matcher.match(tx, team, asked, self.sign(run), **options)

    def known(self, run, **options):
        recognition = self.match(run, **options)
        return recognition.matches[0].pattern_id if recognition.known else None

    def match_text(self, text, team="default"):
        self.matcher.refresh(team)
        with self.store.read() as tx:
            return self.matcher.match_text(tx, team, text)


@pytest.fixture
def memory(sqlite_store):
    return Memory(sqlite_store)


@pytest.fixture
def memory_on_each_store(store):
    return Memory(store)
