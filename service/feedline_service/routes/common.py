"""What the routers share."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request, Response
from starlette.requests import HTTPConnection

from feedline.graph.node import suggestion
from feedline_service.sending.compressing import Compression
from feedline_service.sending.outlets import Outlet
from feedline_service.sending.streaming import MessageResponse, Sender
from feedline_service.service import Service
from feedline_wire import SpecError
from feedline_wire.hiding import hidden

T = TypeVar("T")

MESSAGES: dict[str, Any] = {"response_class": MessageResponse, "status_code": 200}
_NAMING = ("id", "name", "names")  # clients send these back, so they stay as they are


async def _service(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]


def json_response(value: Any, status: int = 200) -> Response:
    """Every answer but an element or an error. The read-only token sees them all, and a plan
    shows its spec's URLs, so passwords and signatures are masked here.
    """
    return Response(json.dumps(_masked(value)), status, media_type="application/json")


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: each if key in _NAMING else _masked(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_masked, value))
    return hidden(value) if isinstance(value, str) else value


def streamed(
    request: Request,
    write: Callable[[Sender], Awaitable[None]],
    compression: Compression = None,
    kind: type[MessageResponse] = MessageResponse,
) -> Response:
    """`write` goes round uvicorn, which therefore cannot keep the body out of an answer to HEAD."""
    idle_timeout = request.app.state.service.settings.idle_timeout
    return kind(_write_nothing if request.method == "HEAD" else write, idle_timeout, compression)


async def _write_nothing(_: Sender) -> None:
    pass


async def _as_stream(service: Served) -> AsyncIterator[None]:
    with service.streams.passed():
        yield


async def _as_request(service: Served) -> AsyncIterator[None]:
    with service.requests.passed():
        yield


AS_STREAM, AS_REQUEST = [Depends(_as_stream)], [Depends(_as_request)]
"""As `dependencies`, they count a route against a limit until its answer has been sent."""


def only_keys(*known: str) -> Any:
    """As a dependency, it refuses a misspelt key, which would answer another question."""

    async def check(connection: HTTPConnection) -> None:
        for key in connection.query_params.keys() - known:
            raise SpecError(f"the query has no key {key!r:.80}; {suggestion(key[:80], known)}")

    return Depends(check)


async def errand(connection: HTTPConnection, work: Callable[..., T], *args: Any) -> T:
    """Does work that may take long on a thread, for as long as its sender stays."""
    service = await _service(connection)
    return await service.errands.run(Outlet.of(connection.scope), work, *args)
