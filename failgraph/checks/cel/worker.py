"""The process in which CEL runs. It answers each JSON line on its input with one on its output."""

import faulthandler
import json
import os
import sys
from pathlib import Path
from typing import Any

from failgraph.checks.cel.engine import Engine
from failgraph.checks.cel.facts import CallFacts, Facts, Message
from failgraph.checks.cel.rules import Program


def serve(seconds: float, megabytes: int) -> None:
    """Runs until the input closes, which it does when the parent dies."""
    engine = Engine()
    _cap_memory(megabytes)
    _send("ready")
    for line in sys.stdin:
        action, payload = json.loads(line)
        if action == "load":
            messages, calls, since = payload
            engine.load(Facts([Message(*row) for row in messages], [CallFacts(*row) for row in calls]), since)
            _send("loaded")
            continue
        # This watchdog needs neither the interpreter lock nor the parent to end a runaway rule.
        faulthandler.dump_traceback_later(seconds, exit=True)
        rule = Program(*payload)
        answer = engine.compile_error(rule) if action == "compile" else list(engine.results(rule))
        faulthandler.cancel_dump_traceback_later()
        _send(answer)


def _cap_memory(megabytes: int) -> None:
    """Allow this much on top of what the imports took. Only Linux enforces such a cap."""
    if sys.platform == "linux":
        import resource

        used = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        inherited = resource.getrlimit(resource.RLIMIT_AS)[0]
        cap = used + megabytes * 2**20
        if inherited == resource.RLIM_INFINITY or cap < inherited:
            resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _send(answer: Any) -> None:
    sys.stdout.write(json.dumps(answer) + "\n")
    sys.stdout.flush()


if __name__ == "__main__":
    serve(float(sys.argv[1]), int(sys.argv[2]))
