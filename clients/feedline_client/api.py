"""The server's requests as steps, which both clients run."""

import base64
import json
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any
from urllib.parse import quote, urlencode

import msgpack
import numpy as np

from feedline_client.connection import Address, Connection
from feedline_client.responses import Response, read_response
from feedline_client.steps import Steps, off_loop
from feedline_client.tokens import find_token
from feedline_wire import AuthError, FeedlineError, SpecError, TransportError
from feedline_wire.decoding import Decoder, Event
from feedline_wire.errors import error_named
from feedline_wire.framing import MEDIA_TYPE

_GATEWAY_FAILURES = (502, 503, 504)


class Api:
    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        self.address = Address.parse(url)
        self.timeout = seconds("timeout", timeout)
        self.reached = False
        """Whether the server has ever answered."""
        self.closed = False
        self._token = token

    @property
    def token(self) -> str | None:
        return self._token or find_token(self.address.port if self.address.is_loopback else None)

    def register(self, pipeline: Any, name: str | None) -> Steps[dict[str, Any]]:
        body = yield from off_loop(lambda: _packed_spec(pipeline, name))
        return dict((yield from self.call("POST", "/pipelines", body)))

    def read(self, pipeline: str, indices: int | Iterable[int]) -> Steps[Any]:
        try:
            single = not isinstance(indices, Iterable) or getattr(indices, "ndim", 1) == 0
            wanted: Any = [indices] if single else indices
            body = json.dumps({"indices": list(map(operator.index, wanted))}).encode()
        except TypeError:
            raise SpecError(
                f"indices must be an integer or integers; found {indices!r:.80}"
            ) from None
        elements: list[Any] = []
        with self.translating():
            response = yield from self.request("POST", path_of(pipeline, "/elements"), body)
            with closing(response.connection):
                decoder = Decoder()
                while not decoder.ended:
                    if not isinstance(event := (yield from next_event(decoder, response)), dict):
                        elements.extend(event)
        return elements[0] if single else elements

    def call(self, method: str, path: str, body: bytes = b"") -> Steps[Any]:
        """A request's answer, parsed from JSON."""
        with self.translating():
            response = yield from self.request(method, path, body)
            with closing(response.connection):
                answer = yield from response.read()
        try:
            return json.loads(answer or b"null")
        except ValueError:
            raise FeedlineError(
                f"{self.address} is not a Feedline server: {answer!r:.80}"
            ) from None

    def request(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        *,
        websocket: bool = False,
        patience: float | None = None,
    ) -> Steps[Response]:
        """A successful response, up to its body. A refusal is raised as the server's own error."""
        if self.closed:
            raise FeedlineError("this client is closed")
        token = self.token
        head = self._head(method, path, body, token, websocket)
        connection = yield from Connection.open(self.address, patience or self.timeout)
        try:
            with suppress(ConnectionError):  # a refusal can come before the body is through
                yield from connection.send(head)
                yield from connection.send(body)
            response = yield from read_response(connection)
            if response.status >= 300 or (websocket and response.status != 101):
                raise self._refusal(response.status, (yield from response.read()))
        except BaseException:
            connection.close()
            raise
        self._token, self.reached = token, True
        return response

    @contextmanager
    def translating(self) -> Iterator[None]:
        """Turns a socket's failure into a `TransportError`."""
        try:
            yield
        except FeedlineError:
            raise
        except OSError as error:
            raise TransportError(
                f"no answer from {self.address}: {error}. Is `feedline serve` running there?"
            ) from None

    def _head(self, method: str, path: str, body: bytes, token: str | None, ws: bool) -> bytes:
        headers = {"Host": self.address.authority, "Connection": "close"}
        if token:
            if not token.isprintable():
                raise AuthError("a token cannot hold line breaks or control characters")
            headers["Authorization"] = f"Bearer {token}"
        if method == "POST":
            headers["Content-Length"] = str(len(body))
            headers["Content-Type"] = "application/json" if body[:1] == b"{" else MEDIA_TYPE
        if ws:
            headers |= {
                "Connection": "Upgrade",
                "Upgrade": "websocket",
                "Sec-WebSocket-Version": "13",
                "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
            }
        lines = [f"{name}: {value}\r\n" for name, value in headers.items()]
        return f"{method} {self.address.prefix}{path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode()

    def _refusal(self, status: int, body: bytes) -> FeedlineError:
        with suppress(ValueError, TypeError, KeyError):
            answer = json.loads(body)
            return error_named(answer["error"], answer["detail"])
        kind = TransportError if status in _GATEWAY_FAILURES else FeedlineError
        return kind(f"{self.address} answered {status}: {body.decode(errors='replace'):.200}")


def next_event(decoder: Decoder, response: Response) -> Steps[Event]:
    while (event := decoder.event()) is None:
        decoder.advance((yield from response.read_into(decoder.space())))
    return event


def path_of(pipeline: str, action: str = "", **query: Any) -> str:
    if not isinstance(pipeline, str) or not pipeline:
        raise SpecError(f"give a pipeline's name or id, as a str; found {pipeline!r:.80}")
    path = f"/pipelines/{quote(pipeline, safe='', errors='replace')}{action}"
    return f"{path}?{urlencode(query)}" if query else path


def seconds(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not value >= 0:
        raise SpecError(f"{name} must be a number of seconds, at least 0; found {value!r}")
    return value


def _packed_spec(pipeline: Any, name: str | None) -> bytes:
    spec = pipeline.to_spec(binary=True) if hasattr(pipeline, "to_spec") else pipeline
    if not isinstance(spec, Mapping):
        raise SpecError(f"register takes a Dataset or a spec dict; found a {type(spec).__name__}")
    named = {**spec} if name is None else {**spec, "name": name}
    try:
        return bytes(msgpack.packb(named, default=_plain))
    except (TypeError, ValueError, OverflowError) as error:
        raise SpecError(f"the spec cannot be sent: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.integer):
        return int(value)
    raise TypeError(f"JSON has no form for {value!r:.80}; build a Dataset and register that")
