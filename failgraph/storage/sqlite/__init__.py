"""The embedded store: one SQLite file, with a table for each kind of node."""
