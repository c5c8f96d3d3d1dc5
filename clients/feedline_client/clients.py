"""The two clients: the same requests, blocking or awaited."""

import builtins
import os
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Generic, Literal, Self, TypeVar

from feedline_client.api import Api, path_of
from feedline_client.reading import Subscription
from feedline_client.steps import run, run_async
from feedline_client.streams import AsyncStream, Stream
from feedline_client.tokens import DEFAULT_PORT

S = TypeVar("S", Stream, AsyncStream)
Answer = dict[str, Any]


class _BaseClient(Generic[S]):
    _stream_type: type[S]

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        deadline: float = 60.0,
        timeout: float = 600.0,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        """
        Parameters
        ----------
        url
            The server. By default `FEEDLINE_URL`, or else http://127.0.0.1:8470.
        token
            By default `FEEDLINE_TOKEN`, or else, for a loopback address, your own server's.
        deadline
            For how many seconds a stream tries to reach a server that it has lost, and any
            request waits for one that is busy.
        timeout
            How many seconds any other request waits for its answer.
        ca_file
            The certificates to trust for an https address. By default `FEEDLINE_CA_FILE`, or else
            the system's.
        """
        url = url or os.environ.get("FEEDLINE_URL") or f"http://127.0.0.1:{DEFAULT_PORT}"
        self._api = Api(url, token, timeout, ca_file, deadline)
        self._deadline = deadline
        self._streams: weakref.WeakSet[S] = weakref.WeakSet()

    @property
    def url(self) -> str:
        return str(self._api.address)

    @property
    def token(self) -> str | None:
        return self._api.token

    def stream(
        self,
        pipeline: str,
        rank: int = 0,
        world_size: int = 1,
        epoch: int = 0,
        *,
        transport: Literal["http", "websocket"] = "http",
        resume: Mapping[str, Any] | None = None,
        deadline: float | None = None,
        global_batch: bool = False,
        uneven: bool = False,
        split_at_source: bool = False,
        remix: bool = False,
    ) -> S:
        """The elements of a pipeline, by name or id, that fall to one rank of `world_size`.

        `resume` takes any rank's `state_dict()`, and its epoch wins over `epoch`. The stream
        reconnects by itself, without losing or repeating an element, and raises `TransportError`
        once the server has been gone for `deadline` seconds. The last four arguments are those
        of `Dataset.iterate`.
        """
        deadline = self._deadline if deadline is None else deadline
        how = {
            "global_batch": global_batch,
            "uneven": uneven,
            "split_at_source": split_at_source,
            "remix": remix,
        }
        subscription = Subscription(self._api, pipeline, rank, world_size, transport, deadline, how)
        stream = self._stream_type(subscription, epoch, resume)
        self._streams.add(stream)
        return stream

    def close(self) -> None:
        """Closes the client's streams. Their `state_dict()` still works."""
        self._api.closed = True
        for stream in tuple(self._streams):
            stream.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"


class Client(_BaseClient[Stream]):
    """Talks to a Feedline server, and raises its errors as the same `FeedlineError` classes."""

    _stream_type = Stream

    def register(self, pipeline: Any, name: str | None = None) -> Answer:
        """Registers a `Dataset` or a spec dict, and returns what `describe` would."""
        return run(self._api.register(pipeline, name))

    def list(self) -> builtins.list[Answer]:
        """The descriptions of all pipelines."""
        return builtins.list(run(self._api.call("GET", "/pipelines")))

    def describe(self, pipeline: str) -> Answer:
        """A pipeline's `id`, `name`, `element_spec`, `cardinality`, `plan` and `rewrites`."""
        return dict(run(self._api.call("GET", path_of(pipeline))))

    def delete(self, pipeline: str) -> None:
        run(self._api.call("DELETE", path_of(pipeline)))

    def preview(self, pipeline: str, count: int = 3) -> builtins.list[Any]:
        """The first elements, as JSON values."""
        return builtins.list(run(self._api.call("GET", path_of(pipeline, "/preview", count=count))))

    def stats(self, pipeline: str) -> Answer:
        """The counters of a pipeline's current and latest runs."""
        return dict(run(self._api.call("GET", path_of(pipeline, "/stats"))))

    def read(self, pipeline: str, indices: int | Iterable[int]) -> Any:
        """The element of an indexed pipeline at one index, or a list of those at several."""
        return run(self._api.read(pipeline, indices))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient[AsyncStream]):
    """`Client` for anyio and asyncio. Cancelling a read loses no element."""

    _stream_type = AsyncStream

    async def register(self, pipeline: Any, name: str | None = None) -> Answer:
        return await run_async(self._api.register(pipeline, name))

    async def list(self) -> builtins.list[Answer]:
        return builtins.list(await self._get("/pipelines"))

    async def describe(self, pipeline: str) -> Answer:
        return dict(await self._get(path_of(pipeline)))

    async def delete(self, pipeline: str) -> None:
        await run_async(self._api.call("DELETE", path_of(pipeline)))

    async def preview(self, pipeline: str, count: int = 3) -> builtins.list[Any]:
        return builtins.list(await self._get(path_of(pipeline, "/preview", count=count)))

    async def stats(self, pipeline: str) -> Answer:
        return dict(await self._get(path_of(pipeline, "/stats")))

    async def read(self, pipeline: str, indices: int | Iterable[int]) -> Any:
        return await run_async(self._api.read(pipeline, indices))

    async def aclose(self) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def _get(self, path: str) -> Any:
        return await run_async(self._api.call("GET", path))
