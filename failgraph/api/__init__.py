"""The HTTP server: REST, the OTLP receiver and the web pages, all over the service."""

from failgraph.api.app import create_app
from failgraph.api.server import serve, work

__all__ = ["create_app", "serve", "work"]
