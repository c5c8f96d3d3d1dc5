"""One implementation for both clients: generators that yield wherever they would block.

`run` blocks there, and `run_async` awaits. After a cancelled wait a generator can be run again.
"""

import selectors
import socket
import time
from collections.abc import Callable, Generator
from typing import NamedTuple, TypeAlias, TypeVar, cast

import anyio
import anyio.lowlevel
import anyio.to_thread

T = TypeVar("T")

# Unlike epoll, these need no file descriptor of their own.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Wait(NamedTuple):
    """Until the socket is ready, or at most `seconds`. Without a socket, a pause."""

    seconds: float
    sock: socket.socket | None = None
    writing: bool = False


Step: TypeAlias = Wait | Callable[[], None] | None
"""A wait, slow work to keep off an event loop, or None to hand control back to the caller."""
Steps: TypeAlias = Generator[Step, None, T]


def off_loop(work: Callable[[], T]) -> Steps[T]:
    """The result of `work`, which an async client runs on a thread."""
    results: list[T] = []
    errors: list[Exception] = []

    def attempt() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)

    while not results:
        yield attempt
        if errors:
            raise errors.pop()
    return results[0]


def run(steps: Steps[T]) -> T:
    """Runs the steps to their end or their next None."""
    try:
        while (step := next(steps)) is not None:
            if not isinstance(step, Wait):
                step()
            elif step.sock is None:
                time.sleep(step.seconds)
            else:
                with _Selector() as selector:
                    event = selectors.EVENT_WRITE if step.writing else selectors.EVENT_READ
                    selector.register(step.sock, event)
                    selector.select(step.seconds)
    except StopIteration as stop:
        return cast(T, stop.value)
    return cast(T, None)


async def run_async(steps: Steps[T]) -> T:
    """Like `run`, on the event loop."""
    await anyio.lowlevel.checkpoint()
    try:
        while (step := next(steps)) is not None:
            if not isinstance(step, Wait):
                await anyio.to_thread.run_sync(step, abandon_on_cancel=True)
            elif step.sock is None:
                await anyio.sleep(step.seconds)
            else:
                with anyio.move_on_after(step.seconds):
                    await (anyio.wait_writable if step.writing else anyio.wait_readable)(step.sock)
    except StopIteration as stop:
        return cast(T, stop.value)
    return cast(T, None)
