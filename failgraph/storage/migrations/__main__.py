"""Write the latest revision anew, as the difference between the earlier revisions and the models."""

from pathlib import Path

from alembic import command
from sqlalchemy import create_engine

from failgraph.storage.migrations import FORMAT_VERSION, alembic_config

with create_engine("sqlite://").begin() as connection:
    (Path(__file__).parent / "versions" / f"format_{FORMAT_VERSION}.py").unlink(missing_ok=True)
    config = alembic_config(connection)
    config.set_main_option("file_template", "format_%%(rev)s")
    command.upgrade(config, "head")
    command.revision(config, f"Format {FORMAT_VERSION}.", autogenerate=True, rev_id=str(FORMAT_VERSION))
