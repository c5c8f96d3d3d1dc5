import threading
import time

import pytest

import feedline as fl
from feedline.runtime.pools import Pool
from feedline.runtime.worker import Cancelled
from tests.support.threaded import Gate


@fl.function(thread_safe=True)
def thread_name(x):
    time.sleep(0.001)
    return threading.current_thread().name


@pytest.mark.parametrize("optimize", [True, False])
def test_work_upstream_runs_on_the_pool_and_work_downstream_does_not(optimize):
    ds = fl.Dataset.range(60).map(thread_name, 8).with_thread_pool(3, pool="decode")
    ds = ds.map(fl.function(thread_safe=True)(lambda name: (name, thread_name(0))))
    inside, outside = zip(*ds.with_options(optimize=optimize, max_block_rows=1), strict=True)
    assert {"feedline-decode-0"} < set(inside) <= {f"feedline-decode-{i}" for i in range(3)}
    assert not any("decode" in name for name in outside)
    assert "with_thread_pool(num_threads=3, pool='decode')" in ds.explain()


def test_steps_that_give_one_name_share_the_pool():
    ident = fl.function(thread_safe=True)(lambda x: threading.get_ident())
    side = fl.Dataset.range(20).map(ident)
    both = fl.Dataset.zip([side.with_thread_pool(1, "one"), side.with_thread_pool(1, "one")])
    assert len({thread for pair in both for thread in pair}) == 1
    assert (
        len(set(next(iter(fl.Dataset.zip([side.with_thread_pool(1), side.with_thread_pool(1)])))))
        == 2
    )


def test_a_pipeline_that_blocks_its_pool_holds_up_no_other():
    gate, numbers = Gate(), fl.Dataset.range(3)
    with numbers.map(gate.hold).with_thread_pool(1, "shared").iterate() as blocked, gate:
        gate.await_a_call()
        assert list(numbers.map(lambda x: -x).with_thread_pool(1, "shared")) == [0, -1, -2]
        gate.open()
        assert list(blocked) == [0, 1, 2]


def test_one_name_has_one_size():
    with pytest.raises(fl.SpecError, match="a pool has one size"):
        fl.Dataset.range(3).with_thread_pool(2, "p").with_thread_pool(3, "p")


def test_a_worker_that_outlasts_its_run_does_not_wait_for_the_closed_pool():
    pool = Pool("closed", 2)
    assert pool.run(abs, -3) == 3
    pool.close()
    with pytest.raises(Cancelled):
        pool.run(abs, -3)


def test_a_pool_that_is_dropped_unclosed_lets_its_threads_go():
    pool = Pool("dropped", 1)
    thread = pool.run(lambda _: threading.current_thread(), None)
    del pool
    thread.join(20)
    assert not thread.is_alive()
