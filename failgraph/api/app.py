"""Put the routes and the middleware together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from anyio import to_thread
from fastapi import Depends, FastAPI
from starlette.routing import Route

from failgraph import __version__
from failgraph.api import monitoring, otlp
from failgraph.api.access import Gatekeeper, bearer
from failgraph.api.errors import Problem, handle_errors
from failgraph.api.limits import BodyLimit, RequestQueue
from failgraph.api.mcp.http import McpEndpoint
from failgraph.api.rest import rest_routes, trace_paths
from failgraph.api.web import mount_pages
from failgraph.api.web.routing import StripPrefix
from failgraph.service.operate.worker import Worker
from failgraph.service.runtime import Runtime

_THREADS = 51
"""Enough for every queue to be full, with 40 left for the requests that do not queue."""


def create_app(runtime: Runtime, *, jobs: bool = True) -> FastAPI:
    """Without `jobs`, it leaves them to `failgraph worker`."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        to_thread.current_default_thread_limiter().total_tokens = _THREADS
        runtime.has_worker = True
        with Worker(runtime).running() if jobs else nullcontext():
            yield

    # The interactive docs are off because they load scripts from a CDN.
    app = FastAPI(
        title="Failgraph",
        version=__version__,
        description="Diagnose failed AI-agent runs, remember them, and catch them coming back.",
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.runtime, app.state.metrics = runtime, monitoring.Metrics(runtime)
    app.state.slow_queue = RequestQueue(at_once=3, waiting=200)
    app.state.small_queue = RequestQueue(at_once=4, waiting=200)
    app.state.span_queue = RequestQueue(at_once=4, waiting=200)
    app.include_router(monitoring.router)
    for router in (rest_routes(), otlp.router):
        app.include_router(
            router,
            dependencies=[Depends(bearer)],
            responses={"4XX": {"model": Problem}, "5XX": {"model": Problem}},
        )
    app.router.routes.append(Route("/mcp", McpEndpoint()))
    mount_pages(app)
    handle_errors(app)
    # The last one added sees a request first.
    app.add_middleware(Gatekeeper, runtime=runtime)
    app.add_middleware(
        BodyLimit, trace_paths={*trace_paths(), "/v1/traces", "/v1/logs", "/triage", "/upload"}
    )
    app.add_middleware(monitoring.RequestLog, metrics=app.state.metrics)
    app.add_middleware(StripPrefix, public_url=runtime.settings.public_url)
    return app
