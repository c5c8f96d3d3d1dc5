import hashlib
import itertools
import os
import threading
import time
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

import feedline as fl
from feedline.graph.pace import Pace
from feedline.runtime.budget import BUDGET, Budget, machine_memory
from feedline.runtime.cores import CORES, Cores, machine_cores
from tests.support.threaded import Gate, on_threads, sleeping
from tests.support.waiting import settled, until

ENDLESS = fl.Dataset.range(10**15)
MEGABYTE = bytes(1 << 20)
waits = sleeping(0.01)


@on_threads
def computes(x):
    hashlib.sha256(MEGABYTE).digest()
    return x


def stage(reader, op="map"):
    return next(each for each in reader.counters() if f"({op})" in each["step"])


def read_until(reader, is_so, pause=0.0):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        for _ in range(1 if pause else 50):
            next(reader)
        time.sleep(pause)


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(CORES, "limit", 2)


def test_a_step_that_waits_gets_more_workers_than_cores_and_keeps_the_order(two_cores):
    with ENDLESS.map(waits).iterate() as reader:
        assert list(itertools.islice(reader, 200)) == list(range(200))
        read_until(reader, lambda: stage(reader)["workers"] >= 16)


def test_a_plain_function_that_waits_gets_more_processes_than_cores(two_cores):
    def pid_after_a_wait(x):
        time.sleep(0.02)
        return os.getpid()

    seen = set()
    with ENDLESS.map(pid_after_a_wait).iterate() as reader:
        read_until(reader, lambda: seen.update(itertools.islice(reader, 10)) or len(seen) > 4)
    assert os.getpid() not in seen


def test_workers_that_do_not_help_are_dismissed(two_cores):
    one_at_a_time = threading.Lock()

    @on_threads
    def queues_for_a_lock(x):
        with one_at_a_time:
            time.sleep(0.004)
        return x

    with ENDLESS.map(queues_for_a_lock).with_options(max_block_rows=1).iterate() as reader:
        read_until(reader, lambda: stage(reader)["workers"] > 4)
        read_until(reader, lambda: stage(reader)["workers"] <= 4)


def test_workers_are_given_back_to_a_slower_trainer_and_return_for_a_faster(two_cores):
    with ENDLESS.map(waits).with_options(max_block_rows=1).iterate() as reader:
        read_until(reader, lambda: stage(reader)["workers"] >= 8)
        read_until(reader, lambda: stage(reader)["workers"] == 1, pause=0.05)
        read_until(reader, lambda: stage(reader)["workers"] >= 8)


def test_explicit_settings_are_left_alone(two_cores):
    ds = ENDLESS.map(waits, num_parallel_calls=3).prefetch(4).with_options(max_block_rows=1)
    with ds.iterate() as reader:
        for pause in [0] * 60 + [0.06] * 12:
            next(reader)
            time.sleep(pause)
            assert stage(reader)["workers"] == 3
        until(lambda: stage(reader, "prefetch")["queue_fill"] == 1)
        assert settled(lambda: stage(reader, "prefetch")["queued_bytes"]) == 4 * 8


def test_a_queue_that_runs_dry_in_stalls_grows():
    def bursts():
        for x in itertools.count():
            time.sleep(0.15 * (x % 30 == 29))
            yield x

    with fl.Dataset.from_generator(bursts).with_options(max_block_rows=1).iterate() as reader:
        next(reader)
        first = stage(reader, "prefetch")["queue_blocks"]
        read_until(reader, lambda: stage(reader, "prefetch")["queue_blocks"] > 2 * first, 0.003)


def drain(reader):
    thread = threading.Thread(target=lambda: sum(1 for _ in reader))
    thread.start()
    return thread


def test_pipelines_share_the_cores_equally_however_many_readers_they_have(monkeypatch):
    monkeypatch.setattr(CORES, "limit", 1)
    crowded, lone = ENDLESS.map(computes), ENDLESS.map(computes)

    def cpu_seconds():
        return np.array(
            [sum(s["cpu_seconds"] for s in ds.plan.stats.stages()) for ds in (crowded, lone)]
        )

    with ExitStack() as stack:
        readers = [stack.enter_context(ds.iterate()) for ds in [crowded] * 8 + [lone]]
        threads = [drain(reader) for reader in readers]
        until(lambda: cpu_seconds().min() > 0.1)
        before = cpu_seconds()
        until(lambda: (cpu_seconds() - before).sum() > 1)
        of_crowded, of_lone = cpu_seconds() - before
    for thread in threads:
        thread.join()
    assert of_crowded < 3 * of_lone  # by threads, it would be 8 times


def test_functions_that_hang_do_not_keep_the_cores(monkeypatch):
    monkeypatch.setattr(CORES, "limit", 1)
    with ExitStack() as stack, Gate() as gate:
        for _ in range(3):
            stack.enter_context(fl.Dataset.range(1).map(gate.hold).iterate())
            gate.await_a_call()
        assert list(fl.Dataset.range(3).map(lambda x: -x)) == [0, -1, -2]


def test_stalled_readers_share_the_memory_budget(monkeypatch):
    monkeypatch.setattr(BUDGET, "limit", BUDGET.held + (96 << 20))
    wide = ENDLESS.map(lambda x: np.full(1000, x)).batch(8)
    with ExitStack() as stack:
        readers = [stack.enter_context(wide.iterate()) for _ in range(12)]
        for reader in readers:
            assert sum(len(batch) for batch in itertools.islice(reader, 500)) == 4000
        assert 0 < settled(lambda: BUDGET.queued) < 48 << 20


@pytest.mark.parametrize(
    ("variables", "cores", "memory"),
    [
        ({}, max(machine_cores() // 2, 1), machine_memory() // 4),
        ({"FEEDLINE_CPU_BUDGET": "3", "FEEDLINE_MEMORY_BUDGET": "1GB"}, 3, 10**9),
    ],
    ids=["default", "given"],
)
def test_ranks_on_one_machine_divide_its_budgets(monkeypatch, variables, cores, memory):
    for name, value in (variables | {"LOCAL_WORLD_SIZE": "2"}).items():
        monkeypatch.setenv(name, value)
    assert (Cores().limit, Budget().limit) == (cores, memory)


def test_a_containers_memory_limit_counts(tmp_path, monkeypatch):
    limit = tmp_path / "memory.max"
    monkeypatch.setattr("feedline.runtime.budget._CONTAINER_LIMITS", [limit, tmp_path / "absent"])
    limit.write_text("max\n")
    assert Budget().limit == psutil.virtual_memory().total // 2
    limit.write_text("600000000\n")
    assert Budget().limit == 300_000_000


def test_blocks_grow_although_many_columns_make_even_one_row_slow():
    columns = {f"c{n}": np.zeros(4) for n in range(500)}
    fn = "lambda row: {name: np.log1p(abs(value) / 2) for name, value in row.items()}"
    wide = fl.Dataset.from_tensor_slices(columns).map(fn)
    for ds, grows in ((wide, True), (ENDLESS.map(waits), False)):
        pace = Pace(calls=ds.node.calls_a_block)
        for _ in range(4):
            pace.record(pace.rows, 4000 * pace.rows, 0.03 + 1e-5 * pace.rows)
        assert pace.rows > 1000 if grows else pace.rows == 1
