"""Write the store and the export of format 3: `python -m tests.format_3.write`.

Only until format 3 is released. After that, never write these files again.
"""

import gzip
from pathlib import Path
from tempfile import TemporaryDirectory

from failgraph import Failgraph
from tests.made_up import passed, timed_out

HERE = Path(__file__).parent


def main():
    with TemporaryDirectory() as folder:
        file = Path(folder) / "failgraph.db"
        # That store has a fix, a guard rule, a key, a destination and feedback that waits.
        file.write_bytes(gzip.decompress((HERE.parent / "format_2" / "failgraph.db.gz").read_bytes()))
        with Failgraph(folder) as service:
            service.runs.rediagnose(everything=True)
            about = {"agent": "inn", "environment": "staging", "tags": {"plan": "free"}}
            service.ingest([timed_out(70, user="ada@example.com", **about), passed(71, **about)])
            service.ingest(passed(72, agent="inn", release="2.0"), candidate=True)
        with Failgraph(folder) as service:
            service.maintenance.export(HERE / "export.jsonl.gz")
        (HERE / "failgraph.db.gz").write_bytes(gzip.compress(file.read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
