"""A real Neo4j from Maven's jars. Run this file to get a throwaway one on port 7687."""

import hashlib
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

HERE = Path(__file__).resolve().parent
CLASSPATH_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath"
# A short-lived server starts soonest with the quick compiler and the simple collector.
JAVA_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
SETTINGS = """\
server.bolt.enabled=true
server.bolt.listen_address=127.0.0.1:{port}
server.bolt.advertised_address=127.0.0.1:{port}
server.bolt.telemetry.enabled=false
dbms.usage_report.enabled=false
dbms.security.auth_enabled={auth}
server.memory.pagecache.size=256m
db.tx_log.preallocate=false
"""


class Neo4jServer:
    """It keeps its folder and port across restarts, and ends with the process that started it."""

    def __init__(self, folder, port=None, heap="1g"):
        self.folder = Path(folder)
        self.port = port or _free_port()
        self.url = f"bolt://127.0.0.1:{self.port}"
        self._heap = heap
        self._process = None

    def start(self, auth=False):
        """Returns once it takes queries. Does nothing when it already runs."""
        if self._process:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "neo4j.conf").write_text(SETTINGS.format(port=self.port, auth=str(auth).lower()))
        java = ["java", f"-Xmx{self._heap}", *JAVA_OPTIONS, "-cp", _classpath()]
        errors = self.folder / "stderr.log"
        with errors.open("w") as log:
            self._process = subprocess.Popen(
                [*java, HERE / "Server.java", self.folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        if "ready\n" not in self._process.stdout:
            self.kill()
            causes = [line for line in errors.read_text().splitlines() if not line.startswith("\t")]
            raise RuntimeError("Neo4j did not start:\n" + "\n".join(causes))

    def stop(self):
        """A clean shutdown."""
        if process := self._process:
            self._process = None
            process.communicate()

    def kill(self):
        """A crash, which the next start recovers from."""
        if self._process:
            self._process.kill()
        self.stop()

    @contextmanager
    def frozen(self):
        """It takes connections, and answers nothing."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def restart(self, auth=False):
        self.stop()
        self.start(auth)

    def wait(self):
        self._process.wait()


def wipe(url):
    from neo4j import GraphDatabase  # slow to import, and most runs of a few tests do without

    with GraphDatabase.driver(url) as driver, driver.session(database="neo4j") as session:
        session.run("MATCH (n) CALL (n) { DETACH DELETE n } IN TRANSACTIONS").consume()


def missing_tools():
    """Why the server cannot run here, or None."""
    missing = [tool for tool in ("java", "javac", "mvn") if not shutil.which(tool)]
    # macOS has a `javac` that only says where to get Java.
    version = "" if missing else subprocess.run(["javac", "-version"], capture_output=True, text=True).stdout
    if version.startswith("javac ") and int(version.split()[1].split(".")[0].split("-")[0]) >= 17:
        return None
    return "Neo4j needs a JDK, 17 or later, and Maven" + (f"; {missing[0]} was not found" if missing else "")


def _classpath():
    """Maven downloads the jars the first time, and again if any has gone."""
    pom = HERE / "pom.xml"
    listing = HERE / "target" / f"classpath-{hashlib.sha256(pom.read_bytes()).hexdigest()[:8]}"
    if not listing.exists() or not all(Path(jar).exists() for jar in listing.read_text().split(":")):
        maven = ["mvn", "--batch-mode", "--quiet", "--file", pom]
        subprocess.run([*maven, CLASSPATH_GOAL, f"-Dmdep.outputFile={listing}"], check=True)
    return listing.read_text()


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def main():
    if reason := missing_tools():
        sys.exit(reason)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="failgraph-neo4j-") as folder, suppress(KeyboardInterrupt):
        server = Neo4jServer(folder, port=7687)
        try:
            server.start()
            sys.stderr.write(
                f"Neo4j is at {server.url} with no password. Ctrl-C stops it and drops its data.\n"
            )
            server.wait()
        except RuntimeError as error:
            sys.exit(str(error))
        finally:
            server.kill()


if __name__ == "__main__":
    main()
