"""Every error is JSON with a `detail` that names the cause and the place."""

import logging
from collections.abc import Sequence

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from failgraph.graph_schema import FailgraphError, Record, Rejection, one_line, printable

logger = logging.getLogger(__name__)

RETRY_AFTER = {"Retry-After": "5"}

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: RETRY_AFTER, 503: RETRY_AFTER, 507: RETRY_AFTER}
_REJECTION_STATUSES = {"too_large": 413, "conflict": 409, "invalid": 422}


class Problem(Record):
    detail: str


class NothingAccepted(Exception):
    """No run in the request could be used."""

    def __init__(self, errors: Sequence[Rejection]) -> None:
        self.errors = errors or [Rejection(place="request", detail="it holds no runs")]


def problem(status: int, detail: str) -> JSONResponse:
    return JSONResponse({"detail": printable(detail)}, status, _HEADERS.get(status))


def refusal(error: FailgraphError) -> JSONResponse:
    return problem(error.status, public_detail(error))


def public_detail(error: FailgraphError) -> str:
    """Where the store is goes to the log alone."""
    if error.detail != str(error):
        logger.error("%s", error)
    return error.detail


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(FailgraphError)
    def ours(request: Request, error: FailgraphError) -> JSONResponse:
        return refusal(error)

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        causes = (f"{' '.join(map(str, cause['loc']))}: {cause['msg']}" for cause in error.errors())
        return problem(422, one_line("; ".join(causes), 500))

    @app.exception_handler(NothingAccepted)
    def nothing(request: Request, error: NothingAccepted) -> JSONResponse:
        first, more = error.errors[0], len(error.errors) - 1
        detail = f"{first.place}: {first.detail}" + (f" (and {more} more)" if more else "")
        body = {"detail": detail, "errors": [rejection.model_dump() for rejection in error.errors]}
        return JSONResponse(body, _REJECTION_STATUSES[first.reason])
