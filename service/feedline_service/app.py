"""The HTTP and WebSocket endpoints."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated, Any

import anyio
from fastapi import Depends, FastAPI, Query, Request, Response, WebSocket, WebSocketDisconnect
from starlette.websockets import WebSocketState

from feedline_service import bodies, previews
from feedline_service.auth import RequireToken
from feedline_service.feeds import Parcel, RunFeed, read_parcels
from feedline_service.openapi import SPEC_BODY, describe_api
from feedline_service.outlets import Outlet, as_frames
from feedline_service.refusals import add_refusals
from feedline_service.registry import Registry
from feedline_service.stats import RunLog
from feedline_service.streaming import MessageResponse, Sender, on_thread, while_connected
from feedline_wire import CheckpointError, FeedlineError, SpecError, TooLargeError
from feedline_wire.encoding import encode_error

MOST_INDICES = 100_000
_CHECKPOINT_WAIT_SECONDS = 30
_MESSAGES: dict[str, Any] = {"response_class": MessageResponse, "status_code": 200}

Count = Annotated[int, Query(ge=0, lt=2**62)]


async def _place(
    rank: Count = 0,
    world_size: Count = 1,
    epoch: Count = 0,
    start: Count = 0,
    global_batch: bool = False,
    uneven: bool = False,
    split_at_source: bool = False,
    remix: bool = False,
) -> dict[str, int]:
    place = {"rank": rank, "world_size": world_size, "epoch": epoch, "start": start}
    how = {
        "global_batch": global_batch,
        "uneven": uneven,
        "split_at_source": split_at_source,
        "remix": remix,
    }
    return place | {key: True for key, chosen in how.items() if chosen}


Place = Annotated[dict[str, int], Depends(_place)]


def create_app(registry: Registry, token: str, idle_timeout: float) -> FastAPI:
    app = FastAPI(title="Feedline", redoc_url=None)
    app.add_middleware(RequireToken, token=token)
    add_refusals(app)
    log = RunLog()
    _add_catalog_routes(app, registry, log)
    _add_stream_routes(app, registry, log, idle_timeout)
    _add_element_routes(app, registry, idle_timeout)
    describe_api(app)
    return app


def _add_catalog_routes(app: FastAPI, registry: Registry, log: RunLog) -> None:
    @app.get("/healthz", openapi_extra={"security": []})
    async def health() -> Response:
        return _json({"status": "ok"})

    @app.post("/pipelines", status_code=201, openapi_extra=SPEC_BODY)
    async def register(request: Request) -> Response:
        """Registers a spec. The status is 200 if the pipeline was there already."""
        body = await bodies.read_body(request, bodies.MOST_JSON_SPEC, bodies.MOST_MSGPACK_SPEC)
        description, new = await on_thread(registry.register, body)
        return _json(description, 201 if new else 200)

    @app.get("/pipelines")
    async def list_pipelines() -> Response:
        return await on_thread(lambda: _json(registry.catalog.describe()))

    @app.get("/pipelines/{pipeline}")
    async def describe(pipeline: str) -> Response:
        return _json((await on_thread(registry.catalog.describe, pipeline))[0])

    @app.delete("/pipelines/{pipeline}", status_code=204)
    async def delete(pipeline: str) -> None:
        """Removes a pipeline. Given one of its several names, it removes that name alone."""
        if id := await on_thread(registry.remove, pipeline):
            log.forget(id)

    @app.get("/pipelines/{pipeline}/stats")
    async def stats(pipeline: str) -> Response:
        """The per-stage counters of the current and the latest runs."""
        id = await on_thread(registry.catalog.resolve, pipeline)
        return _json({"id": id, "runs": log.runs(id)})


def _add_stream_routes(app: FastAPI, registry: Registry, log: RunLog, idle_timeout: float) -> None:
    def open_feed(pipeline: str, place: dict[str, int], body: bytes | None) -> RunFeed:
        resume = bodies.parse_body(body, "the checkpoint", CheckpointError) if body else None
        earlier = None if place.get("remix") else RunFeed.id_in(resume)
        return RunFeed(registry.find(pipeline, earlier), resume, **place)

    async def send(feed: RunFeed, sender: Sender) -> None:
        with log.watching(feed):
            await sender.send_run(feed)

    @app.get("/pipelines/{pipeline}/stream", **_MESSAGES)
    @app.post("/pipelines/{pipeline}/stream", **_MESSAGES)
    async def stream(pipeline: str, place: Place, request: Request) -> Response:
        """One rank's elements as wire messages. POST resumes from the checkpoint in its body."""
        feed = await on_thread(open_feed, pipeline, place, await bodies.read_body(request))
        return MessageResponse(lambda sender: send(feed, sender), idle_timeout)

    @app.websocket("/pipelines/{pipeline}/ws")
    async def socket(pipeline: str, place: Place, ws: WebSocket, resume: bool = False) -> None:
        # Without a checkpoint to wait for, a mistake can refuse the handshake with its status.
        feed = None if resume else await on_thread(open_feed, pipeline, place, None)
        try:
            await ws.accept()
            try:
                feed = feed or await on_thread(open_feed, pipeline, place, await _first_message(ws))
            except FeedlineError as error:
                await ws.send_bytes(encode_error(error))
            else:
                await send(feed, Sender(ws.scope, as_frames, idle_timeout))
            if ws.client_state is WebSocketState.CONNECTED:
                await ws.close()
        except WebSocketDisconnect:
            pass


def _add_element_routes(app: FastAPI, registry: Registry, idle_timeout: float) -> None:
    @app.get("/pipelines/{pipeline}/preview")
    async def preview(
        pipeline: str,
        request: Request,
        count: Annotated[int, Query(ge=0, le=previews.MOST_ELEMENTS)] = 3,
    ) -> Response:
        """The first elements, as a JSON list."""
        found = await on_thread(registry.find, pipeline)
        text = await previews.preview(found.dataset, count, Outlet.of(request.scope))
        return Response(text, media_type="application/json")

    def begin_reading(pipeline: str, query: str, body: bytes) -> Iterator[Parcel]:
        parcels = read_parcels(registry.find(pipeline), _indices(query, body))
        return chain(list(islice(parcels, 1)), parcels)  # most mistakes then get an HTTP status

    @app.get("/pipelines/{pipeline}/elements", **_MESSAGES)
    @app.post("/pipelines/{pipeline}/elements", **_MESSAGES)
    async def elements(pipeline: str, request: Request, indices: str = "") -> Response:
        """The elements at `indices=1,5,7`, or at a body's `{"indices": [...]}`, as messages."""
        parcels = await on_thread(begin_reading, pipeline, indices, await bodies.read_body(request))

        async def send(sender: Sender) -> None:
            await while_connected(
                sender.outlet, lambda: sender.send_parcels(lambda: on_thread(next, parcels, None))
            )

        return MessageResponse(send, idle_timeout)


async def _first_message(ws: WebSocket) -> bytes:
    with anyio.move_on_after(_CHECKPOINT_WAIT_SECONDS):
        message = await ws.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        if body := message.get("bytes") or message.get("text", "").encode():
            return bytes(body)
    raise CheckpointError("with resume=1, send the checkpoint as the first message")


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


def _json(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(value), status, media_type="application/json")
