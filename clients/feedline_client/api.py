"""The server's requests as steps, which both clients run."""

import base64
import json
import operator
import os
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any
from urllib.parse import quote, urlencode

import msgpack
import numpy as np

from feedline_client.connection import Address, Connection
from feedline_client.patience import retry_after
from feedline_client.proving import demand_proof
from feedline_client.responses import Response, read_response
from feedline_client.steps import Steps, off_loop
from feedline_client.tls import trusted_file
from feedline_client.tokens import find_token, given_token
from feedline_wire import AuthError, BusyError, FeedlineError, SpecError, TransportError
from feedline_wire.decoding import Decoder, Event
from feedline_wire.errors import error_named
from feedline_wire.framing import MEDIA_TYPE

ANALYZE_SECONDS = 3.0
IS_IT_RUNNING = "Is `feedline serve` running there? With TLS, its address starts with https://"
_ALIVE_SECONDS = 3.0
_BUSY = (429, 503)
_GATEWAY_FAILURES = (502, 504)


class Api:
    def __init__(
        self,
        url: str,
        token: str | None,
        timeout: float,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self.address = Address.parse(url, trusted_file(ca_file))
        self.timeout = seconds("timeout", timeout)
        self.reached = False
        """Whether the server has ever answered."""
        self.closed = False
        self._given = token or given_token()
        self._found: str | None = None

    @property
    def token(self) -> str | None:
        if self._given or not self.address.is_loopback:
            return self._given
        return self._found or find_token(self.address.port)

    def register(self, pipeline: Any, name: str | None) -> Steps[dict[str, Any]]:
        body = yield from off_loop(lambda: _packed_spec(pipeline, name))
        return dict((yield from self.call("POST", "/pipelines", body)))

    def explain(self, pipeline: str, format: str, analyze: float) -> Steps[Any]:
        span = ANALYZE_SECONDS if analyze is True else analyze or 0
        path = path_of(pipeline, "/explain", format=format, analyze=span)
        return (yield from self.call("GET", path))["explain"]

    def analyze(self, pipelines: Iterable[str], question: Mapping[str, Any]) -> Steps[Any]:
        query = urlencode({"pipeline": list(pipelines), **question}, doseq=True, errors="replace")
        return (yield from self.call("GET", f"/analyze?{query}"))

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

    def check_alive(self) -> Steps[None]:
        """Raises soon if the server is frozen, which a long request could not tell."""
        with self.translating():
            (yield from self.request("GET", "/healthz", patience=_ALIVE_SECONDS)).connection.close()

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
            if token and not self._given:
                yield from demand_proof(connection, self.address, token)
            with suppress(ConnectionError):  # a refusal can come before the body is through
                yield from connection.send(head)
                yield from connection.send(body)
            response = yield from read_response(connection)
            if response.status >= 300 or (websocket and response.status != 101):
                raise self._refusal(response, (yield from response.read()))
        except BaseException:
            connection.close()
            raise
        self._found, self.reached = token, True
        return response

    @contextmanager
    def translating(self) -> Iterator[None]:
        """Turns a socket's failure into a `TransportError`."""
        try:
            yield
        except FeedlineError:
            raise
        except ssl.SSLCertVerificationError as error:
            raise TransportError(self.address.why_untrusted(error)) from None
        except OSError as error:
            raise TransportError(
                f"no answer from {self.address}: {error}. {IS_IT_RUNNING}"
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

    def _refusal(self, response: Response, body: bytes) -> FeedlineError:
        status = response.status
        kind = TransportError if status in (*_BUSY, *_GATEWAY_FAILURES) else FeedlineError
        error = kind(f"{self.address} answered {status}: {body.decode(errors='replace'):.200}")
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            answer = json.loads(body)
            error = error_named(answer["error"], answer["detail"])
        if status in _BUSY and (header := response.headers.get(b"retry-after")):
            self.reached, error = True, BusyError(*error.args)
            error.retry_after = retry_after(header.decode("latin-1"))
        return error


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
