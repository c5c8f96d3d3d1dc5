"""The two clients: the same requests, blocking or awaited."""

import builtins
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, Literal, Self, TypeVar

from feedline_client.api import Api, path_of, seconds
from feedline_client.replicas import Replicas, split_urls
from feedline_client.steps import Steps, run, run_async
from feedline_client.streams import AsyncStream, Stream
from feedline_client.subscription import MOST_INFLATED, Subscription
from feedline_client.tokens import DEFAULT_PORT

S = TypeVar("S", Stream, AsyncStream)
T = TypeVar("T")
Answer = dict[str, Any]


class _BaseClient(Generic[S]):
    _stream_type: type[S]

    def __init__(
        self,
        url: str | Iterable[str] | None = None,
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
            The server, or a list of replicas that share a catalog. By default `FEEDLINE_URL`, with
            commas between replicas, or else http://127.0.0.1:8470.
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
        self._replicas = Replicas([Api(each, token, timeout, ca_file) for each in split_urls(url)])
        self._deadline = seconds("deadline", deadline)
        self._streams: weakref.WeakSet[S] = weakref.WeakSet()

    @property
    def url(self) -> str:
        return str(self._replicas)

    @property
    def token(self) -> str | None:
        return self._replicas.apis[0].token

    def stream(
        self,
        pipeline: str | Mapping[str, Any],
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
        progress: bool = False,
        compression: Literal["zstd", "auto"] | None = None,
        max_inflated: int = MOST_INFLATED,
    ) -> S:
        """The elements of a pipeline, by name, id or description, that fall to one rank.

        `resume` takes any rank's `state_dict()`, and its epoch wins over `epoch`. The stream
        reconnects by itself, without losing or repeating an element, and raises `TransportError`
        once the server has been gone for `deadline` seconds. The four ways of dealing are those
        of `Dataset.iterate`. `compression` is for slow links; a compressed element that would take
        over `max_inflated` bytes is refused. `progress` shows a progress bar.
        """
        deadline = self._deadline if deadline is None else deadline
        how = {
            "global_batch": global_batch,
            "uneven": uneven,
            "split_at_source": split_at_source,
            "remix": remix,
        }
        subscription = Subscription(
            self._replicas,
            pipeline.get("id", "") if isinstance(pipeline, Mapping) else pipeline,
            rank,
            world_size,
            transport,
            deadline,
            how,
            progress=progress,
            compression=compression,
            max_inflated=max_inflated,
        )
        stream = self._stream_type(subscription, epoch, resume)
        self._streams.add(stream)
        return stream

    def close(self) -> None:
        """Closes the client's streams. Their `state_dict()` still works."""
        self._replicas.close()
        for stream in tuple(self._streams):
            stream.close()

    def _ask(self, request: Callable[..., Steps[T]], *arguments: Any) -> Steps[T]:
        return self._replicas.ask(self._deadline, request, *arguments)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"


class Client(_BaseClient[Stream]):
    """Talks to a Feedline server, and raises its errors as the same `FeedlineError` classes."""

    _stream_type = Stream

    def register(self, pipeline: Any, name: str | None = None) -> Answer:
        """Registers a `Dataset` or a spec dict, and returns what `describe` would."""
        return run(self._ask(Api.register, pipeline, name))

    def list(self) -> builtins.list[Answer]:
        """The descriptions of all pipelines."""
        return builtins.list(run(self._ask(Api.call, "GET", "/pipelines")))

    def describe(self, pipeline: str) -> Answer:
        """A pipeline's `id`, `name`, `element_spec`, `cardinality`, `plan` and `rewrites`."""
        return dict(run(self._ask(Api.call, "GET", path_of(pipeline))))

    def delete(self, pipeline: str) -> None:
        run(self._ask(Api.call, "DELETE", path_of(pipeline)))

    def preview(self, pipeline: str, count: int = 3) -> builtins.list[Any]:
        """The first elements, as JSON values."""
        return builtins.list(
            run(self._ask(Api.call, "GET", path_of(pipeline, "/preview", count=count)))
        )

    def stats(self, pipeline: str) -> Answer:
        """A pipeline's `stages` and `readers`, and the `verdict` on what limits its rate."""
        return dict(run(self._ask(Api.call, "GET", path_of(pipeline, "/stats"))))

    def explain(
        self, pipeline: str, format: Literal["text", "mermaid"] = "text", analyze: float = False
    ) -> str:
        """A pipeline's plan, as `Dataset.explain` shows it. `analyze` runs it on the server."""
        return str(run(self._ask(Api.explain, pipeline, format, analyze)))

    def analyze(self, *pipelines: str, **question: Any) -> Answer:
        """The graph analyzer's report on these pipelines, or on all.

        It takes `size`, `by`, `names`, `limit` and `occurrences`, as `feedline analyze` does.
        """
        return dict(run(self._ask(Api.analyze, pipelines, question)))

    def read(self, pipeline: str, indices: int | Iterable[int]) -> Any:
        """The element of an indexed pipeline at one index, or a list of those at several."""
        return run(self._ask(Api.read, pipeline, _reusable(indices)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient[AsyncStream]):
    """`Client` for anyio and asyncio. Cancelling a read loses no element."""

    _stream_type = AsyncStream

    async def register(self, pipeline: Any, name: str | None = None) -> Answer:
        return await run_async(self._ask(Api.register, pipeline, name))

    async def list(self) -> builtins.list[Answer]:
        return builtins.list(await self._get("/pipelines"))

    async def describe(self, pipeline: str) -> Answer:
        return dict(await self._get(path_of(pipeline)))

    async def delete(self, pipeline: str) -> None:
        await run_async(self._ask(Api.call, "DELETE", path_of(pipeline)))

    async def preview(self, pipeline: str, count: int = 3) -> builtins.list[Any]:
        return builtins.list(await self._get(path_of(pipeline, "/preview", count=count)))

    async def stats(self, pipeline: str) -> Answer:
        return dict(await self._get(path_of(pipeline, "/stats")))

    async def explain(
        self, pipeline: str, format: Literal["text", "mermaid"] = "text", analyze: float = False
    ) -> str:
        return str(await run_async(self._ask(Api.explain, pipeline, format, analyze)))

    async def analyze(self, *pipelines: str, **question: Any) -> Answer:
        return dict(await run_async(self._ask(Api.analyze, pipelines, question)))

    async def read(self, pipeline: str, indices: int | Iterable[int]) -> Any:
        return await run_async(self._ask(Api.read, pipeline, _reusable(indices)))

    async def aclose(self) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def _get(self, path: str) -> Any:
        return await run_async(self._ask(Api.call, "GET", path))


def _reusable(indices: Any) -> Any:
    """A request may be sent again, and an iterator would then be empty."""
    return list(indices) if isinstance(indices, Iterator) else indices
