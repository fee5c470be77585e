"""Format 3, the first in these tables. A new store is made from the models, and `legacy` reads old ones."""

revision = "3"
down_revision = None
