"""Runs that Failgraph has already read, on their way from the command line to a server."""

from typing import Any

from failgraph.graph_schema import InvalidInput, Run
from failgraph.traces.conversation import too_many_steps
from failgraph.traces.limits import MAX_STEPS
from failgraph.traces.values import as_dict, as_list, dig

_VERSION = 1


def dump_run(run: Run) -> bytes:
    """One JSON line that `read_runs` reads back as an equal run."""
    return b'{"failgraph":%d,"run":%b}\n' % (_VERSION, run.model_dump_json(exclude_defaults=True).encode())


class DumpedRunReader:
    def read(self, record: Any) -> list[Run] | None:
        if as_dict(record).keys() != {"failgraph", "run"}:
            return None
        if record["failgraph"] != _VERSION:
            raise InvalidInput("a newer Failgraph wrote this run; upgrade the one that reads it")
        if len(as_list(dig(record, "run", "steps"))) > MAX_STEPS:
            raise too_many_steps()
        return [Run.model_validate({"format": "native", "place": ""} | as_dict(record["run"]))]
