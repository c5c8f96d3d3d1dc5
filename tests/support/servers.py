"""Real servers for tests, and a relay that spoils their connections."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx
import psutil

from feedline_client import Client

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "feedline_service"]


class ServerProcess:
    """`feedline serve` on a free port, which it keeps when it is started again."""

    def __init__(self, data, state, *flags):
        self.data, self.state, self.flags, self.port = Path(data), Path(state), flags, 0

    def start(self):
        places = ["--port", str(self.port), "--data", str(self.data), "--state", str(self.state)]
        self.process = subprocess.Popen(
            [*COMMAND, "serve", *places, *self.flags],
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            cwd=ROOT,
        )
        line = self.process.stdout.readline()
        assert "://" in line, self.log()
        self.url = line.split()[-1]
        self.port = int(self.url.rpartition(":")[2])

    def stop(self, how=signal.SIGTERM):
        """Ends the server, and gives its exit status."""
        self.process.send_signal(how)
        try:
            return self.process.wait(20)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def comes_to_rest(self):
        """Waits until it stops computing. Its own clock decides, so a loaded machine is no harm."""
        process = psutil.Process(self.process.pid)
        began = latest = sum(process.cpu_times()[:2])
        while True:
            time.sleep(0.2)
            before, latest = latest, sum(process.cpu_times()[:2])
            if latest == before:
                return
            assert latest - began < 20, "the server goes on computing"

    def log(self, routine=False):
        """Its standard error: by default, without the lines about what went well."""
        # Without a seek, which would also move the place where the server writes.
        written = os.pread(self._log.fileno(), os.fstat(self._log.fileno()).st_size, 0)
        lines = written.decode(errors="replace").splitlines(keepends=True)
        return "".join(line for line in lines if routine or '"level": "info"' not in line)

    @property
    def token(self):
        return (self.state / "token").read_text().strip()

    def client(self, **options):
        return Client(self.url, self.token, **options)

    def http(self):
        return http_to(self)

    def __enter__(self):
        self._log = tempfile.TemporaryFile()
        self.start()
        return self

    def __exit__(self, *_):
        with self._log:
            self.stop()


class Relay:
    """Passes connections on to a loopback port, each for `allowances` bytes of its answer.

    Then it cuts the connection, or with `silent` leaves it open and sends no more. A client's
    reports pass uncounted.
    """

    def __init__(self, port, allowances, silent=False):
        self._port, self._allowances, self._silent = port, iter(allowances), silent
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets, self._lock, self._is_closed = [self._listener], threading.Lock(), False
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = self.cuts = 0

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                _in_background(self._relay, self._kept(self._listener.accept()[0]))

    def _relay(self, near):
        """On a thread of its own, so a connection that is silent or reset holds up no other."""
        try:
            far = self._kept(socket.create_connection(("127.0.0.1", self._port)))
            head = near.recv(256, socket.MSG_PEEK)
        except OSError:  # the server is being started again, or the client has left
            near.close()
            return
        allowance = sys.maxsize
        if head and b"/report HTTP" not in head:
            with self._lock:
                self.connections += 1
                allowance = next(self._allowances, allowance)
        _in_background(self._pass, near, far, sys.maxsize)
        self._pass(far, near, allowance)

    def _kept(self, sock):
        """A last report may connect while the relay closes, and its socket must be closed too."""
        with self._lock:
            self._sockets.append(sock)
            if self._is_closed:
                sock.close()
        return sock

    def _pass(self, source, sink, left):
        with contextlib.suppress(OSError):
            while left and (data := source.recv(min(left, 1 << 16))):
                sink.sendall(data)
                left -= len(data)
        self.cuts += not left
        with contextlib.suppress(OSError):
            if left or not self._silent:
                sink.shutdown(socket.SHUT_WR)

    def __enter__(self):
        _in_background(self._accept)
        return self

    def __exit__(self, *_):
        with self._lock:
            self._is_closed = True
        for sock in self._sockets:
            with sock, contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)


def _in_background(work, *args):
    threading.Thread(target=work, args=args, daemon=True).start()


def http_to(server):
    """A plain HTTP client for anything that has a `url` and a `token`."""
    headers = {"Authorization": f"Bearer {server.token}"}
    return httpx.Client(base_url=server.url, headers=headers, trust_env=False, timeout=30)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def free_port():
    return free_ports(1)[0]


def head_of(request, token):
    """The first lines of a request that a test sends by hand."""
    return f"{request} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
