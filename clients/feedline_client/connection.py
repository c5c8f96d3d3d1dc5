"""A server's address, and a non-blocking socket to it whose waits are steps."""

import errno
import ipaddress
import os
import socket
import ssl
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlsplit

from feedline_client.steps import Steps, Wait, off_loop
from feedline_client.tls import tls_context
from feedline_wire import SpecError

T = TypeVar("T")

_CONNECT_SECONDS = 5.0
_LINE_READ = 1 << 12
_LONGEST_LINE = 1 << 16
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    secure: bool
    prefix: str
    ca_file: str | None

    @classmethod
    def parse(cls, url: str, ca_file: str | None = None) -> Self:
        with suppress(ValueError, TypeError):
            parts = urlsplit(url if "://" in url else f"http://{url}")
            secure = parts.scheme in ("https", "wss")
            if parts.hostname and (secure or parts.scheme in ("http", "ws")):
                host = parts.hostname.encode("idna").decode()
                prefix = quote(parts.path.rstrip("/"), safe="/%")
                return cls(host, parts.port or (443 if secure else 80), secure, prefix, ca_file)
        raise SpecError(f"{url!r} is not a server's address; give one like http://127.0.0.1:8470")

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        with suppress(ValueError):
            return ipaddress.ip_address(self.host)
        return None

    @property
    def is_loopback(self) -> bool:
        return self.ip.is_loopback if self.ip else self.host == "localhost"

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def why_untrusted(self, error: ssl.SSLCertVerificationError) -> str:
        return (
            f"the certificate of {self} is not trusted: {error.verify_message}. For your own "
            "authority's, give ca_file= or set FEEDLINE_CA_FILE"
        )

    def __str__(self) -> str:
        return f"{'https' if self.secure else 'http'}://{self.authority}{self.prefix}"


class SilenceError(TimeoutError):
    """The server did nothing for as long as a connection's patience lasts."""


class Connection:
    """Every failure is an `OSError`. Dropping a connection closes it."""

    def __init__(self, sock: socket.socket, patience: float) -> None:
        self.patience = patience
        self._sock = sock
        self._unread = b""
        weakref.finalize(self, sock.close)

    @classmethod
    def open(cls, address: Address, patience: float) -> Steps[Self]:
        def resolve() -> list[Any]:
            return socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)

        *others, last = resolve() if address.ip else (yield from off_loop(resolve))
        for candidate in others:
            with suppress(OSError):
                return (yield from cls._open(address, candidate, patience))
        return (yield from cls._open(address, last, patience))

    @classmethod
    def _open(cls, address: Address, candidate: tuple[Any, ...], patience: float) -> Steps[Self]:
        sock = socket.socket(*candidate[:3])
        connection = cls(sock, min(patience, _CONNECT_SECONDS))
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with suppress(BlockingIOError):
            sock.connect(candidate[4])
        yield from connection._when_ready(connection._check_connected, writing=True)
        if address.secure:
            context = yield from off_loop(lambda: tls_context(address.ca_file))
            tls = context.wrap_socket(
                sock, server_hostname=address.host, do_handshake_on_connect=False
            )
            connection = cls(tls, patience)
            yield from connection._when_ready(tls.do_handshake)
        connection.patience = patience
        return connection

    def _check_connected(self) -> None:
        if code := self._sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
        try:
            self._sock.getpeername()
        except OSError:
            raise BlockingIOError(errno.EINPROGRESS, "still connecting") from None

    def ends(self) -> tuple[Any, Any]:
        """This end's address, and the server's."""
        return self._sock.getsockname(), self._sock.getpeername()

    def close(self) -> None:
        with suppress(OSError):
            self._sock.shutdown(socket.SHUT_RDWR)  # a forked child may hold the socket too
        self._sock.close()

    def send(self, data: bytes) -> Steps[None]:
        rest = memoryview(data)
        while rest:
            rest = rest[(yield from self._when_ready(self._sock.send, rest, writing=True)) :]

    def read_into(self, space: memoryview) -> Steps[int]:
        """Receives at least one byte, or none if the server has closed."""
        if not self._unread:
            return (yield from self._when_ready(self._sock.recv_into, space))
        count = min(len(space), len(self._unread))
        space[:count], self._unread = self._unread[:count], self._unread[count:]
        return count

    def read_exactly(self, count: int) -> Steps[bytes]:
        while len(self._unread) < count:
            yield from self._read_more()
        data, self._unread = self._unread[:count], self._unread[count:]
        return data

    def read_line(self) -> Steps[bytes]:
        while b"\r\n" not in self._unread:
            if len(self._unread) > _LONGEST_LINE:
                raise ConnectionError("the answer is not HTTP")
            yield from self._read_more()
        line, _, self._unread = self._unread.partition(b"\r\n")
        return line

    def _read_more(self) -> Steps[None]:
        data = yield from self._when_ready(self._sock.recv, _LINE_READ)
        if not data:
            raise ConnectionError("the server closed the connection")
        self._unread += data

    def _when_ready(self, call: Callable[..., T], *args: Any, writing: bool = False) -> Steps[T]:
        give_up = None
        while True:
            try:
                return call(*args)
            except _NOT_READY as blocked:
                if isinstance(blocked, ssl.SSLError):
                    writing = isinstance(blocked, ssl.SSLWantWriteError)
            now = time.monotonic()
            give_up = give_up or now + self.patience
            if now >= give_up:
                raise SilenceError(f"the server was silent for {self.patience:.3g} s")
            # Short waits, so that one notices when another thread has closed the socket.
            yield Wait(min(give_up - now, 1.0), self._sock, writing)
