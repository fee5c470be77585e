"""Read, correct and remove stored runs."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Annotated, Unpack

from pydantic import Field

from failgraph.diagnosis.alignment import Alignment, align
from failgraph.diagnosis.judge import closest_twins
from failgraph.graph_schema import (
    Category,
    Conflict,
    InvalidInput,
    Outcome,
    Record,
    Run,
    ValidationLog,
    Verdict,
    now,
)
from failgraph.graph_schema.filters import RunFilter
from failgraph.graph_schema.verdicts import CONSIDERED, GIVEN
from failgraph.memory.agents import require_agent
from failgraph.memory.baselines import load_log
from failgraph.memory.diagnoses import Priority, current_diagnoses, current_diagnosis
from failgraph.memory.matching import forget_exemplars
from failgraph.memory.patterns import (
    causes_of,
    evolve_taxonomy,
    follow_rediagnosis,
    is_small_edit,
    is_watched,
    patterns_of_causes,
    require_pattern,
)
from failgraph.memory.runs import require_run, walk_runs
from failgraph.memory.transcripts import load_run
from failgraph.service.detect.feedback import Feedback, feedback_item, is_trace_id
from failgraph.service.detect.learning import Learner
from failgraph.service.ingest.cases import Case, Examiner, teach_matcher
from failgraph.service.ingest.pipeline import Pipeline, reopen
from failgraph.service.ingest.reading import read_runs
from failgraph.service.ingest.verdicts import described, restate
from failgraph.service.investigate.run_views import (
    RunDetail,
    RunPage,
    RunSummary,
    candidate_notes,
    summarise_runs,
    summary_of,
    view_diagnoses,
)
from failgraph.service.operate.removal import Deletion, delete_named, delete_selected, prune_selected
from failgraph.service.operations import (
    AnyCaseOutcome,
    Limit,
    Name,
    Offset,
    Positive,
    Progress,
    Prose,
    operation,
)
from failgraph.service.runtime import TeamScope
from failgraph.storage import Reader
from failgraph.storage.models import DiagnosisNode, RootCause, RunNode
from failgraph.storage.tallies import recounting


class OutcomeReceipt(Record):
    outcome: Outcome
    run: RunSummary | None
    """None for a live trace that is not a run yet. The outcome is applied when it becomes one."""


class Affected(Record):
    runs: int


class Runs(TeamScope):
    """A run is named by Failgraph's id, or by the caller's where only one run has it."""

    @operation("GET", "/runs", "list_runs")
    def list(self, *, limit: Limit = 50, offset: Offset = 0, **filters: Unpack[RunFilter]) -> RunPage:
        """Newest first."""
        selection = self._select(filters)
        with self._store.read() as tx:
            where = selection.where(tx)
            nodes = tx.latest_runs(where, limit=limit, offset=offset)
            total, pruned = selection.count(tx, where)
            return RunPage(
                runs=summarise_runs(tx, nodes), total=total, pruned=pruned, limit=limit, offset=offset
            )

    @operation("GET", "/runs/{run_id:path}", "get_run")
    def get(self, run_id: Name) -> RunDetail:
        with self._store.read() as tx:
            node = require_run(tx, self._team, run_id)
            run = load_run(tx, node)
            replaced = tx.find(DiagnosisNode, run_id=node.id, current=False, order_by="created_at")
            note = candidate_notes(tx, self._team).get((node.agent, node.release))
            detail = RunDetail(
                **dict(summarise_runs(tx, [node])[0]),
                steps=run.steps,
                expected=run.expected,
                evidence=run.evidence,
                usage=run.usage,
                incomplete=run.incomplete,
                tools=run.tools,
                violations=load_log(tx, node).violations,
                history=view_diagnoses(tx, replaced),
                format=run.format,
                notes=[*run.notes, note] if note else run.notes,
                started_at=run.started_at,
                ended_at=run.ended_at,
            )
        detail.detection = Learner(self._runtime, self._team).explain([node]).get(node.id)
        return detail

    @operation("GET", "/runs/{run_id:path}/contrast", "get_contrast")
    def contrast(self, run_id: Name, *, twin: Name | None = None) -> Alignment:
        """The run side by side with a passed run of its task or of the nearest request, or with `twin`."""
        with self._store.read() as tx:
            node = require_run(tx, self._team, run_id)
            run, log, diagnosis = load_run(tx, node), load_log(tx, node), current_diagnosis(tx, node)
        examiner = Examiner(self._runtime, self._team)
        case = Case(examiner, run, node, log)
        alignment = Alignment(run_id=node.id, step=diagnosis and diagnosis.step)
        twin = twin or (diagnosis.twin_id if diagnosis else None)
        twin = twin or next((found.id for found in closest_twins(case.twins) if found.id != node.id), None)
        if twin is None:
            return alignment
        with self._store.read() as tx:
            other = require_run(tx, self._team, twin)
            passed = examiner.analyse(load_run(tx, other))
        alignment.twin_id, alignment.twin_external_id = other.id, other.external_id
        alignment.same_task = node.task is not None and (node.agent, node.task) == (other.agent, other.task)
        alignment.rows, alignment.truncated = align(case.analysis, passed, alignment.step or 0)
        return alignment

    @operation("GET", "/runs/{run_id:path}/log", "get_validation_log")
    def log(self, run_id: Name) -> ValidationLog:
        """The run's violations by step, and how often each other check held."""
        with self._store.read() as tx:
            return load_log(tx, require_run(tx, self._team, run_id))

    @operation(
        "PUT", "/runs/{run_id:path}/outcome", "set_outcome", deferred=lambda receipt: receipt.run is None
    )
    def set_outcome(self, run_id: Name, outcome: AnyCaseOutcome, *, wait: bool = True) -> OutcomeReceipt:
        """Attach an outcome to a run that has none. `run_id` may be an OpenTelemetry trace id."""
        if outcome not in ("success", "failure"):
            raise InvalidInput("the outcome must be success or failure")
        if not is_trace_id(run_id):
            with self._store.read() as tx:
                require_run(tx, self._team, run_id)
        item = feedback_item({"run": run_id, "outcome": outcome})
        (receipt,) = Feedback(self._runtime, self._team).join([item], wait=wait, final=True)
        if receipt.status == "ambiguous":
            raise Conflict(receipt.detail)
        return OutcomeReceipt(outcome=outcome, run=receipt.run)

    @operation("PUT", "/runs/{run_id:path}/diagnosis", "correct_diagnosis")
    def correct(
        self,
        run_id: Name,
        *,
        root_cause: Prose | None = None,
        step: Positive | None = None,
        category: Category | None = None,
        pattern_id: Name | None = None,
        author: Name | None = None,
    ) -> RunSummary:
        """Replace the diagnosis with a person's. What is left out stays as it was.

        A new step alone drops what the checks or a reading found about the old one.
        """
        root_cause = self._runtime.redactor().text((root_cause or "").strip())
        if not (root_cause or category or pattern_id or step is not None):
            raise InvalidInput("a correction needs a root cause, a step, a category or a pattern")
        with self._store.read() as reader:
            node = require_run(reader, self._team, run_id)
            run, log = load_run(reader, node), load_log(reader, node)
            pattern = require_pattern(reader, self._team, pattern_id) if pattern_id else None
            causes = [one for one in causes_of(reader, pattern) if not one.superseded] if pattern else []
            current = current_diagnosis(reader, node)
        if node.outcome == "success":
            raise Conflict(f"run {node.id} passed, so it has no diagnosis to correct")
        case = Case(Examiner(self._runtime, self._team), run, node, log)
        before = current.verdict if current else case.found
        if pattern and not causes:  # only a fix or a rule has kept it
            root_cause = root_cause or pattern.title
        verdict = _corrected(run, before, root_cause, step, category, causes)
        drafts = self._runtime.matcher.draft(self._team, {node.id: (run, verdict)})
        with self._store.write(self._team) as tx:
            node = require_run(tx, self._team, node.id)
            unchecked = node.stage == "stored"
            with recounting(tx, node):
                node.version += 1
                node.inferred_failure = node.outcome == "unknown"
            if node.reading_priority != Priority.SAMPLE:  # without it, the sample's rate would be too low
                node.reading_priority = None
            forget_exemplars(tx, [node.id])
            kept = pattern.id if pattern else _kept_pattern(tx, node, before, verdict)
            case.remember(tx, drafts, node, verdict, kept, author)
            teach_matcher(tx, self._runtime, [(node, case, verdict)])
            if unchecked:
                with recounting(tx, node):
                    node.stage = "stored"
            evolve_taxonomy(tx, self._team)
        return summary_of(self._store, node)

    @operation("POST", "/rediagnose", "rediagnose", slow=True)
    def rediagnose(
        self,
        run_ids: Annotated[Sequence[Name], Field(max_length=1000)] = (),
        *,
        agent: Name | None = None,
        everything: bool = False,
        wait: bool = True,
        progress: Progress | None = None,
    ) -> Affected:
        """Check and judge again. People's and imported diagnoses always stay.

        By default this takes the failed and waiting runs that the LLM has not judged. `everything` also
        takes those that it has, and checks passed runs again.
        """
        self._runtime.policy_retry_at.clear()
        if self._runtime.llm:
            self._runtime.llm.breaker.reset()
        affected = 0
        for page in self._to_rediagnose(run_ids, agent, everything):
            with self._store.write(self._team) as tx:
                for node in tx.get_many(RunNode, page).values():
                    with recounting(tx, node):
                        reopen(node)
                        if run_ids or node.failed:
                            node.reading_priority = int(Priority.CLOSELY if run_ids else Priority.AGAIN)
            if wait:
                Pipeline(self._runtime, self._team, progress).finish(page)
                read_runs(self._runtime, self._team, page)
            affected += len(page)
        if wait and affected:
            with self._store.write(self._team) as tx:
                follow_rediagnosis(tx, self._team)
                evolve_taxonomy(tx, self._team)
        return Affected(runs=affected)

    @operation("DELETE", "/runs/{run_id:path}", "delete_run")
    def delete(self, run_id: Name) -> Affected:
        """Remove the run's text, vectors and counts."""
        delete_named(self._runtime, self._team, run_id)
        return Affected(runs=1)

    @operation("DELETE", "/runs", "delete_runs", slow=True)
    def delete_all(self, **filters: Unpack[RunFilter]) -> Deletion:
        """Erase every run that `list` gives for this filter, with all text derived from them."""
        selection = self._select(filters)
        if not any(selection.filters.values()):  # a client may send `failed=false` as its default
            raise InvalidInput("say which runs to delete, for example by user")
        return delete_selected(self._runtime, selection)

    @operation("POST", "/prune", "prune", slow=True)
    def prune(self, *, older_than_days: float, **filters: Unpack[RunFilter]) -> Affected:
        """Remove the text and vectors of runs received that long ago. Trends keep counting them."""
        if not 0 <= older_than_days <= 36_500:
            raise InvalidInput("the age must be from 0 to 36,500 days")
        before = now() - timedelta(days=older_than_days)
        return Affected(runs=prune_selected(self._runtime, self._select(filters), before))

    def _to_rediagnose(
        self, run_ids: Sequence[str], agent: str | None, everything: bool
    ) -> Iterator[Sequence[str]]:
        if run_ids:
            with self._store.read() as tx:
                named = {require_run(tx, self._team, run_id).id: None for run_id in run_ids}
            yield [*named]
            return
        if agent:
            with self._store.read() as tx:
                require_agent(tx, self._team, agent)
        for page in walk_runs(self._store, {"team": self._team, **({"agent": agent} if agent else {})}):
            with self._store.read() as tx:
                diagnoses = current_diagnoses(tx, page)
            unjudged = {run_id for run_id, one in diagnoses.items() if one.source not in CONSIDERED}
            if due := [
                node.id
                for node in page
                if everything or node.stage != "done" or node.error or node.id in unjudged
            ]:
                yield due


def _kept_pattern(tx: Reader, node: RunNode, before: Verdict, after: Verdict) -> str | None:
    """The run's pattern, if the correction only rewords it, or a fix or a mute rests on the same step."""
    for pattern in patterns_of_causes(tx, [node.root_cause_id] if node.root_cause_id else []).values():
        wordings = (before.root_cause, before.explanation, before.title, pattern.title)
        if any(is_small_edit(wording, after.root_cause) for wording in wordings if wording):
            return pattern.id
        if after.step == before.step and is_watched(tx, node.team, pattern.id):
            return pattern.id
    return None


def _corrected(
    run: Run,
    before: Verdict,
    root_cause: str,
    step: int | None,
    category: Category | None,
    causes: Sequence[RootCause],
) -> Verdict:
    fingerprint, title = before.fingerprint, before.title
    if causes:
        cause = next((cause for cause in causes if cause.fingerprint == fingerprint), causes[0])
        fingerprint, title = cause.fingerprint, cause.title
        root_cause, category = root_cause or cause.description, category or cause.category
    elif root_cause and root_cause != before.root_cause:
        fingerprint, title = described(root_cause), None
    elif step not in (None, before.step) and before.source not in GIVEN:
        # The cause, its category and its pattern were found for the old step.
        return restate(run, before, "person", step, "A person named this step, and no cause.", category, None)
    step = before.step if step is None else step
    root_cause, category = root_cause or before.root_cause, Category(category or before.category)
    verdict = restate(run, before, "person", step, root_cause, category, fingerprint)
    verdict.title = title
    if causes and root_cause == cause.description:  # moving a run to a symptom explains neither
        verdict.certainty = cause.votes.certainty
    verdict.mechanism = before.mechanism if fingerprint == before.fingerprint else None
    verdict.suggested_fix = before.suggested_fix if fingerprint == before.fingerprint else None
    return verdict
