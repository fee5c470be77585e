"""Start the worker, talk to it, and notice when it dies."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any, Literal


class WorkerDied(Exception):
    """The worker gave no answer. The message says what the request did to it."""


class WorkerProcess:
    def __init__(self, seconds: float, megabytes: int) -> None:
        self._seconds, self._megabytes = seconds, megabytes
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker", str(seconds), str(megabytes)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # One arena, or the watchdog's thread would reserve a part of the memory cap for its own.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "MALLOC_ARENA_MAX": "1"},
            start_new_session=True,
        )
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout
        if not self._answers.readline():
            self.stop()
            raise WorkerDied("the CEL worker did not start; check that cel-expr-python is installed")

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, action: Literal["load", "compile", "evaluate"], payload: object) -> Any:
        request = json.dumps([action, payload]).encode() + b"\n"
        started, answer = time.monotonic(), b""
        try:
            with suppress(OSError):
                self._requests.write(request)
                self._requests.flush()
                answer = self._answers.readline()
        finally:
            # Also on an interrupt: the next request would otherwise read this one's answer.
            if not answer.endswith(b"\n"):
                self.stop()
        if answer.endswith(b"\n"):
            return json.loads(answer)
        if action == "load":
            raise WorkerDied(f"the run does not fit in the sandbox's {self._megabytes:,} MB")
        if time.monotonic() - started >= self._seconds:
            raise WorkerDied(f"the rule ran for more than {self._seconds:g} s")
        raise WorkerDied(f"the rule needed more than {self._megabytes:,} MB, or crashed the CEL engine")

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._answers.close()
        with suppress(OSError):
            self._requests.close()
