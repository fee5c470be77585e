"""Stored runs."""

from fastapi import APIRouter, Response
from pydantic import Field

from failgraph.api.access import Reading, Writing
from failgraph.api.routes.parameters import (
    SLOW,
    AnyCaseOutcome,
    Body,
    Limit,
    Name,
    Offset,
    Prose,
    StepNumber,
    Wait,
)
from failgraph.graph_schema import Category, ValidationLog
from failgraph.service.run_views import RunDetail, RunPage, RunSummary
from failgraph.service.runs import Affected, OutcomeReceipt

router = APIRouter(prefix="/api/v1", tags=["runs"])


class NewOutcome(Body):
    outcome: AnyCaseOutcome


class Correction(Body):
    root_cause: Prose | None = None
    step: StepNumber | None = None
    category: Category | None = None
    pattern_id: Name | None = None
    author: Name | None = None


class Rediagnosis(Body):
    run_ids: list[Name] = Field(default_factory=list, max_length=1000)
    agent: Name | None = None
    everything: bool = False


class Pruning(Body):
    older_than_days: float
    agent: Name | None = None


@router.get("/runs")
def list_runs(
    service: Reading,
    agent: Name | None = None,
    release: Name | None = None,
    outcome: AnyCaseOutcome | None = None,
    pattern_id: Name | None = None,
    unexplained: bool = False,
    limit: Limit = 50,
    offset: Offset = 0,
) -> RunPage:
    """Newest first."""
    return service.runs.list(
        agent=agent,
        release=release,
        outcome=outcome,
        pattern_id=pattern_id,
        unexplained=unexplained,
        limit=limit,
        offset=offset,
    )


# A caller's id may hold slashes, so the longer route goes first.
@router.get("/runs/{run_id:path}/log")
def get_validation_log(service: Reading, run_id: Name) -> ValidationLog:
    return service.runs.log(run_id)


@router.get("/runs/{run_id:path}")
def get_run(service: Reading, run_id: Name) -> RunDetail:
    return service.runs.get(run_id)


@router.put("/runs/{run_id:path}/outcome", responses={202: {"model": OutcomeReceipt}})
def set_outcome(
    service: Writing, run_id: Name, body: NewOutcome, wait: Wait, response: Response
) -> OutcomeReceipt:
    """The id may be a trace's own. 202 means that the outcome is kept until the trace becomes a run."""
    receipt = service.runs.set_outcome(run_id, body.outcome, wait=wait)
    response.status_code = 200 if receipt.run else 202
    return receipt


@router.put("/runs/{run_id:path}/diagnosis")
def correct_diagnosis(service: Writing, run_id: Name, body: Correction) -> RunSummary:
    """Replace the diagnosis with a person's. What is left out stays as it was."""
    return service.runs.correct(run_id, **dict(body))


@router.delete("/runs/{run_id:path}")
def delete_run(service: Writing, run_id: Name) -> Affected:
    return service.runs.delete(run_id)


@router.post("/rediagnose", dependencies=SLOW)
def rediagnose(service: Writing, body: Rediagnosis, wait: Wait) -> Affected:
    """Check and judge again. People's and imported diagnoses stay."""
    return service.runs.rediagnose(**dict(body), wait=wait)


@router.post("/prune", dependencies=SLOW)
def prune(service: Writing, body: Pruning) -> Affected:
    """Remove the text and vectors of old runs. Trends keep counting them."""
    return service.runs.prune(**dict(body))
