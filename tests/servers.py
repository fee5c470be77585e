"""Real servers on 127.0.0.1: in a thread where that is enough, and as a process where it must be killed."""

import json
import os
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx2
import uvicorn

from failgraph.api import create_app
from failgraph.service.runtime import Runtime
from failgraph.service.settings import Settings

PATIENCE = 120
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the system's is slow, for each client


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


def environment(**settings):
    return os.environ | {f"FAILGRAPH_{name.upper()}": str(value) for name, value in settings.items()}


def _client(url):
    return httpx2.Client(base_url=url, timeout=PATIENCE, trust_env=False, verify=_NO_CERTIFICATES)
