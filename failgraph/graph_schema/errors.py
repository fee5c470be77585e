"""Errors that a user can act on. Each message is one line that names the cause."""


class FailgraphError(Exception):
    """The base of every error that Failgraph raises on purpose."""

    status = 500
    """What a server answers with."""

    def __init__(self, detail: str = "", *, place: str | None = None) -> None:
        super().__init__(f"{place}: {detail}" if place else detail)
        self.detail = detail
        """Without the place, such as a store's path, which a remote client is not told."""


class InvalidInput(FailgraphError):
    """A file, request or setting cannot be used as it is."""

    status = 422


class TooLarge(InvalidInput):
    """Input is past a stated limit."""

    status = 413


class NotFound(FailgraphError):
    """The team has nothing by that name or id."""

    status = 404


class Conflict(FailgraphError):
    """The request contradicts what is stored."""

    status = 409


class Unauthorized(FailgraphError):
    """The key is missing, unknown or revoked."""

    status = 401


class Forbidden(FailgraphError):
    """The caller may not do this."""

    status = 403


class Unavailable(FailgraphError):
    """The store, server or embedding model cannot be used right now."""

    status = 503


class Overloaded(Unavailable):
    """Too many runs wait to be checked. Nothing was stored, so send them again later."""

    status = 429


class StoreFull(Unavailable):
    """The store's disk has no room left."""

    status = 507


class IncompatibleStore(FailgraphError):
    """The store was written in a newer format, or with another embedding model or signature version."""

    status = 503


def error_for(status: int, detail: str) -> FailgraphError:
    """The error that a server's answer stands for."""
    refusals = (InvalidInput, TooLarge, NotFound, Conflict, Unauthorized, Forbidden)
    kinds = (*refusals, Unavailable, Overloaded, StoreFull)
    return next((kind for kind in kinds if kind.status == status), FailgraphError)(detail)
