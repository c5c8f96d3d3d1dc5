import errno
import functools
import itertools
import json
import os
import random
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline.python import workers
from tests.support import functions
from tests.support.waiting import run_script

NUMBERS = fl.Dataset.range(12)
ZEROS = fl.Dataset.from_tensor_slices(np.zeros(1000))
INT = fl.ArraySpec("int64")
SCALE = 1


def untraced(number):
    return json.loads(str(number))


def test_ordinary_python_runs_on_worker_processes():
    def where(x):
        time.sleep(0.03)
        return {"text": f"#{x}", "pid": os.getpid()}

    ds = fl.Dataset.range(40).map(where, num_parallel_calls=2)
    assert ds.element_spec == {"text": fl.ArraySpec(str), "pid": INT}
    rows = list(ds)
    assert [row["text"] for row in rows] == [f"#{x}" for x in range(40)]
    assert len({row["pid"] for row in rows} - {os.getpid()}) == 2
    assert "<python where> runs on worker processes" in ds.explain()


def test_workers_see_module_values_as_they_are_here(monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 7)
    assert list(NUMBERS.take(3).map(lambda x: untraced(x) * SCALE)) == [0, 7, 14]


HELD = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x + np.random.rand(),
        lambda x: x + random.random(),
        lambda x: x + HELD.random(),
        lambda x: untraced(x) + fl.random.uniform(),
        functions.noisy,
        fl.function(rng=True, batched=True)(lambda x, rng: x + [each.random() for each in rng]),
    ],
)
def test_draws_differ_by_element_and_epoch_but_not_by_workers(draw):
    one = list(ZEROS.map(draw, num_parallel_calls=1).iterate())
    assert len(set(one)) == 1000
    two = ZEROS.map(draw, num_parallel_calls=2).with_options(max_block_rows=97)
    assert list(two.iterate()) == one
    assert set(two.take(50).iterate(epoch=1)).isdisjoint(one)
    with two.iterate() as elements:
        list(itertools.islice(elements, 900))
        assert list(two.iterate(resume=elements.state_dict())) == one[900:]


def test_a_function_that_changes_what_it_captured_runs_here_once_an_element_in_order():
    seen, count = [], 0

    def note(x):
        nonlocal count
        count += 1
        seen.append(int(x))
        return count

    ds = NUMBERS.map(note).map(lambda n: untraced(n))
    assert list(ds) == list(range(1, 13))
    assert seen == list(range(12))
    assert "one call at a time in this process, because it changes" in ds.explain()


def test_a_function_that_cannot_be_pickled_is_never_called_twice_at_once():
    busy = threading.Lock()

    def alone(x):
        assert busy.acquire(blocking=False)
        time.sleep(0.001)
        busy.release()
        return x + np.random.randint(1)

    state = np.random.get_state()[1].copy()
    both = fl.Dataset.zip([NUMBERS.map(alone, 4).prefetch(), NUMBERS.map(alone, 4).prefetch()])
    assert list(both) == [(x, x) for x in range(12)]
    assert (np.random.get_state()[1] == state).all()


def test_a_batched_function_gets_whole_blocks_and_only_the_bad_rows_fail():
    @fl.function(batched=True)
    def inverse(x):
        if (x % 50 == 0).any():
            raise ZeroDivisionError
        return 1 / x, np.full(len(x), len(x))

    values, sizes = zip(*fl.Dataset.range(500).map(inverse).ignore_errors(), strict=True)
    assert list(values) == [1 / x for x in range(500) if x % 50]
    assert max(sizes) > 8


@pytest.mark.parametrize("error", [IndexError, StopIteration, SystemExit, OSError])
def test_a_failure_comes_after_the_good_elements_with_the_users_traceback(error):
    def picky(x):
        if x == 5:
            raise error("not five")
        return x

    got = []
    with pytest.raises(fl.DataError, match=r"step 2 \(map\)") as caught:
        got.extend(NUMBERS.map(picky))
    assert got == [0, 1, 2, 3, 4]
    assert 'in picky\n    raise error("not five")' in str(caught.value)
    assert "job.py" not in str(caught.value)
    assert len(list(NUMBERS.map(picky).ignore_errors())) == 11


def test_an_outage_is_retried_and_never_ignored(tmp_path):
    def flaky(x, folder):
        marker = Path(folder, str(x))
        if x == 3 and not marker.exists():
            marker.touch()
            raise ConnectionError
        if x == 100:
            raise OSError(errno.EIO, "the disk is gone")
        return x

    fn = functools.partial(flaky, folder=str(tmp_path))
    assert list(NUMBERS.map(fn)) == list(range(12))
    with pytest.raises(fl.RunError, match=r"step 2 \(map\).*the disk is gone"):
        list(fl.Dataset.range(101).map(fn).ignore_errors())


def test_a_dead_worker_is_replaced_and_its_block_redone(tmp_path):
    marker = tmp_path / "died"

    def dies_once(x):
        if x == 7 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGTERM)
        return x

    assert list(NUMBERS.map(dies_once)) == list(range(12))
    assert marker.exists()


def test_a_block_that_keeps_killing_workers_is_an_error():
    ds = NUMBERS.map(lambda x: os._exit(3) if x == 7 else x, 1).ignore_errors()
    with pytest.raises(fl.RunError, match=r"step 2 \(map\).*killed 3 worker.*exit code 3"):
        list(ds)


def test_the_spec_is_learned_from_the_first_element_that_works():
    ds = NUMBERS.map(lambda x: np.ones(untraced(x), np.float32) * (1 // int(x)))
    assert ds.element_spec == fl.ArraySpec("float32", [None])
    assert [len(row) for row in ds.ignore_errors()] == list(range(1, 12))


def test_a_result_of_another_type_is_cast_only_if_no_value_changes():
    assert list(NUMBERS.take(3).map(lambda x: [0.5, 1, True][untraced(x)])) == [0.5, 1.0, 1.0]
    with pytest.raises(fl.DataError, match="gave float64 where int64 is expected"):
        list(NUMBERS.take(2).map(lambda x: [1, 0.5][untraced(x)]))


def test_a_function_that_always_fails_or_has_no_input_can_be_built():
    assert list(NUMBERS.take(0).map(functions.jitter).map(lambda x: x["y"]).batch(2)) == []
    ds = NUMBERS.map(lambda x: int("no")).batch(2)
    with pytest.raises(fl.DataError, match="invalid literal"):
        list(ds)


def test_a_function_may_change_its_argument_and_reuse_its_result():
    out = np.zeros(2)

    @fl.function(thread_safe=True)
    def careless(v):
        v += 1
        np.copyto(out, v)
        return out

    ds = fl.Dataset.from_tensor_slices(np.arange(6.0).reshape(3, 2)).map(careless, 1).repeat(2)
    assert [row.tolist() for row in ds] == [[1, 2], [3, 4], [5, 6]] * 2


def test_large_results_can_all_be_kept_with_few_descriptors(tmp_path):
    source = """
        import resource, numpy as np, feedline as fl

        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        ds = fl.Dataset.range(600).map(lambda x: np.full(40_000, int(repr(x.item()))), 2)
        kept = list(ds.map(lambda v: v + np.random.randint(1), 2).batch(2))
        for batch in kept:
            batch[:, 0] = -1
        right = [(b[:, 1:] == [[2 * i], [2 * i + 1]]).all() for i, b in enumerate(kept)]
        print(all(right), len(kept))
    """
    assert run_script(tmp_path, source) == "True 300\n"


def test_the_wrong_number_of_arguments_is_refused_at_once():
    with pytest.raises(fl.SpecError, match=r"step 2 .*1 argument"):
        NUMBERS.map(lambda a, b: print(a))


def test_worker_processes_are_capped_when_memory_is_short(monkeypatch):
    for name, value in [("_WORKERS_A_CORE", 0), ("_ALWAYS_ALLOWED", 2), ("_WORKER_BYTES", 1 << 60)]:
        monkeypatch.setattr(workers, name, value)
    for name, empty in [("_idle", []), ("_living", set())]:
        monkeypatch.setattr(workers, name, empty)
    try:
        ds = fl.Dataset.range(200).map(functions.process_id, num_parallel_calls=16)
        assert len(ids := list(ds.with_options(max_block_rows=1))) == 200
        assert len(set(ids)) <= 2
    finally:
        for worker in list(workers._living):
            worker.stop()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_does_not_wait_for_what_its_parents_threads_were_doing(tmp_path):
    source = """
        import multiprocessing, os, random, threading, time, feedline as fl
        from feedline.python import workers

        parent, calls, called = os.getpid(), [], threading.Event()

        @fl.function(element_spec=fl.ArraySpec("int64"))
        def stateful(x):
            calls.append(random.random())
            called.set()
            time.sleep(1000 * (os.getpid() == parent))
            return x

        def in_child():
            print(len(list(ds.map(lambda x: repr(x)))))

        ds = fl.Dataset.range(3).map(stateful)
        stuck = iter(ds)
        called.wait()
        with workers._starting:
            child = multiprocessing.get_context("fork").Process(target=in_child)
            child.start()
        child.join(15)
        child.kill()
    """
    assert run_script(tmp_path, source) == "3\n"
