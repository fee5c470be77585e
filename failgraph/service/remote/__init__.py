"""The same service, on a server."""

from failgraph.service.remote.client import Client

__all__ = ["Client"]
