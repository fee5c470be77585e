"""Ask the LLM whether runs failed: the uncertain ones and a random sample, within a daily budget."""

import logging
import random
from datetime import timedelta
from functools import partial

from failgraph.diagnosis.llm import LlmError
from failgraph.diagnosis.llm.screen import screen_run
from failgraph.graph_schema import now
from failgraph.graph_schema.nodes import DetectorState, RunNode, Screening
from failgraph.llm.errors import RejectedReply
from failgraph.memory.detectors import count_label, detector_state
from failgraph.memory.tallies import recounting
from failgraph.memory.transcripts import load_runs
from failgraph.service.detect.learning import Learner
from failgraph.service.ingest.pipeline import Pipeline, claim_runs
from failgraph.service.llm_sessions import stored_session
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.storage import Above, Reader, Writer

logger = logging.getLogger(__name__)

_DAY = timedelta(days=1)
_LATEST_RUNS = 200
_UNCERTAIN = (0.3, 0.8)
_RANDOM_SHARE = 0.05
_RANDOM_BUDGET = 1 / 3


class Screener(TeamScope):
    def screen(self, state: DetectorState) -> None:
        """The budget is counted in the store, so that all servers share it."""
        for node, at_random in self._candidates(state):
            if self._runtime.stopping.is_set():
                return
            with self._store.write(self._team) as tx:
                if not self._reserve(tx, node, at_random):
                    continue
            if not self._ask(node, at_random):
                break

        def mark(tx: Writer) -> None:
            if latest := tx.get(DetectorState, state.id):
                latest.unscreened = max(0, latest.unscreened - state.unscreened)
                tx.put(latest)

        self._store.write_concurrently(self._team, mark)

    def _candidates(self, state: DetectorState) -> list[tuple[RunNode, bool]]:
        """The random ones may have an outcome already: those show how far the LLM can be trusted."""
        with self._store.read() as tx:
            left = self._runtime.settings.screen_budget - len(self._today(tx))
            latest = (
                Learner(self._runtime, self._team).recent(tx, state.agent, _LATEST_RUNS) if left > 0 else []
            )
            done = tx.get_many(Screening, [node.id for node in latest])
        waiting = [node for node in latest if node.id not in done and node.failure_probability is not None]
        drawn = {
            node.id: node for node in waiting if random.Random(f"screen {node.id}").random() < _RANDOM_SHARE
        }
        uncertain = [
            node
            for node in waiting
            if node.outcome == "unknown" and node.id not in drawn
            if _UNCERTAIN[0] <= (node.failure_probability or 0) < _UNCERTAIN[1]
        ]
        uncertain.sort(key=lambda node: abs((node.failure_probability or 0) - 0.5))
        return [
            *((node, True) for node in drawn.values()),
            *((node, False) for node in uncertain[: max(left, 0)]),
        ]

    def _today(self, tx: Reader) -> list[Screening]:
        return tx.find(Screening, team=self._team, created_at=Above(now() - _DAY))

    def _reserve(self, tx: Writer, node: RunNode, at_random: bool) -> bool:
        today, budget = self._today(tx), self._runtime.settings.screen_budget
        if len(today) >= budget or (
            at_random and sum(one.random for one in today) >= _RANDOM_BUDGET * budget
        ):
            return False
        if tx.get(Screening, node.id) or not tx.get(RunNode, node.id):
            return False
        tx.put(Screening(id=node.id, team=node.team, agent=node.agent, random=at_random))
        return True

    def _ask(self, node: RunNode, at_random: bool) -> bool:
        """Returns whether the LLM can be asked again."""
        with self._store.read() as tx:
            run = load_runs(tx, [node.id]).get(node.id)
        if run is None:
            return True
        try:
            with stored_session(self._runtime, self._team, node.agent, node.id) as session:
                outcome, step, reason = screen_run(session, run)
        except RejectedReply:
            return True
        except LlmError as error:
            logger.warning("could not screen %s: %s", node.id, error)
            self._store.write_concurrently(self._team, lambda tx: tx.delete(Screening, [node.id]))
            return False
        answer = Screening(
            id=node.id,
            team=node.team,
            agent=node.agent,
            outcome=outcome,
            step=step,
            reason=reason,
            random=at_random,
        )
        pipeline = Pipeline(self._runtime, self._team)
        pipeline.finish(self._store.write_concurrently(self._team, partial(_save, answer, pipeline.claimant)))
        return True


def reopen(node: RunNode) -> None:
    """Send a run through the pipeline again. Call it while `recounting`."""
    node.version, node.stage, node.claimed_by, node.claimed_until = node.version + 1, "stored", None, None


def wants_screening(runtime: Runtime, state: DetectorState) -> bool:
    return bool(runtime.llm and runtime.settings.screen_budget and state.unscreened > 0)


def _save(answer: Screening, claimant: str, tx: Writer) -> list[str]:
    """Returns the run, if it is now to be diagnosed, or no longer."""
    node = tx.get(RunNode, answer.id)
    if node is None:
        return []
    tx.put(answer)
    if node.outcome != "unknown" or answer.outcome == "unknown":
        return []
    count_label(tx, detector_state(tx, node.team, node.agent))
    if node.inferred_failure == (answer.outcome == "failure"):
        return []
    with recounting(tx, node):
        reopen(node)
    return claim_runs(tx, [node.id], claimant)
