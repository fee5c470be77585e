"""Try rules on stored runs: what they would have stopped, and whom they would have disturbed."""

from collections.abc import Sequence

from pydantic import Field

from failgraph.graph_schema import Evaluation, Outcome, Record, counted
from failgraph.guard.arguments import as_received
from failgraph.guard.context import Context
from failgraph.guard.evaluation import objections, reads_redacted
from failgraph.storage import Reader
from failgraph.storage.models import GuardRule, RootCause, RunNode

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
    """Runs in which the rule gave no yes or no. The guard blocks such a step, so they count as stopped."""
    error: str | None = None
    redacted: int = 0
    """Runs that cannot tell, as a value that the rule reads is redacted. They are in no other count."""

    def summary(self) -> str:
        own, passed = self.pattern, self.passed
        others = counted(self.failed.runs, "other failed run" if own.runs else "failed run")
        stops = [f"{own.stopped:,} of the pattern's {counted(own.runs, 'run')}"] * bool(own.runs)
        stops += [f"{self.failed.stopped:,} of {others}"] * bool(self.failed.runs)
        disturbs = f"It disturbs {passed.stopped:,} of {counted(passed.runs, 'passed run')}."
        sentences = [f"It stops {' and '.join(stops)}."] if stops else []
        sentences.append(disturbs if passed.runs else "No passed run was there to try it on.")
        if self.redacted:
            sentences.append(f"{counted(self.redacted, 'run')} cannot tell: it reads a redacted value.")
        return " ".join(sentences)


def runs_of_pattern(tx: Reader, pattern_id: str | None, limit: int) -> list[RunNode]:
    causes = [cause.id for cause in tx.find(RootCause, pattern_id=pattern_id)] if pattern_id else []
    return tx.latest_runs(root_cause_id=causes, limit=limit)


def try_rules(context: Context, rules: Sequence[GuardRule], limit: int) -> list[Trial]:
    """For rules of one agent and pattern, on the latest `limit` runs of each, and as many passed ones."""
    agent = rules[0].agent
    with context.store.read() as tx:
        own = {n.id: n for n in runs_of_pattern(tx, rules[0].pattern_id, limit) if n.agent == agent}
    others = [*context.latest(agent, limit), *context.latest(agent, limit, outcome="success")]
    nodes = sorted((own | {n.id: n for n in others}).values(), key=lambda n: n.received_at, reverse=True)
    trials = {rule.id: Trial(shadow=Share() if rule.state == "shadow" else None) for rule in rules}
    for node, run, critical_step in context.load(nodes):
        analysis = context.analyse(as_received(run))
        found = objections(context, rules, analysis)
        deadline = critical_step or node.step_count if node.id in own else None
        for rule in rules:
            if reads_redacted(context, rule, analysis):
                trials[rule.id].redacted += 1
            else:
                broken = [one for one in found if one.constraint_id == rule.id]
                _count(trials[rule.id], rule, node, broken, deadline)
        # Any other run would cost such a rule its whole time limit again.
        hung = {one.constraint_id for one in found if one.step is None}
        if not (rules := [rule for rule in rules if rule.id not in hung]):
            break
    return [*trials.values()]


def _count(
    trial: Trial, rule: GuardRule, node: RunNode, found: list[Evaluation], deadline: int | None
) -> None:
    """`deadline` is the critical step, for a run of the rule's pattern."""
    if error := next((one for one in found if one.status == "error"), None):
        trial.undecided, trial.error = trial.undecided + 1, trial.error or error.detail
    first = found[0] if found else None
    step = first.step or 1 if first else 0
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
                quote=" ".join(one.quote for one in first.evidence if one.step == step) or first.detail or "",
                in_pattern=deadline is not None,
                in_shadow=in_shadow,
            )
        )
