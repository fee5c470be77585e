from contextlib import closing

from alembic import command
from sqlalchemy import create_engine, inspect

from failgraph.storage import FORMAT_VERSION, open_store
from failgraph.storage.migrations import alembic_config
from tests.postgres.server import wipe


def schema(engine):
    inspector = inspect(engine)
    parts = ("columns", "indexes", "foreign_keys", "unique_constraints", "check_constraints")
    return {
        (table, part): sorted(map(repr, found))
        for part in parts
        for (_, table), found in getattr(inspector, f"get_multi_{part}")().items()
        if found and not table.startswith("procrastinate_")  # which makes its own tables
    }


def migrated(url):
    engine = create_engine(url)
    with engine.begin() as connection:
        command.upgrade(alembic_config(connection), str(FORMAT_VERSION))
    found = schema(engine)
    engine.dispose()
    return found


def test_the_revisions_make_what_the_models_do(store):
    """If this fails, run `make migration`."""
    assert migrated("sqlite://") == schema(store.engine)


def test_on_postgres_too(postgres_url):
    with closing(open_store(postgres_url)) as store:
        from_models = schema(store.engine)
    wipe(postgres_url)
    assert migrated(postgres_url.replace("postgresql:", "postgresql+psycopg:")) == from_models
