"""The bytes of an HTTP response or of a WebSocket, without their framing.

HTTP and WebSocket libraries hand over bytes objects, which costs a copy and fresh memory for each.
These read only the framing themselves, and let the socket write payloads where they belong.
"""

import os
from itertools import cycle

from feedline_client.connection import Connection
from feedline_client.steps import Steps
from feedline_wire.compression import Inflater

_TEXT, _BINARY, _CLOSE, _PING, _PONG = 1, 2, 8, 9, 10
_FINAL = _MASKED = 0x80
_UNTIL_CLOSED = 1 << 62
_COMPRESSED_READ = 1 << 17


class Response:
    """A body of a known length, or one that lasts until the connection closes."""

    def __init__(self, connection: Connection, status: int, length: int = 0) -> None:
        self.connection, self.status = connection, status
        self._left = length
        self.headers: dict[bytes, bytes] = {}

    def read_into(self, space: memoryview) -> Steps[int]:
        """Receives at least one byte of the body, or none at its end."""
        if not self._left:
            self._left = yield from self._next_part()
            if not self._left:
                return 0
        count = yield from self.connection.read_into(space[: self._left])
        if not count and self._left < _UNTIL_CLOSED // 2:
            raise ConnectionError("the server closed the connection")
        self._left -= count
        return count

    def read(self) -> Steps[bytes]:
        body, space = bytearray(), memoryview(bytearray(1 << 16))
        while count := (yield from self.read_into(space)):
            body += space[:count]
        return bytes(body)

    def _next_part(self) -> Steps[int]:
        """The length of the next stretch of payload."""
        yield from ()
        return 0


class ChunkedResponse(Response):
    def _next_part(self) -> Steps[int]:
        # The first line read may be the one that ends the chunk before.
        line = (yield from self.connection.read_line()) or (yield from self.connection.read_line())
        return _length(line.partition(b";")[0], 16)


class WebSocket(Response):
    def send_text(self, payload: bytes) -> Steps[None]:
        return self._send(_TEXT, payload)

    def _send(self, opcode: int, payload: bytes) -> Steps[None]:
        size, mask = len(payload), os.urandom(4)
        code, width = (size, 0) if size < 126 else (126, 2) if size < 1 << 16 else (127, 8)
        head = bytes([_FINAL | opcode, _MASKED | code]) + (size.to_bytes(width) if width else b"")
        return self.connection.send(head + mask + bytes(map(int.__xor__, payload, cycle(mask))))

    def _next_part(self) -> Steps[int]:
        while True:
            first, size = yield from self.connection.read_exactly(2)
            if size >= 126:
                size = int.from_bytes(
                    (yield from self.connection.read_exactly(2 if size == 126 else 8))
                )
            opcode = first & 0x0F
            if opcode == _CLOSE:
                return 0
            if opcode <= _BINARY and size:
                return size
            payload = yield from self.connection.read_exactly(size)
            if opcode == _PING:
                yield from self._send(_PONG, payload)


class Inflated(Response):
    """The plain bytes of a compressed response."""

    def __init__(self, compressed: Response) -> None:
        super().__init__(compressed.connection, compressed.status)
        self._compressed, self._inflater = compressed, Inflater()
        self._received = memoryview(bytearray(_COMPRESSED_READ))

    def read_into(self, space: memoryview) -> Steps[int]:
        while not (count := self._inflater.inflate_into(space)):
            if not (received := (yield from self._compressed.read_into(self._received))):
                return 0
            self._inflater.feed(self._received[:received])
        return count


def read_response(connection: Connection) -> Steps[Response]:
    """Reads a response up to its body."""
    version, _, rest = (yield from connection.read_line()).partition(b" ")
    if not version.startswith(b"HTTP/"):
        raise ConnectionError("the answer is not HTTP")
    status, headers = _length(rest[:3], 10), {}
    while line := (yield from connection.read_line()):
        name, _, value = line.lower().partition(b":")
        headers[name] = value.strip()
    response = _framed(connection, status, headers)
    response.headers = headers
    return response


def _framed(connection: Connection, status: int, headers: dict[bytes, bytes]) -> Response:
    if status == 101:
        return WebSocket(connection, status)
    if status == 204:
        return Response(connection, status)
    if headers.get(b"transfer-encoding") == b"chunked":
        return ChunkedResponse(connection, status)
    if b"content-length" in headers:
        return Response(connection, status, _length(headers[b"content-length"], 10))
    return Response(connection, status, _UNTIL_CLOSED)


def _length(digits: bytes, base: int) -> int:
    try:
        return abs(int(digits, base))
    except ValueError:
        raise ConnectionError("the answer is not HTTP") from None
