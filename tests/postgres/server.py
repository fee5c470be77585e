"""A real PostgreSQL from the installed programs. Run this file to get a throwaway one on port 5433."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

# PostgreSQL refuses to run as root.
AS_USER = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}


class PostgresServer:
    """It keeps its folder and port across restarts. `close` drops its data."""

    def __init__(self, port=None):
        self.folder = Path(tempfile.mkdtemp(prefix="failgraph-postgres-"))
        self.port = port or _free_port()
        self.url = f"postgresql://failgraph@127.0.0.1:{self.port}/postgres"
        self._process = None
        if AS_USER:
            shutil.chown(self.folder, AS_USER["user"])
        options = ["--username=failgraph", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        self._launch("initdb", "--pgdata=data", *options).wait()

    def start(self):
        """Returns once it takes queries. Does nothing when it already runs."""
        if self._process:
            return
        # With no socket file, as the usual folder for those belongs to the system's own server.
        self._process = self._launch("postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "")
        while self._launch("pg_isready", "--dbname", self.url, "--quiet").wait():
            if self._process.poll() is not None:
                self._process = None
                raise RuntimeError("PostgreSQL did not start:\n" + (self.folder / "log").read_text())
            time.sleep(0.05)

    def stop(self):
        """A clean shutdown."""
        self._end(signal.SIGINT)

    def kill(self):
        """A crash, which the next start recovers from."""
        self._end(signal.SIGQUIT)

    def wait(self):
        self._process.wait()

    def close(self):
        self.kill()
        shutil.rmtree(self.folder)

    def _end(self, how):
        if process := self._process:
            self._process = None
            process.send_signal(how)
            process.wait()

    def _launch(self, program, *arguments):
        with (self.folder / "log").open("a") as log:
            command = [_programs() / program, *map(str, arguments)]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **AS_USER)


def wipe(url):
    import psycopg  # `make postgres` runs without the project's packages

    with psycopg.connect(url) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")


def missing_tools():
    """Why the server cannot run here, or None."""
    return None if _programs() else "PostgreSQL's initdb was not found; on Debian, install `postgresql`"


def _programs():
    """Debian keeps them off the path."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def main():
    if reason := missing_tools():
        sys.exit(reason)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with closing(PostgresServer(port=5433)) as server, suppress(KeyboardInterrupt):
        try:
            server.start()
        except RuntimeError as error:
            sys.exit(str(error))
        sys.stderr.write(f"PostgreSQL is at {server.url}. Ctrl-C stops it and drops its data.\n")
        server.wait()


if __name__ == "__main__":
    main()
