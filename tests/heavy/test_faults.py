"""A training job under seeded faults gets the bytes of an unbroken one.

FAULTS sets how many faults there are, and FAULT_SEED which.
"""

import collections
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time

import pytest

import feedline as fl
from feedline_client import Client
from tests.support import functions
from tests.support.records import example, write_tfrecord
from tests.support.servers import ROOT, Relay, ServerProcess

FAULTS = int(os.environ.get("FAULTS", 15))
IDLE_SECONDS = 0.5
MOST_RANKS = 4


def pipeline(folder):
    records = fl.Dataset.from_tfrecord(str(folder / "*.tfrecord"), shuffle_files=True)
    ids = records.parse_example({"id": {"dtype": "int64"}}).map(lambda row: row["id"])
    return ids.filter(lambda x: x % 11 > 0).shuffle(300).map(functions.augment).batch(8)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    for part in range(3):
        records = [example(id=[part * 1000 + row]) for row in range(1000)]
        write_tfrecord(tmp_path / "data" / f"{part}.tfrecord", records)
    return tmp_path / "data"


def faulty_epoch(server, rng, epoch, faults):
    """The batches in the order in which the ranks took them, on 4, then 2, then 3 ranks."""
    batches, state = [], None
    with Relay(server.port, (rng.randrange(100, 4_000_000) for _ in itertools.count())) as relay:
        for ranks, steps in [(4, rng.randrange(10, 35)), (2, rng.randrange(10, 50)), (3, None)]:
            with Client(relay.url, server.token) as client:
                transports = [rng.choice(["http", "websocket"]) for _ in range(ranks)]
                streams = [
                    client.stream("job", rank, ranks, epoch, resume=state, transport=transport)
                    for rank, transport in enumerate(transports)
                ]
                taken = [[] for _ in streams]
                while steps is None or len(taken[0]) < steps:
                    # Each rank takes a stretch of steps while the others stall.
                    stretch = rng.choice([1, 1, 1, 2, 12])
                    stretch = stretch if steps is None else min(stretch, steps - len(taken[0]))
                    before = len(taken[0])
                    for own, stream in zip(taken, streams, strict=True):
                        own += itertools.islice(iter(lambda: next(stream, None), None), stretch)  # noqa: B023
                    if len(taken[0]) < before + stretch:
                        break
                    if rng.random() < 0.01 or not faults["kills"]:
                        faults["kills"] += 1
                        server.stop(signal.SIGKILL)
                        server.start()
                    elif rng.random() < 0.02 or not faults["stalls past the idle timeout"]:
                        faults["stalls past the idle timeout"] += 1
                        time.sleep(2.5 * IDLE_SECONDS)
                batches += [batch for step in zip(*taken, strict=True) for batch in step]
                state = json.loads(json.dumps(rng.choice(streams).state_dict()))
                assert len(json.dumps(state)) < 16_000
        faults["cuts"] += relay.cuts
        faults["changes of world size"] += 2
    return batches


@pytest.mark.timeout(max(120, 3 * FAULTS))
def test_faults_change_no_byte(folder, tmp_path):
    ds, rng = pipeline(folder), random.Random(int(os.environ.get("FAULT_SEED", 0)))
    assert "push_rank_share" in ds.explain()  # ranks that join or stall change what a run serves
    faults = collections.Counter()
    flags = ["--functions", "tests.support.functions", "--idle-timeout", str(IDLE_SECONDS)]
    with ServerProcess(folder, tmp_path / "state", *flags) as server:
        with server.client() as client:
            client.register(ds, name="job")
        epochs = itertools.count()
        while faults.total() < FAULTS:
            epoch = next(epochs)
            got, unbroken = faulty_epoch(server, rng, epoch, faults), list(ds.iterate(epoch=epoch))
            whole = len(unbroken) - 2 * MOST_RANKS
            assert [len(batch["id"]) for batch in got[:whole]] == [8] * whole
            for key in ("id", "pixels"):
                assert b"".join(batch[key].tobytes() for batch in got) == b"".join(
                    batch[key].tobytes() for batch in unbroken
                )
    print(dict(faults), "in", next(epochs), "epochs")


AGREEING = """
import hashlib, sys
from feedline_client import Client
import feedline as fl

lines = fl.Dataset.from_text(sys.argv[1], shuffle_files=True).shuffle(20)
ds = lines.map(lambda line: len(line) + fl.random.normal()).batch(8)
print("ready", flush=True)
sys.stdin.readline()
with Client(sys.argv[2], sys.argv[3]) as client:
    id = client.register(ds, name="agreed")["id"]
    served = b"".join(batch.tobytes() for batch in client.stream(id))
print(id, hashlib.sha256(served).hexdigest(), served == b"".join(batch.tobytes() for batch in ds))
"""


def test_sixteen_processes_agree_on_an_unseeded_pipeline(server, tmp_path):
    (tmp_path / "rows.txt").write_text("\n".join("x" * size for size in range(1, 200)))
    command = [sys.executable, "-c", AGREEING, tmp_path / "rows.txt", server.url, server.token]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    processes = [subprocess.Popen(command, **pipes) for _ in range(16)]
    assert {process.stdout.readline() for process in processes} == {"ready\n"}
    for process in processes:
        print(file=process.stdin, flush=True)
    (answer,) = {process.communicate()[0] for process in processes}
    assert answer.endswith(" True\n")
