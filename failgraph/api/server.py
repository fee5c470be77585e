"""Serve requests, or run jobs, until told to stop."""

import gc
import logging
import signal
import socket
import threading
from contextlib import suppress

import uvicorn
from prometheus_client import start_http_server

from failgraph.api.access import is_loopback
from failgraph.api.app import create_app
from failgraph.api.monitoring import JsonFormatter, Metrics
from failgraph.graph_schema import InvalidInput
from failgraph.service.operate.keys import bootstrap_key
from failgraph.service.operate.worker import Worker
from failgraph.service.runtime import Runtime

logger = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 20


def serve(runtime: Runtime, host: str, port: int, *, jobs: bool = True) -> None:
    if not bootstrap_key(runtime) and not is_loopback(host):
        raise InvalidInput(
            f"refusing to listen on {host} without a key; "
            "run `failgraph keys create` or set FAILGRAPH_BOOTSTRAP_KEY"
        )
    runtime.warm_up()
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InvalidInput(f"cannot listen on {host} port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    _start_logging(runtime)
    address = f"[{host}]" if ":" in host else host
    logger.info("listening on http://%s:%d", address, listener.getsockname()[1])
    config = uvicorn.Config(
        create_app(runtime, jobs=jobs),
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    server = uvicorn.Server(config)
    gc.freeze()  # a collection stops every request, so keep each one short
    gc.set_threshold(50_000)
    # Uvicorn raises the signal again once it has stopped, which by default would skip closing the store.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    with listener:
        server.run([listener])


def work(runtime: Runtime, host: str, metrics_port: int | None) -> None:
    runtime.warm_up()
    _start_logging(runtime)
    if metrics_port is not None:
        try:
            start_http_server(metrics_port, host, Metrics(runtime).registry)
        except OSError as error:
            raise InvalidInput(f"cannot listen on {host} port {metrics_port}: {error.strerror}") from None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Worker(runtime).running():
        logger.info("waiting for jobs")
        threading.Event().wait()


def _start_logging(runtime: Runtime) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("failgraph").setLevel(logging.INFO)
    if runtime.llm:
        logger.info("redacted runs go to the LLM %s", runtime.llm.settings.describe())
