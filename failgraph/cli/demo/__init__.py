"""`failgraph demo`."""

from failgraph.cli.demo.command import commands

__all__ = ["commands"]
