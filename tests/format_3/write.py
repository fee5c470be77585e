"""After a change to the tables: `make migration`.

While the format is 3, this writes its store and its export anew. Once that is released, raise
`FORMAT_VERSION` first, and this writes the Alembic revision that brings that store to the models.
"""

import gzip
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from alembic import command
from sqlalchemy import NullPool, create_engine

from failgraph import Failgraph
from failgraph.storage.migrations import FORMAT_VERSION, alembic_config
from tests.made_up import passed, timed_out

HERE = Path(__file__).parent


@contextmanager
def migrating():
    """Alembic's settings, on a copy of the store of format 3 that every revision has been applied to."""
    with TemporaryDirectory() as folder:
        file = Path(folder) / "failgraph.db"
        file.write_bytes(gzip.decompress((HERE / "failgraph.db.gz").read_bytes()))
        with create_engine(f"sqlite:///{file}", poolclass=NullPool).begin() as connection:
            config = alembic_config(connection)
            command.upgrade(config, "head")
            yield config


def write_revision():
    with migrating() as config:
        config.set_main_option("file_template", "format_%%(rev)s")
        command.revision(config, f"Format {FORMAT_VERSION}.", autogenerate=True, rev_id=str(FORMAT_VERSION))


def write_store():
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
    write_store() if FORMAT_VERSION == 3 else write_revision()
