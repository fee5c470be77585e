<%! import re %>"""${message} Written by `make migration`."""

import sqlalchemy as sa
from alembic import op
% if not down_revision:

from failgraph.storage.search import create_index
% endif

revision = ${repr(up_revision)}
down_revision = ${repr(down_revision)}

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
${re.sub(r' *# ###.*\n?|, name=op.f\(.*?\)|, unique=False', "", upgrades).replace("op.f(", "(").rstrip()}
% if not down_revision:
    create_index(op.get_bind())
% endif
