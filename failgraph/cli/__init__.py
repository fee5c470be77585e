"""The `failgraph` command. The service is imported only once a command runs, so that `--help` is quick."""

from failgraph.cli.app import main

__all__ = ["main"]
