"""Readiness and metrics."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from failgraph import __version__
from failgraph.api.access import CurrentRuntime
from failgraph.api.errors import Problem
from failgraph.api.monitoring import CurrentMetrics
from failgraph.graph_schema import Record
from failgraph.memory.graph import GraphState

router = APIRouter(tags=["operations"])


class Health(Record):
    status: Literal["ok"] = "ok"
    version: str = __version__
    reading: Literal["off", "ok", "stuck"]
    """Whether the LLM answers. The server is healthy either way, and `GET /readings` has the reason."""
    graph: GraphState
    """Whether Neo4j keeps up. The server is healthy either way, and `GET /stats` has the reason."""


@router.get("/healthz", responses={503: {"model": Problem}})
async def health(runtime: CurrentRuntime) -> Health:
    """Needs no key. Every request reads the store to see whether keys exist, so an outage gives 503."""
    return Health(
        reading="off" if runtime.llm is None else "stuck" if runtime.llm.breaker.outage else "ok",
        graph=(await asyncio.to_thread(runtime.graph.status)).state,
    )


@router.get("/metrics", include_in_schema=False)
def metrics(metrics: CurrentMetrics) -> Response:
    return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)
