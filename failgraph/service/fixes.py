"""Datasets and proposed fixes, as the store keeps them."""

from collections.abc import Sequence
from typing import Annotated, Unpack

from pydantic import AwareDatetime, Field

from failgraph.fixes.cases import Dataset
from failgraph.fixes.datasets import MOST_CASES, build_dataset, choose_runs
from failgraph.fixes.proposals import Improvement, ProposedFix, list_proposals, save_proposal
from failgraph.graph_schema import InvalidInput, NotFound, Record, counted, stable_id
from failgraph.graph_schema.filters import RunFilter
from failgraph.memory.patterns import require_pattern
from failgraph.memory.runs import require_run
from failgraph.service.ingest.sources import checked_name
from failgraph.service.operations import Limit, Name, operation
from failgraph.service.runtime import TeamScope
from failgraph.storage import Reader
from failgraph.storage.models import DatasetNode, ProposalNode, RunNode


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

    @operation("POST", "/datasets", "add_to_dataset")
    def add(
        self,
        name: Name,
        *,
        run_ids: Annotated[Sequence[Name], Field(max_length=MOST_CASES)] = (),
        runs: Limit = 20,
        passed: Annotated[int, Field(ge=0, le=MOST_CASES)] | None = None,
        **filters: Unpack[RunFilter],
    ) -> DatasetSummary:
        """Add these runs, or the latest `runs` that meet the filter, to a dataset. A new name makes one.

        Passed runs are added beside them until it has `passed`, by default as many as `runs`.
        """
        name, within = checked_name("a dataset's name", name), self._select(filters)
        if run_ids and within.filters:
            raise InvalidInput("choose runs by their ids or by a filter, not both")
        with self._store.write(self._team) as tx:
            new = DatasetNode(id=self._id(name), team=self._team, name=name)
            node = tx.get(DatasetNode, new.id) or new
            named = [require_run(tx, self._team, run_id) for run_id in run_ids]
            wanted = max((runs if passed is None else passed) - _summary(tx, node).passed, 0)
            if not (chosen := choose_runs(tx, within, named, runs, wanted)):
                raise NotFound("no run meets the filter")
            pattern_id = within.filters.get("pattern_id")
            node.pattern_id = pattern_id if node is new or node.pattern_id == pattern_id else None
            node.run_ids = [*dict.fromkeys([*node.run_ids, *(run.id for run in chosen)])]
            if len(node.run_ids) > 2 * MOST_CASES:
                raise InvalidInput(f"a dataset holds at most {2 * MOST_CASES:,} runs")
            tx.put(node)
            return _summary(tx, node)

    @operation("GET", "/datasets/{name:path}", "get_dataset", slow=True)
    def get(self, name: Name) -> Dataset:
        """Its cases, as the runs and their diagnoses now stand."""
        with self._store.read() as tx:
            node = self._require(tx, name)
            stored = tx.get_many(RunNode, node.run_ids)
            runs = [stored[run_id] for run_id in node.run_ids if run_id in stored]
            dataset = build_dataset(tx, runs, node.name, node.pattern_id)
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
    passed = sum(run.outcome == "success" for run in runs)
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
