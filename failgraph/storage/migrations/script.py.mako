<%!
import re

# Alembic's comments, and what the naming convention and the defaults already say.
NOISE = r" *# ###.*\n?|, name=op.f\('(pk|fk|uq)_.*?\)|, unique=False"
%>"""${message} Written by `make migration`."""

import sqlalchemy as sa
from alembic import op
% if not down_revision:

from failgraph.storage.search import create_index
% endif

revision = ${repr(up_revision)}
down_revision = ${repr(down_revision)}

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
${re.sub(NOISE, "", re.sub(r"create_index\(op.f\(.*?\)", "create_index(None", upgrades)).rstrip()}
% if not down_revision:
    create_index(op.get_bind())
% endif
