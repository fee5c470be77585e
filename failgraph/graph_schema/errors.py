"""Errors that a user can act on. Each message is one line that names the cause."""


class FailgraphError(Exception):
    """The base of every error that Failgraph raises on purpose."""


class InvalidInput(FailgraphError):
    """A file, request or setting cannot be used as it is."""


class TooLarge(InvalidInput):
    """Input is past a stated limit."""


class NotFound(FailgraphError):
    """The team has nothing by that name or id."""


class Conflict(FailgraphError):
    """The request contradicts what is stored."""


class Unauthorized(FailgraphError):
    """The key is missing, unknown or revoked."""


class Forbidden(FailgraphError):
    """The caller may not do this."""


class Unavailable(FailgraphError):
    """The store, server or embedding model cannot be used right now."""


class StoreFull(Unavailable):
    """The store's disk has no room left."""


class IncompatibleStore(FailgraphError):
    """The store was written in a newer format, or with another embedding model or signature version."""
