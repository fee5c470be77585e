"""Parameters that several routes share."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Query, Request
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from failgraph.api.access import CurrentRuntime
from failgraph.api.monitoring import Metrics
from failgraph.graph_schema import Outcome
from failgraph.traces import MAX_NAME_LENGTH

Name = Annotated[str, StringConstraints(min_length=1, max_length=MAX_NAME_LENGTH)]
Prose = Annotated[str, StringConstraints(min_length=1, max_length=10_000)]
AnyCaseOutcome = Annotated[Outcome, BeforeValidator(lambda value: str(value).strip().lower())]
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
StepNumber = Annotated[int, Field(ge=1, le=10**9)]


class Body(BaseModel):
    """A misspelt field is refused, because ignoring it would give a wrong answer in silence."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


async def _wait(
    runtime: CurrentRuntime,
    wait: Annotated[
        bool | None, Query(description="Answer once diagnosed. The default without an LLM.")
    ] = None,
) -> bool:
    return runtime.llm is None if wait is None else wait


async def _metrics(request: Request) -> Metrics:
    metrics: Metrics = request.app.state.metrics
    return metrics


async def _slow_lane(request: Request) -> AsyncIterator[None]:
    async with request.app.state.slow_lane.turn():
        yield


Wait = Annotated[bool, Depends(_wait)]
CurrentMetrics = Annotated[Metrics, Depends(_metrics)]
SLOW = [Depends(_slow_lane)]
