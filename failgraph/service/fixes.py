"""Datasets and proposed fixes, as the store keeps them."""

from collections.abc import Sequence
from typing import Annotated, Unpack

from pydantic import AwareDatetime, Field
from sqlalchemy import select

from failgraph.fixes.cases import Dataset
from failgraph.fixes.datasets import (
    MOST_CASES,
    check_sizes,
    choose_runs,
    failed_cases,
    is_passed,
    latest_runs,
    passed_beside,
    passed_cases,
)
from failgraph.fixes.proposals import Improvement, ProposedFix, list_proposals, save_proposal
from failgraph.graph_schema import InvalidInput, NotFound, Record, Unavailable, counted, stable_id
from failgraph.graph_schema.filters import RunFilter
from failgraph.memory.patterns import require_pattern
from failgraph.memory.runs import require_run
from failgraph.service.ask import ask
from failgraph.service.ingest.sources import checked_name
from failgraph.service.operations import Limit, Name, Prose, operation
from failgraph.service.runtime import TeamScope
from failgraph.storage import Reader
from failgraph.storage.models import AnswerNode, DatasetNode, ProposalNode, RunNode
from failgraph.storage.models.fixes import Fault
from failgraph.storage.selection import Selection, require_monitor


class DatasetSummary(Record):
    name: str
    failed: int
    passed: int
    created_at: AwareDatetime


class DatasetList(Record):
    datasets: list[DatasetSummary]


class ProposalList(Record):
    proposals: list[ProposedFix]


class Datasets(TeamScope):
    @operation("GET", "/datasets", "list_datasets")
    def list(self) -> DatasetList:
        with self._store.read() as tx:
            nodes = tx.find(DatasetNode, team=self._team, order_by="name")
            return DatasetList(datasets=[_summary(tx, node) for node in nodes])

    @operation("POST", "/datasets", "add_to_dataset", slow=True)
    def add(
        self,
        name: Name,
        *,
        run_ids: Annotated[Sequence[Name], Field(max_length=MOST_CASES)] = (),
        question: Prose | None = None,
        runs: Limit = 20,
        passed: Annotated[int, Field(ge=0, le=MOST_CASES)] | None = None,
        **filters: Unpack[RunFilter],
    ) -> DatasetSummary:
        """Add these runs, or the latest `runs` that meet the filter, to a dataset. A new name makes one.

        With a `question` or a `monitor`, they are its matches, which count as failed at the matching step.
        Passed runs are added beside them until it has `passed`, by default as many as `runs`.
        """
        name, within = checked_name("a dataset's name", name), self._select(filters)
        if run_ids and (question or within.filters):
            raise InvalidInput("choose runs by their ids or by a filter, not both")
        passed = runs if passed is None else passed
        check_sizes(runs, passed)
        faults = self._matches(within, question)
        with self._store.read() as tx:
            if run_ids:
                chosen = [require_run(tx, self._team, run_id) for run_id in run_ids]
            elif faults is not None:
                chosen = latest_runs(tx, within, runs, id=[*faults])[:runs]
            else:
                chosen = choose_runs(tx, within, runs)
            if not chosen:
                raise NotFound("no run matches the question" if question else "no run meets the filter")
            faults = faults or {}
            beside = passed_beside(tx, within, failed_cases(tx, chosen, faults, {}), passed)
        with self._store.write(self._team) as tx:
            pattern_id = within.filters.get("pattern_id")
            new = DatasetNode(id=self._id(name), team=self._team, name=name, pattern_id=pattern_id)
            node = tx.get(DatasetNode, new.id) or new
            if node.pattern_id != pattern_id:
                node.pattern_id = None
            node.run_ids = [*dict.fromkeys([*node.run_ids, *(run.id for run in chosen)])]
            node.faults |= {run.id: faults[run.id] for run in chosen if run.id in faults}
            others = [run.id for run in beside if run.id not in faults and run.id not in node.run_ids]
            node.run_ids += others[: max(passed - _summary(tx, node).passed, 0)]
            if len(node.run_ids) > 2 * MOST_CASES:
                raise InvalidInput(f"a dataset holds at most {2 * MOST_CASES:,} runs")
            tx.put(node)
            return _summary(tx, node)

    def _matches(self, within: Selection, question: str | None) -> dict[str, Fault] | None:
        """By run. None with no question and no monitor."""
        if question:
            found = ask(self._runtime, within, question, None, None, MOST_CASES)
            if not (found.confirmed or found.found):
                raise InvalidInput("it takes an LLM to answer a question; set FAILGRAPH_LLM_MODEL")
            if found.stopped:
                raise Unavailable(found.stopped)
            confirmed = (match for match in found.matches if match.source)
            return {match.run.id: Fault(step=match.step, question=found.question) for match in confirmed}
        if not (name := within.filters.get("monitor")):
            return None
        with self._store.read() as tx:
            monitor = require_monitor(tx, self._team, name, within.filters.get("agent"))
            steps = tx.execute(select(AnswerNode.run_id, AnswerNode.step).where(*monitor.matches)).all()
        return {run_id: Fault(step=step, question=monitor.question or monitor.name) for run_id, step in steps}

    @operation("GET", "/datasets/{name:path}", "get_dataset", slow=True)
    def get(self, name: Name) -> Dataset:
        """Its cases, as the runs and their diagnoses now stand."""
        effects = self._runtime.settings.tool_effects
        with self._store.read() as tx:
            node = self._require(tx, name)
            runs = [*tx.get_many(RunNode, node.run_ids).values()]
            failed = failed_cases(tx, runs, node.faults, effects)
            passed = passed_cases(tx, [run for run in runs if is_passed(run, node.faults)], failed, effects)
        dataset = Dataset(title=node.name, pattern_id=node.pattern_id, failed=failed, passed=passed)
        if gone := len(node.run_ids) - len(runs):
            dataset.notes.append(f"It has lost {counted(gone, 'run')} to deletion or pruning.")
        return dataset

    @operation("DELETE", "/datasets/{name:path}", "delete_dataset")
    def delete(self, name: Name) -> DatasetList:
        """Its runs stay. Returns the datasets that are left."""
        with self._store.write(self._team) as tx:
            tx.delete(DatasetNode, [self._require(tx, name).id])
        return self.list()

    def _id(self, name: str) -> str:
        return stable_id("dataset", self._team, name.strip())

    def _require(self, tx: Reader, name: str) -> DatasetNode:
        if node := tx.get(DatasetNode, self._id(name)):
            return node
        raise NotFound(f"no dataset is named {name!r}; see `failgraph datasets list`")


def _summary(tx: Reader, node: DatasetNode) -> DatasetSummary:
    runs = tx.get_many(RunNode, node.run_ids).values()
    passed = sum(is_passed(run, node.faults) for run in runs)
    return DatasetSummary(
        name=node.name, failed=len(runs) - passed, passed=passed, created_at=node.created_at
    )


class Proposals(TeamScope):
    @operation("GET", "/patterns/{pattern_id}/proposals", "list_proposed_fixes")
    def list(self, pattern_id: Name, *, agent: Name | None = None) -> ProposalList:
        """What `improve` found for a pattern, the latest first."""
        with self._store.read() as tx:
            pattern = require_pattern(tx, self._team, pattern_id)
            return ProposalList(proposals=list_proposals(tx, pattern.id, agent))

    @operation("POST", "/patterns/{pattern_id}/proposals", "propose_fix")
    def add(self, pattern_id: Name, found: Improvement) -> ProposedFix:
        """Keep what `improve` found. The ledger takes its edit up when a release ships with it."""
        found, redact = found.model_copy(deep=True), self._runtime.redactor().text
        found.diff, found.summary = redact(found.diff), redact(found.summary)
        for edit in filter(None, [found.edit, *(attempt.edit for attempt in found.attempts)]):
            edit.text, edit.line = redact(edit.text), edit.line and redact(edit.line)
        with self._store.write(self._team) as tx:
            return save_proposal(tx, require_pattern(tx, self._team, pattern_id), found)

    @operation("DELETE", "/proposals/{proposal_id}", "delete_proposed_fix")
    def delete(self, proposal_id: Name) -> ProposalList:
        """Returns what its pattern has left."""
        with self._store.write(self._team) as tx:
            node = tx.get(ProposalNode, proposal_id)
            if node is None or node.team != self._team:
                raise NotFound(f"no proposed fix has the id {proposal_id!r}")
            tx.delete(ProposalNode, [node.id])
        return self.list(node.pattern_id)
