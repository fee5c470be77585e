"""Keep each run's validation log, and count its facts toward its agent's and its config's baseline."""

from collections.abc import Iterable

from failgraph.graph_schema import Baseline, ValidationLog
from failgraph.memory.agents import ensure
from failgraph.storage import Reader, Writer
from failgraph.storage.models import Agent, BaselineNode, Release, RunNode, Validation


def load_baseline(tx: Reader, owner_id: str) -> Baseline:
    node = tx.get(BaselineNode, owner_id)
    return node.baseline if node else Baseline()


def load_log(tx: Reader, node: RunNode) -> ValidationLog:
    validation = tx.get(Validation, node.id)
    return validation.log if validation else ValidationLog()


def record_validation(tx: Writer, node: RunNode, log: ValidationLog, facts: Iterable[str]) -> None:
    withdraw_validation(tx, node)
    release = tx.get(Release, node.release_id) if node.release_id else None
    validation = Validation(
        id=node.id,
        team=node.team,
        agent=node.agent,
        config_id=node.config_id,
        log=log,
        facts=sorted(facts),
        outcome="unknown" if release and release.candidate else node.outcome,
    )
    _count(tx, validation, 1)
    tx.put(validation)


def withdraw_validation(tx: Writer, node: RunNode) -> None:
    if validation := tx.get(Validation, node.id):
        _count(tx, validation, -1)


def _count(tx: Writer, validation: Validation, runs: int) -> None:
    # An inferred failure does not count: the violations that implied it would confirm themselves.
    if validation.outcome == "unknown":
        return
    team, agent = validation.team, validation.agent
    for owner_id in (Agent.id_for(team, agent), validation.config_id):
        owner = ensure(tx, BaselineNode(id=owner_id, team=team, agent=agent))
        owner.baseline.add(validation.facts, failed=validation.outcome == "failure", runs=runs)
        tx.put(owner)
