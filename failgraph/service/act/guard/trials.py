"""Try rules on stored runs: what they would have stopped, and whom they would have disturbed."""

from collections.abc import Iterator, Sequence

from pydantic import Field

from failgraph.analysis import Analysis
from failgraph.graph_schema import Evaluation, Outcome, Record, counted
from failgraph.graph_schema.nodes import DiagnosisNode, GuardRule, RootCause, RunNode
from failgraph.memory.transcripts import load_runs
from failgraph.service.detect.learning import Learner
from failgraph.service.ingest.checking import Checker
from failgraph.service.runtime import Runtime
from failgraph.storage import Reader

_PAGE = 50
_LISTED = 50
"""Of each outcome."""


class Share(Record):
    stopped: int = 0
    runs: int = 0


class Hit(Record):
    run_id: str
    external_id: str | None
    outcome: Outcome
    step: int
    """The first that breaks the rule."""
    quote: str
    in_pattern: bool
    in_shadow: bool


class Trial(Record):
    pattern: Share = Field(default_factory=Share)
    """The runs of the rule's pattern. One counts as stopped only at or before its critical step."""
    failed: Share = Field(default_factory=Share)
    """The other failed runs."""
    passed: Share = Field(default_factory=Share)
    """Stopping one of these is a disturbance."""
    unknown: Share = Field(default_factory=Share)
    shadow: Share | None = None
    """For a rule in shadow, the runs that have come since it was put there. They count above too."""
    hits: list[Hit] = Field(default_factory=list)
    """The latest 50 of each outcome."""
    undecided: int = 0
    """Runs in which the rule gave no yes or no. The guard lets such a step through."""
    error: str | None = None

    def summary(self) -> str:
        own, passed = self.pattern, self.passed
        others = counted(self.failed.runs, "other failed run" if own.runs else "failed run")
        stops = [f"{own.stopped:,} of the pattern's {counted(own.runs, 'run')}"] * bool(own.runs)
        stops += [f"{self.failed.stopped:,} of {others}"] * bool(self.failed.runs)
        disturbs = f"It disturbs {passed.stopped:,} of {counted(passed.runs, 'passed run')}."
        return (f"It stops {' and '.join(stops)}. " if stops else "") + (
            disturbs if passed.runs else "No passed run was there to try it on."
        )


def runs_of_pattern(tx: Reader, pattern_id: str | None, limit: int) -> list[RunNode]:
    causes = [cause.id for cause in tx.find(RootCause, pattern_id=pattern_id)] if pattern_id else []
    return tx.find(RunNode, root_cause_id=causes, order_by="received_at", descending=True, limit=limit)


def analysed(
    runtime: Runtime, team: str, nodes: Sequence[RunNode]
) -> Iterator[tuple[RunNode, Analysis, DiagnosisNode | None]]:
    """A page at a time, so that memory stays bounded."""
    checker = Checker(runtime, team)
    for start in range(0, len(nodes), _PAGE):
        page = nodes[start : start + _PAGE]
        with runtime.store.read() as tx:
            runs = load_runs(tx, [node.id for node in page])
            diagnoses = tx.get_many(DiagnosisNode, [node.diagnosis_id for node in page if node.diagnosis_id])
        for node in page:
            if node.id in runs:
                yield node, checker.analyse(runs[node.id]), diagnoses.get(node.diagnosis_id or "")


def try_rules(runtime: Runtime, rules: Sequence[GuardRule], limit: int) -> list[Trial]:
    """For rules of one agent and pattern, on the latest `limit` runs of each, and as many passed ones."""
    team, agent = rules[0].team, rules[0].agent
    learner = Learner(runtime, team)
    with runtime.store.read() as tx:
        own = {n.id: n for n in runs_of_pattern(tx, rules[0].pattern_id, limit) if n.agent == agent}
        others = [*learner.recent(tx, agent, limit), *learner.recent(tx, agent, limit, outcome="success")]
    nodes = sorted((own | {n.id: n for n in others}).values(), key=lambda n: n.received_at, reverse=True)
    constraints = [rule.constraint(rule.id) for rule in rules]
    trials = [Trial(shadow=Share() if rule.state == "shadow" else None) for rule in rules]
    for node, analysis, diagnosis in analysed(runtime, team, nodes):
        log = runtime.sandbox.evaluate(analysis, constraints)
        deadline = (diagnosis and diagnosis.step) or node.step_count if node.id in own else None
        for rule, trial in zip(rules, trials, strict=True):
            _count(
                trial, rule, node, [one for one in log.evaluations if one.constraint_id == rule.id], deadline
            )
        # Any other run would cost such a rule its whole time limit again.
        hung = {one.constraint_id for one in log.evaluations if one.status == "error" and one.step is None}
        if not (constraints := [rule for rule in constraints if rule.id not in hung]):
            break
    return trials


def _count(
    trial: Trial, rule: GuardRule, node: RunNode, found: list[Evaluation], deadline: int | None
) -> None:
    """`deadline` is the critical step, for a run of the rule's pattern."""
    if not found:
        return
    if error := next((one for one in found if one.status == "error"), None):
        trial.undecided, trial.error = trial.undecided + 1, trial.error or error.detail
    first = next((one for one in found if one.status == "violated"), None)
    step = first.step or 0 if first else 0
    outcome: Outcome = "failure" if node.failed else node.outcome
    by_outcome = {"success": trial.passed, "failure": trial.failed, "unknown": trial.unknown}
    share = trial.pattern if deadline else by_outcome[outcome]
    share.runs += 1
    share.stopped += 0 < step <= (deadline or step)
    in_shadow = trial.shadow is not None and node.received_at >= rule.since
    if trial.shadow and in_shadow:
        trial.shadow.runs += 1
        trial.shadow.stopped += first is not None
    if first and sum(hit.outcome == outcome for hit in trial.hits) < _LISTED:
        trial.hits.append(
            Hit(
                run_id=node.id,
                external_id=node.external_id,
                outcome=outcome,
                step=step,
                quote=" ".join(one.quote for one in first.evidence if one.step == step),
                in_pattern=deadline is not None,
                in_shadow=in_shadow,
            )
        )
