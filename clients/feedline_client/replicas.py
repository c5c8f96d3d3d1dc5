"""The servers that a client was given, which share a catalog: whom to ask, and whom next."""

import time
import zlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from feedline_client.api import Api
from feedline_client.patience import patiently
from feedline_client.steps import Steps
from feedline_wire import BusyError, SpecError, TransportError

T = TypeVar("T")

_AVOIDED_SECONDS = 30.0


def split_urls(urls: str | Iterable[str]) -> list[str]:
    """The URLs in a list, or in text with commas between them."""
    if isinstance(urls, str):
        urls = urls.replace(",", " ").split()
    if not isinstance(urls, Iterable) or not (listed := list(urls)):
        raise SpecError("give a server's address, or a list of the addresses of replicas")
    return listed


class Replicas:
    def __init__(self, apis: list[Api]) -> None:
        self.apis = apis
        self._avoided_until: dict[Api, float] = {}

    def __str__(self) -> str:
        return ",".join(str(api.address) for api in self.apis)

    @property
    def reached(self) -> bool:
        return any(api.reached for api in self.apis)

    def close(self) -> None:
        for api in self.apis:
            api.closed = True

    def avoid(self, api: Api) -> None:
        """Has a replica that failed asked last for a while."""
        self._avoided_until[api] = time.monotonic() + _AVOIDED_SECONDS

    def for_rank(self, pipeline: str, rank: int, world_size: int) -> list[Api]:
        """All replicas, in the order in which a rank prefers them.

        Ranks take the replicas in turn, and those of a lost one spread evenly over the rest.
        """
        count = len(self.apis)
        if world_size < count:  # or all small jobs would crowd onto the first replicas
            rank += zlib.crc32(str(pipeline).encode(errors="replace"))
        turn, home = divmod(rank, count)
        others = self.apis[home + 1 :] + self.apis[:home]
        turn %= len(others) or 1
        return [self.apis[home], *others[turn:], *others[:turn]]

    def ask(self, deadline: float, request: Callable[..., Steps[T]], *arguments: Any) -> Steps[T]:
        """Makes a request of `Api`, and waits up to `deadline` seconds while all are busy."""
        return patiently(lambda: self._ask_in_turn(request, *arguments), deadline)

    def _ask_in_turn(self, request: Callable[..., Steps[T]], *arguments: Any) -> Steps[T]:
        errors: list[TransportError] = []
        for api in (apis := self.failed_last(self.apis)):
            try:
                if api is not apis[-1]:
                    yield from api.check_alive()
                return (yield from request(api, *arguments))
            except TransportError as error:
                self.avoid(api)
                errors.append(error)
        errors.sort(key=lambda error: isinstance(error, BusyError))
        if len(errors) == 1 or isinstance(errors[-1], BusyError):  # waiting may help
            raise errors.pop()
        raise TransportError(f"no replica answers: {'; '.join(map(str, errors))}")

    def failed_last(self, apis: list[Api]) -> list[Api]:
        now = time.monotonic()
        return sorted(apis, key=lambda api: self._avoided_until.get(api, 0) > now)
