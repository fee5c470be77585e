"""`failgraph demo`."""

from failgraph.cli.demo import command
