"""The web pages, rendered on the server from the same service as the REST routes."""

from failgraph.api.web.mounting import mount_pages

__all__ = ["mount_pages"]
