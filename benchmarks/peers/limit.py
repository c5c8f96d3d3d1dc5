"""The bare library calls that each workload cannot avoid, on all cores, with no framework."""

import contextlib
import itertools
import queue
import socket
import threading
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.definitions.workloads import (
    BULK_SHAPE,
    CORES,
    PICTURES,
    bulk_batch,
    labelled_images,
    shards,
)
from benchmarks.harness.job import Batches
from benchmarks.peers import bare_pictures
from benchmarks.peers.numpy_steps import Batch, csv_batches, shuffled_indices, unit_images

Chunks = Iterator[list[Batch]]


def scalars(data: str, core: int) -> Chunks:
    size = 96 * 1024
    for start in itertools.count(core * size, CORES * size):
        x = np.arange(start, start + size) * 2 + 1
        yield [(row,) for row in x.compress(x // 3 * 3 != x).reshape(-1, 1024)]


def csv(data: str, core: int) -> Chunks:
    return csv_batches(shards(data, "csv"))


def arrays(data: str, core: int) -> Chunks:
    images, labels = labelled_images(data)
    for indices in shuffled_indices(len(labels), 256):
        yield [unit_images(images, labels, indices)]


def sparse(data: str, core: int) -> Chunks:
    count, shape = 32 * 256, np.array([256, 50])
    for start in itertools.count(core * count, CORES * count):
        x = np.arange(start, start + count)
        lengths = x % 50
        ends = lengths.cumsum()
        indices = np.empty((ends[-1], 2), np.int64)
        indices[:, 0] = (x % 256).repeat(lengths)
        indices[:, 1] = np.arange(ends[-1]) - (ends - lengths).repeat(lengths)
        values = x.repeat(lengths)
        edges = [0, *ends[255::256].tolist()]
        yield [(indices[a:b], values[a:b], shape) for a, b in itertools.pairwise(edges)]


def bulk(data: str, core: int) -> Chunks:
    def send() -> None:
        with sender, contextlib.suppress(ConnectionError):
            while True:
                sender.sendall(ready.data)

    ready = bulk_batch()
    with socket.create_server(("127.0.0.1", 0)) as server:
        sender = socket.create_connection(server.getsockname())
        receiver, _ = server.accept()
    threading.Thread(target=send).start()
    with receiver:
        for batch in itertools.cycle(np.empty((3, *BULK_SHAPE), np.float32)):
            if receiver.recv_into(batch.data, batch.nbytes, socket.MSG_WAITALL) != batch.nbytes:
                raise ConnectionError("short read")
            yield [(batch,)]


SOURCES = {"scalars": scalars, "csv": csv, "arrays": arrays, "sparse": sparse, "bulk": bulk}
SOURCES |= {name: partial(bare_pictures.batches, name) for name in PICTURES}


def on_all_cores(workload: str, data: str) -> Batches:
    chunks: queue.Queue[list[Batch] | Exception] = queue.Queue(1)
    stop = threading.Event()

    def work(core: int) -> None:
        try:
            source = SOURCES[workload](data, core)
            for chunk in itertools.takewhile(lambda _: not stop.is_set(), source):
                chunks.put(chunk)
        except Exception as error:
            chunks.put(error)

    threads = [threading.Thread(target=work, args=(core,)) for core in range(CORES)]
    for thread in threads:
        thread.start()
    try:
        while not isinstance(chunk := chunks.get(), Exception):
            yield from chunk
        raise chunk
    finally:
        stop.set()
        while any(thread.is_alive() for thread in threads):
            with contextlib.suppress(queue.Empty):
                chunks.get(timeout=0.05)
