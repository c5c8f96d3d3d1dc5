"""Request bodies: JSON or msgpack, told apart by their first byte, up to stated sizes."""

import json
from typing import Any

import msgpack
from starlette.requests import ClientDisconnect, Request

from feedline_wire import FeedlineError, SpecError, TooLargeError

MOST_MSGPACK_SPEC = 768 << 20
MOST_JSON_SPEC = 64 << 20
MOST_OTHER = 4 << 20

_MSGPACK_MAPS = frozenset({*range(0x80, 0x90), 0xDE, 0xDF})


async def read_body(
    request: Request, most_json: int = MOST_OTHER, most_msgpack: int = MOST_OTHER
) -> bytearray:
    body, declared = bytearray(), int(request.headers.get("content-length", 0))
    try:
        async for chunk in request.stream():
            body += chunk
            limit = most_msgpack if _is_msgpack(body) else most_json
            if max(declared, len(body)) > limit:
                raise TooLargeError(
                    f"the request's body is over the limit of {limit >> 20} MiB; "
                    "put large data in a file under --data"
                )
    except ClientDisconnect:
        raise SpecError("the request's body was cut") from None
    return body


def parse_body(
    body: bytes | bytearray, what: str, kind: type[FeedlineError] = SpecError
) -> dict[str, Any]:
    try:
        value = msgpack.unpackb(body) if _is_msgpack(body) else json.loads(body)
    except (ValueError, RecursionError) as error:
        cause = str(error) or type(error).__name__
        raise kind(f"{what} is not valid JSON or msgpack: {cause}") from None
    if not isinstance(value, dict):
        raise kind(f"{what} must be an object; found {value!r:.80}")
    return value


def _is_msgpack(body: bytes | bytearray) -> bool:
    return bool(body) and body[0] in _MSGPACK_MAPS
