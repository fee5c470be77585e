"""The HTTP status of each error, for the server to send and the client to read back."""

from failgraph.graph_schema import (
    Conflict,
    FailgraphError,
    Forbidden,
    IncompatibleStore,
    InvalidInput,
    NotFound,
    StoreFull,
    TooLarge,
    Unauthorized,
    Unavailable,
)

_STATUSES: dict[type[FailgraphError], int] = {
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    TooLarge: 413,
    InvalidInput: 422,
    Unavailable: 503,
    IncompatibleStore: 503,
    StoreFull: 507,
}


def status_of(error: FailgraphError) -> int:
    return next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 500)


def error_for(status: int, detail: str) -> FailgraphError:
    return next((kind for kind, code in _STATUSES.items() if code == status), FailgraphError)(detail)
