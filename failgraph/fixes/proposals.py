"""Keep a proposed fix on its pattern, and enter it in the ledger when a release ships with it."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import AwareDatetime, Field

from failgraph.fixes.edits import Edit
from failgraph.fixes.report import Cost, Rates
from failgraph.graph_schema import Record, Run, counted, stable_id
from failgraph.memory.agents import require_agent
from failgraph.memory.patterns import require_pattern
from failgraph.releases import delete_fix, record_fix
from failgraph.storage import Reader, Writer
from failgraph.storage.models import FixNode, Pattern, ProposalNode, Release, RunNode


class Attempt(Record):
    edit: Edit | None = None
    result: str = Field(max_length=1000)


class Improvement(Record):
    """What a search found. It holds no run's text, so it may outlive the runs."""

    agent: str
    verdict: Literal["proved", "unproved", "rule", "no_edit"]
    summary: str = Field(max_length=2000)
    edit: Edit | None = None
    diff: str = Field(default="", max_length=100_000)
    rule_id: str | None = None
    """A proposed guard rule that is surer than the edit."""
    search: Rates | None = None
    """On the failed runs that the search saw, which flatters the edit."""
    unseen: Rates | None = None
    passed: Rates | None = None
    attempts: list[Attempt] = Field(default_factory=list, max_length=100)
    cost: Cost = Field(default_factory=Cost)
    notes: list[str] = Field(default_factory=list, max_length=20)

    @property
    def headline(self) -> str:
        return {"proved": "Proved", "unproved": "Not proved", "rule": "A guard rule is surer"}.get(
            self.verdict, "No fix"
        )

    def evidence(self) -> Iterator[str]:
        for label, rates in (
            ("Failed runs that the search saw go wrong", self.search),
            ("Unseen failed runs go wrong", self.unseen),
            ("Unseen passed runs go wrong", self.passed),
        ):
            yield from rates.lines(label) if rates else ()
        yield from dict.fromkeys(attempt.result for attempt in self.attempts if not attempt.edit)
        yield f"Cost: {counted(len(self.attempts), 'edit')}, {self.cost}."
        yield from self.notes


class ProposedFix(Improvement):
    id: str
    pattern_id: str
    created_at: AwareDatetime
    shipped_in: str | None = None
    """The first release that had the edit. The ledger follows it from there."""


def save_proposal(tx: Writer, pattern: Pattern, found: Improvement) -> ProposedFix:
    """It takes the place of an earlier one with the same edit."""
    require_agent(tx, pattern.team, found.agent)
    proposal_id = stable_id("proposal", pattern.id, found.agent, found.edit and str(found.edit))
    earlier = tx.get(ProposalNode, proposal_id)
    node = ProposalNode(
        id=proposal_id,
        team=pattern.team,
        agent=found.agent,
        pattern_id=pattern.id,
        found=found.model_dump(mode="json", include=set(Improvement.model_fields)),
        shipped_in=earlier.shipped_in if earlier else None,
    )
    tx.put(node)
    return _view(node)


def list_proposals(tx: Reader, pattern_id: str, agent: str | None = None) -> list[ProposedFix]:
    """The latest first, with those of the patterns that were merged into this one."""
    ids = [pattern_id, *(alias.id for alias in tx.find(Pattern, merged_into=pattern_id))]
    nodes = tx.find(ProposalNode, pattern_id=ids, order_by="created_at", descending=True)
    return [_view(node) for node in nodes if agent in (None, node.agent)]


def _view(node: ProposalNode) -> ProposedFix:
    own = {name: getattr(node, name) for name in ("id", "pattern_id", "created_at", "shipped_in")}
    return ProposedFix.model_validate(node.found | own)


def take_up_proposals(tx: Writer, node: RunNode, run: Run) -> None:
    """Record each proposed edit that this run has as a fix, if its release has shipped."""
    for proposal in tx.find(ProposalNode, team=node.team, agent=node.agent) if node.release_id else ():
        edit = None if proposal.shipped_in else _view(proposal).edit
        release = tx.get(Release, node.release_id or "")
        if edit and release and not release.candidate and edit.is_in(run):
            pattern = require_pattern(tx, node.team, proposal.pattern_id)
            record_fix(tx, pattern, agent=node.agent, release=release.name, description=str(edit))
            proposal.shipped_in = release.name
            tx.put(proposal)


def give_back_proposals(tx: Writer, release: Release) -> None:
    """The release has not shipped after all, so its edits wait for the one that does."""
    own: dict[str, Any] = {"team": release.team, "agent": release.agent}
    for proposal in tx.find(ProposalNode, shipped_in=release.name, **own):
        for fix in tx.find(FixNode, release=release.name, description=str(_view(proposal).edit), **own):
            delete_fix(tx, release.team, fix.id)
        proposal.shipped_in = None
        tx.put(proposal)
