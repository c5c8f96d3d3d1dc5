import gc
import operator
import threading
import time

import anyio
import numpy as np
import pytest

import feedline as fl
from feedline.runtime.budget import BUDGET
from tests.support.threaded import Gate, on_threads
from tests.support.waiting import run_script, settled, until

ENDLESS = 10**15


def our_threads():
    return [t for t in threading.enumerate() if t.name.startswith("feedline")]


def counter(iterator, op, key="elements"):
    return next(step[key] for step in iterator.counters() if f"({op})" in step["step"])


def test_parallel_results_keep_their_order():
    @fl.function(thread_safe=True)
    def uneven(x):
        time.sleep(0.004 * (x % 3 == 0))
        return x

    ds = fl.Dataset.range(90).map(uneven, num_parallel_calls=4).with_options(max_block_rows=2)
    assert list(ds) == list(range(90))


def test_the_workers_asked_for_run_at_once():
    everyone = threading.Barrier(5, timeout=20)

    @on_threads
    def meet(x):
        everyone.wait()
        return x

    ds = fl.Dataset.range(10).map(meet, num_parallel_calls=5).with_options(max_block_rows=1)
    assert list(ds) == list(range(10))


def test_a_stalled_reader_stops_the_source_and_holds_a_bounded_amount():
    gc.collect()  # runs that earlier tests left in cycles
    ds = fl.Dataset.range(ENDLESS).map(lambda x: np.full(1000, x)).batch(100)
    with ds.iterate() as batches:
        next(batches)
        until(lambda: BUDGET.queued)
        made = settled(lambda: counter(batches, "range"))
        assert made < 200_000
        assert 0 < BUDGET.queued < 200e6
        assert next(batches)[0, 0] == 100
    until(lambda: BUDGET.queued == 0)


def test_a_used_up_budget_slows_queues_but_never_blocks_them(monkeypatch):
    monkeypatch.setattr(BUDGET, "limit", 1)
    ds = fl.Dataset.range(5000).map(lambda x: x + 1, 3).prefetch(100).map(lambda x: x * 2, 2)
    assert list(ds.with_options(max_block_rows=64)) == list(range(2, 10002, 2))


@pytest.mark.parametrize("leave", ["close", "forget"])
def test_leaving_ends_the_threads_even_in_a_filter_that_passes_nothing(leave):
    before = set(our_threads())
    rare = fl.Dataset.range(ENDLESS).map(lambda x: x + 1, 2).filter(lambda x: x == 1).prefetch(2)
    elements = iter(rare.map(lambda x: -x, 2).with_thread_pool(2))
    assert next(elements) == -1
    assert set(our_threads()) - before
    if leave == "close":
        elements.close()
    else:
        del elements
    until(lambda: not set(our_threads()) - before)


def test_take_ends_the_stages_upstream_while_the_run_goes_on():
    first = fl.Dataset.range(ENDLESS).map(lambda x: np.full(100, x), 2).take(3)
    with first.concatenate(fl.Dataset.from_tensors(np.arange(100)).repeat()).iterate() as rows:
        assert [next(rows)[1] for _ in range(5)] == [0, 1, 2, 1, 1]
        until(lambda: counter(rows, "map", "queued_bytes") == 0)


def test_held_memory_is_given_back_after_an_error_and_after_leaving():
    gc.collect()
    before = BUDGET.held
    failing = fl.Dataset.range(5000).shuffle(1000).map(lambda x: np.arange(4000)[x])
    with pytest.raises(fl.DataError) as kept:
        list(failing)
    next(iter(fl.Dataset.range(ENDLESS).shuffle(1000)))
    until(lambda: BUDGET.held <= before)
    assert "step 3 (map)" in str(kept.value)


def test_counters_tell_what_each_step_did():
    ds = fl.Dataset.range(100).map(lambda x: np.arange(90)[x]).ignore_errors().batch(9)
    batches = ds.with_options(optimize=False).iterate()
    assert len(list(batches)) == 10
    assert [step["elements"] for step in batches.counters()] == [100, 90, 90, 10]
    assert counter(batches, "map", "failures") == counter(batches, "ignore_errors", "dropped") == 10
    assert "index 99" in counter(batches, "ignore_errors", "latest_dropped")[-1]


@pytest.mark.anyio
async def test_async_for_reads_epochs_and_cancelling_loses_nothing():
    with Gate() as gate:
        elements = aiter(fl.Dataset.range(5).map(gate.hold))
        with anyio.move_on_after(0.05) as scope:
            await anext(elements)
        assert scope.cancelled_caught
    assert [x async for x in elements] == list(range(5))
    shuffled = fl.Dataset.range(50).shuffle()
    assert [x async for x in shuffled] == list(shuffled.iterate(epoch=0))
    assert [x async for x in shuffled] == list(shuffled.iterate(epoch=1))


def test_a_script_that_takes_one_batch_exits_and_leaves_no_child(tmp_path):
    import psutil

    printed = run_script(
        tmp_path,
        """
        import time, psutil, numpy as np, feedline as fl

        def slow(x):
            time.sleep(1000 * (x > 3))
            return np.full(100_000, x)

        batches = iter(fl.Dataset.range(10**9).map(slow, 2).with_options(max_block_rows=1).batch(2))
        assert next(batches).shape == (2, 100_000)
        print(*(child.pid for child in psutil.Process().children(recursive=True)))
        """,
    )
    children = [int(pid) for pid in printed.split()]
    assert children

    def is_gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(lambda: all(map(is_gone, children)))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("lacking", ["run", "to_thread.run_sync"], ids=["loop", "thread"])
def test_a_run_that_the_system_denies_a_loop_or_a_thread_fails(monkeypatch, lacking, shared):
    def refuse(*_, **__):
        raise OSError("too many")

    run = fl.Dataset.range(10).plan.open(lambda delivery: delivery.block, shared=shared)
    real, granted = operator.attrgetter(lacking)(anyio), iter([True] * shared)
    monkeypatch.setattr(
        f"anyio.{lacking}", lambda *a, **k: (real if next(granted, False) else refuse)(*a, **k)
    )
    run.host_in_background()
    deadline = time.monotonic() + 20

    def not_for_ever():
        assert time.monotonic() < deadline

    with pytest.raises(fl.RunError, match="too many"):
        run.next(not_for_ever)
