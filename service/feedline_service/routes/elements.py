"""A pipeline's first elements, or chosen ones."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from feedline_service import bodies
from feedline_service.monitoring.samples import as_sample
from feedline_service.routes.common import AS_REQUEST, MESSAGES, Served, errand, only_keys, streamed
from feedline_service.sending import previews
from feedline_service.sending.feeds import Parcel, read_parcels
from feedline_service.sending.outlets import Outlet
from feedline_service.sending.streaming import MessageResponse, Sender, while_connected
from feedline_service.service import Service
from feedline_wire import SpecError, TooLargeError

MOST_INDICES = 100_000

router = APIRouter(dependencies=AS_REQUEST)


@router.get("/pipelines/{pipeline}/preview", dependencies=[only_keys("count")])
async def preview(
    pipeline: str,
    request: Request,
    service: Served,
    count: Annotated[int, Query(ge=0, le=previews.MOST_ELEMENTS)] = 3,
) -> Response:
    """The first elements, as a JSON list."""
    return await _shown(pipeline, request, service, count, previews.as_json)


@router.get("/pipelines/{pipeline}/sample")
async def sample(pipeline: str, request: Request, service: Served) -> Response:
    """A list of the first element, if any, as the status page shows it: with pictures as PNGs."""
    return await _shown(pipeline, request, service, 1, as_sample)


class _LargeJson(MessageResponse):
    """uvicorn would keep a plain answer for good, and uncounted, if its reader took nothing."""

    media_type = "application/json"


async def _shown(
    pipeline: str, request: Request, service: Service, count: int, show: Callable[[Any], Any]
) -> Response:
    found = await errand(request, service.registry.find, pipeline)
    body = (await previews.preview(found.dataset, count, Outlet.of(request.scope), show)).encode()

    async def send(sender: Sender) -> None:
        await while_connected(sender.outlet, partial(sender.send, body))

    return streamed(request, send, kind=_LargeJson)


@router.get("/pipelines/{pipeline}/elements", **MESSAGES)
@router.post("/pipelines/{pipeline}/elements", **MESSAGES)
async def elements(pipeline: str, request: Request, service: Served, indices: str = "") -> Response:
    """The elements at `indices=1,5,7`, or at a body's `{"indices": [...]}`, as messages."""
    body = await bodies.read_body(request)
    parcels = await errand(request, _begin_reading, service, pipeline, indices, body)

    async def send(sender: Sender) -> None:
        await while_connected(
            sender.outlet, lambda: sender.send_parcels(lambda: errand(request, next, parcels, None))
        )

    return streamed(request, send)


def _begin_reading(service: Service, pipeline: str, query: str, body: bytes) -> Iterator[Parcel]:
    parcels = read_parcels(service.registry.find(pipeline), _indices(query, body))
    return chain(list(islice(parcels, 1)), parcels)  # most mistakes then get an HTTP status


def _indices(query: str, body: bytes) -> list[int]:
    try:
        given = (
            bodies.parse_body(body, "the body")["indices"]
            if body
            else [*map(int, query.split(","))]
        )
    except (KeyError, ValueError):
        given = None
    if not isinstance(given, list) or not {int}.issuperset(map(type, given)):
        raise SpecError('give integers, as ?indices=1,5,7 or as the body {"indices": [1, 5, 7]}')
    if len(given) > MOST_INDICES:
        raise TooLargeError(f"one request reads at most {MOST_INDICES} indices; found {len(given)}")
    return given
