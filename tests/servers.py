"""Real servers on 127.0.0.1: in a thread where that is enough, and as a process where it must be killed."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx2
import uvicorn

from failgraph.api import create_app
from failgraph.service.runtime import Runtime
from failgraph.service.settings import Settings

PATIENCE = 120
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the system's is slow, for each client
# Phoenix has no setting that keeps its gRPC receiver off the other interfaces, and these tests do not use it.
_START_PHOENIX = """
from unittest.mock import patch
from phoenix.server.main import main
with patch("phoenix.server.grpc_server.GrpcServer.__aenter__"):
    main()
"""
_START_SECONDS = 600  # each imports a great deal and migrates a new database


def eventually(look):
    """The first true result of `look`."""
    deadline = time.monotonic() + PATIENCE
    while not (result := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


@contextmanager
def serving(store, *, jobs=True, **settings):
    """Yields an HTTP client for a server that runs in this process."""
    with (
        closing(Runtime(Settings(store=str(store), **settings))) as runtime,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(
            uvicorn.Config(create_app(runtime, jobs=jobs), log_config=None, access_log=False)
        )
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            eventually(lambda: server.started)
            with _client(f"http://127.0.0.1:{listener.getsockname()[1]}") as http:
                yield http
        finally:
            server.should_exit = True
            thread.join()


class ServerProcess:
    """`failgraph serve` on a free port, from the folder `code`. Settings are given without their prefix."""

    def __init__(self, store, *, code=None, **settings):
        self._log = NamedTemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", "failgraph", "serve", "--port", "0"],
            cwd=code,
            env=environment(store=store, **settings),
            stdout=self._log,
            stderr=self._log,
        )

    def __enter__(self):
        try:
            self.url = eventually(self._address)
        except BaseException:
            self.process.kill()
            raise
        self.http = _client(self.url)
        return self

    def __exit__(self, *error):
        self.http.close()
        self.process.terminate()
        self.process.wait(PATIENCE)
        self._log.close()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def _address(self):
        assert self.process.poll() is None, self.log
        line = next((line for line in self.log.splitlines() if "listening on" in line), None)
        return line and json.loads(line)["message"].split()[-1]


@contextmanager
def _platform_server(command, folder, settings):
    """Yields its URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--host=127.0.0.1", f"--port={port}"],
            cwd=folder,
            env=os.environ | settings,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def answers():
        with suppress(httpx2.TransportError):
            return httpx2.get(url, trust_env=False)

    try:
        deadline = time.monotonic() + _START_SECONDS
        while not answers():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.5)
        yield url
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def phoenix_server(program, folder):
    settings = {
        "PHOENIX_WORKING_DIR": str(folder),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
        "PHOENIX_ENABLE_MCP_SERVER": "false",
        "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
    }
    return _platform_server([program.with_name("python"), "-c", _START_PHOENIX, "serve"], folder, settings)


def mlflow_server(program, folder):
    command = [program, "server", "--workers=1", "--backend-store-uri=sqlite:///mlflow.db"]
    return _platform_server(command, folder, {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})


def environment(**settings):
    return os.environ | {f"FAILGRAPH_{name.upper()}": str(value) for name, value in settings.items()}


def _client(url):
    return httpx2.Client(base_url=url, timeout=PATIENCE, trust_env=False, verify=_NO_CERTIFICATES)
