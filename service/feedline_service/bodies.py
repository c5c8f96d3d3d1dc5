"""Request bodies: JSON or msgpack, told apart by their first byte, within the stated limits."""

import io
import json
import reprlib
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
import msgpack
from starlette.requests import ClientDisconnect, Request

from feedline_service.limits import Gate, Limits
from feedline_wire import FeedlineError, SpecError, TooLargeError

_MSGPACK_MAPS = frozenset({*range(0x80, 0x90), 0xDE, 0xDF})
_SILENT_SECONDS = 60


async def read_body(request: Request, most: int | None = None) -> bytearray:
    """A body that is no spec."""
    limits: Limits = request.app.state.service.settings

    def check(_: bytearray, size: int) -> None:
        if most is not None and size > most:
            raise TooLargeError(f"the request's body is over {most:,} bytes")
        if size > limits.max_body_size:
            raise limits.past("max_body_size", "the request's body is too large")

    return await _read(request, check)


@asynccontextmanager
async def spec_body(request: Request, limits: Limits, uploads: Gate) -> AsyncIterator[bytearray]:
    """A spec's bytes. A large one counts among the uploads for as long as it is held."""
    counted = 0

    def check(body: bytearray, size: int) -> None:
        nonlocal counted
        is_json = not _is_msgpack(body) and limits.max_json_size < limits.max_spec_size
        name = "max_json_size" if is_json else "max_spec_size"
        if size > getattr(limits, name):
            raise limits.past(name, "the spec is too large, so put its data in a file under --data")
        if size > max(counted, limits.max_body_size):
            stack.close()
            stack.enter_context(uploads.passed(counted := size))

    with ExitStack() as stack:
        yield await _read(request, check)


async def _read(request: Request, check: Callable[[bytearray, int], None]) -> bytearray:
    """`check` gets what has come, and the size that the body has at least."""
    body, declared = bytearray(), int(request.headers.get("content-length", 0))
    with anyio.move_on_after(_SILENT_SECONDS) as patience, suppress(ClientDisconnect):
        async for chunk in request.stream():
            body += chunk
            check(body, max(declared, len(body)))
            patience.deadline = anyio.current_time() + _SILENT_SECONDS
        return body
    raise SpecError("the request's body was cut")


def parse_spec(body: bytes | bytearray, limits: Limits) -> dict[str, Any]:
    """A spec that was sent, and is within the limits on its shape."""
    spec = parse_body(body, "the spec", limits=limits)
    level: list[Any] = [spec]
    values = steps = 0
    for _ in range(limits.max_nesting):
        if (values := values + sum(map(len, level))) > limits.max_values:
            raise _too_many_values(limits)
        steps += sum(_steps_in(each) for each in level if type(each) is dict and "steps" in each)
        if steps > limits.max_steps:
            raise limits.past("max_steps", "the spec has too many steps")
        level = [
            child
            for each in level
            for child in (each.values() if type(each) is dict else each)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return spec
    raise _too_deep(limits)


def parse_body(
    body: bytes | bytearray,
    what: str,
    kind: type[FeedlineError] = SpecError,
    limits: Limits | None = None,
) -> dict[str, Any]:
    try:
        value = _unpacked(body, limits) if _is_msgpack(body) else json.loads(body)
    except FeedlineError:
        raise
    except (RecursionError, msgpack.StackError):
        raise _too_deep(limits) if limits else kind(f"{what} is nested too deeply") from None
    except (ValueError, msgpack.OutOfData) as error:
        cause = str(error) or type(error).__name__
        raise kind(f"{what} is not valid JSON or msgpack: {cause}") from None
    if not isinstance(value, dict):
        raise kind(f"{what} must be an object; found {reprlib.repr(value)}")
    return value


def _unpacked(body: bytes | bytearray, limits: Limits | None) -> Any:
    # Lists get their memory when they are announced, so first see that their items are there.
    msgpack.Unpacker(io.BytesIO(body), max_buffer_size=0).skip()
    if limits is None:
        return msgpack.unpackb(body)
    left = limits.max_values

    def counted(container: Any) -> Any:  # a value of one byte can take a hundred in memory
        nonlocal left
        if (left := left - (len(container) or 1)) < 0:
            raise _too_many_values(limits)
        return container

    try:
        return msgpack.unpackb(body, list_hook=counted, object_hook=counted, max_array_len=left)
    except ValueError as error:
        if "max_array_len" in str(error):
            raise _too_many_values(limits) from None
        raise


def _steps_in(holder: dict[Any, Any]) -> int:
    """Data may have a key "steps" too."""
    match holder["steps"]:
        case [{"op": _}, *_] as steps:
            return len(steps)
    return 0


def _too_many_values(limits: Limits) -> TooLargeError:
    return limits.past("max_values", "the spec has too many values, so send them as arrays")


def _too_deep(limits: Limits) -> TooLargeError:
    return limits.past("max_nesting", "the spec is nested too deeply")


def _is_msgpack(body: bytes | bytearray) -> bool:
    return bool(body) and body[0] in _MSGPACK_MAPS
