"""The one place where errors become HTTP statuses."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import Response

from feedline_service.catalog.database import CatalogError, CatalogFullError
from feedline_service.monitoring.logs import logger
from feedline_wire import (
    AccessError,
    AuthError,
    BusyError,
    FeedlineError,
    NotFoundError,
    SpecError,
    TooLargeError,
    TransportError,
)
from feedline_wire.errors import error_name

_STATUSES = {
    AuthError: 401,
    AccessError: 403,
    NotFoundError: 404,
    TooLargeError: 413,
    BusyError: 429,
    TransportError: 503,
    CatalogFullError: 507,
    CatalogError: 500,
}
_WAIT = {"Retry-After": f"{BusyError.retry_after:.0f}"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: _WAIT, 503: _WAIT}
_UNPROCESSABLE = 422
_Invalid = RequestValidationError | WebSocketRequestValidationError


def refusal(error: FeedlineError) -> Response:
    status = next((s for kind, s in _STATUSES.items() if isinstance(error, kind)), _UNPROCESSABLE)
    body = json.dumps({"error": error_name(error), "detail": str(error)})
    return Response(body, status, _HEADERS.get(status), "application/json")


def add_refusals(app: FastAPI) -> None:
    for kind in (FeedlineError, RequestValidationError, WebSocketRequestValidationError):
        app.add_exception_handler(kind, _refuse)
    app.add_exception_handler(HTTPException, _refuse_route)


async def _refuse_route(_: HTTPConnection, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    response = refusal(NotFoundError(f"{error.detail}; /docs lists the requests"))
    response.status_code = error.status_code
    response.headers.update(error.headers or {})
    return response


async def _refuse(_: HTTPConnection, error: Exception) -> Response:
    if isinstance(error, _Invalid):
        fault = error.errors()[0]
        error = SpecError(f"{fault['loc'][-1]}: {fault['msg']}; found {fault['input']!r:.80}")
    assert isinstance(error, FeedlineError)
    return refusal(error)


@contextmanager
def failing_as(kind: type[FeedlineError], doing: str) -> Iterator[None]:
    """Gives the caller a `kind` for what its input set off, and the operator the traceback."""
    try:
        yield
    except FeedlineError:
        raise
    except Exception as error:
        if not isinstance(error, RecursionError):
            logger.exception("%s failed", doing)
        raise kind(f"{doing} failed: {type(error).__name__}: {error}") from None
