"""Bottlenecks to plant, and trainers that run into them."""

import contextlib
import itertools
import socket
import threading
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

import feedline as fl
from tests.support.servers import Relay, ServerProcess
from tests.support.waiting import until

MARKUP = "<img src=x onerror=alert(1)>&amp;\"'\\{{x}}"
_salts = itertools.count()


def trickle():
    for number in itertools.count():
        time.sleep(0.02)
        yield number


@fl.function(thread_safe=True)
def dawdle(x, seconds=0.05):
    time.sleep(seconds)
    return x


@fl.function(thread_safe=True)
def refuse_tenths(x, message):
    if x % 10 == 9:
        raise ValueError(message)
    return x


@fl.function(thread_safe=True)
def wait_for(x, file):
    until(Path(file).exists, 120)
    return x


def calling(function, **kwargs):
    return {"call": f"{__name__}:{function.__name__}", "kwargs": kwargs}


def register(client, *steps, name=None):
    """Registers the steps as a pipeline that no other test has read, and gives its id."""
    return client.register({"steps": steps, "options": {"seed": next(_salts)}}, name)["id"]


def numbers(stop=10**12):
    return {"op": "range", "stop": stop}


def batches(size):
    return {"op": "batch", "batch_size": size}


class PlantedServer(ServerProcess):
    """A server that allows this module's functions. `link` is its sign-in link."""

    def __init__(self, data, state=None):
        super().__init__(data, state or data / "state", "--functions", __name__)

    def start(self):
        super().start()
        self.link = self.process.stdout.readline().split()[-1]

    def metrics(self):
        with self.http() as http:
            families = text_string_to_metric_families(http.get("/metrics").text)
            return [sample for family in families for sample in family.samples]


class Throttle(Relay):
    """A link that carries about 800 kB a second."""

    def __init__(self, port):
        super().__init__(port, ())

    def _pass(self, source, sink, left):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 14):
                sink.sendall(data)
                time.sleep(len(data) / 800_000)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        sink.close()


class Trainer(threading.Thread):
    """Reads a stream while it is entered, and takes `seconds` for each step."""

    def __init__(self, stream, seconds=0.0, barrier=None):
        super().__init__()
        self._stream, self._seconds, self._barrier = stream, seconds, barrier
        self._leaving = threading.Event()

    def run(self):
        with self._stream, contextlib.suppress(threading.BrokenBarrierError):
            for _ in self._stream:
                if self._leaving.wait(self._seconds):
                    return
                if self._barrier:
                    self._barrier.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._leaving.set()
        if self._barrier:
            self._barrier.abort()
        self.join()


def stats_when(client, id, condition):
    """The first statistics in which there are readers, and all of them meet the condition."""
    found = []

    def is_met():
        time.sleep(0.05)
        found.append(client.stats(id))
        return found[-1]["readers"] and all(map(condition, found[-1]["readers"]))

    until(is_met)
    return found[-1]


def has_ended(reader):
    return reader["waiting_seconds"] is not None and not (reader["live"] or reader["active"])
