"""One rank's elements, over HTTP or a WebSocket."""

from functools import partial
from inspect import signature
from typing import Annotated

import anyio
from fastapi import APIRouter, Depends, Query, Request, Response, WebSocket, WebSocketDisconnect
from starlette.websockets import WebSocketState

from feedline_service import bodies
from feedline_service.routes.common import AS_STREAM, MESSAGES, Served, errand, only_keys, streamed
from feedline_service.sending.compressing import Compression
from feedline_service.sending.feeds import RunFeed
from feedline_service.sending.outlets import as_frames
from feedline_service.sending.streaming import Sender, while_connected
from feedline_service.service import Service
from feedline_wire import CheckpointError, FeedlineError
from feedline_wire.encoding import encode_error

_CHECKPOINT_WAIT_SECONDS = 30
_OTHER_KEYS = ("compression", "resume", "stream", "reconnects")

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

router = APIRouter(
    dependencies=[*AS_STREAM, only_keys(*signature(_place).parameters, *_OTHER_KEYS)]
)


@router.get("/pipelines/{pipeline}/stream", **MESSAGES)
@router.post("/pipelines/{pipeline}/stream", **MESSAGES)
async def stream(
    pipeline: str, place: Place, request: Request, service: Served, compression: Compression = None
) -> Response:
    """One rank's elements as wire messages. POST resumes from the checkpoint in its body."""
    body = await bodies.read_body(request)
    feed = await errand(request, _open_feed, service, pipeline, place, body)
    return streamed(request, partial(_send, service, feed), compression)


@router.websocket("/pipelines/{pipeline}/ws")
async def socket(
    pipeline: str,
    place: Place,
    ws: WebSocket,
    service: Served,
    resume: bool = False,
    compression: Compression = None,
) -> None:
    # Without a checkpoint to wait for, a mistake can refuse the handshake with its status.
    feed = None if resume else await errand(ws, _open_feed, service, pipeline, place, None)
    try:
        await ws.accept()
        sender = Sender(ws.scope, as_frames, service.settings.idle_timeout, compression)
        try:
            feed = feed or await errand(
                ws, _open_feed, service, pipeline, place, await _first_message(ws)
            )
        except FeedlineError as error:
            await while_connected(sender.outlet, partial(sender.send, encode_error(error)))
        else:
            await _send(service, feed, sender)
        if ws.client_state is WebSocketState.CONNECTED:
            await ws.close()
    except WebSocketDisconnect:
        pass


def _open_feed(
    service: Service, pipeline: str, place: dict[str, int], body: bytes | None
) -> RunFeed:
    resume = bodies.parse_body(body, "the checkpoint", CheckpointError) if body else None
    earlier = None if place.get("remix") else RunFeed.id_in(resume)
    return RunFeed(service.registry.find(pipeline, earlier), resume, **place)


async def _send(service: Service, feed: RunFeed, sender: Sender) -> None:
    with service.monitor.watching(feed, sender):
        await sender.send_run(feed, service.drain.check_stream)


async def _first_message(ws: WebSocket) -> bytes:
    with anyio.move_on_after(_CHECKPOINT_WAIT_SECONDS):
        message = await ws.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        if body := message.get("bytes") or message.get("text", "").encode():
            return bytes(body)
    raise CheckpointError("with resume=1, send the checkpoint as the first message")
