import functools
import itertools
import threading

import numpy as np
import pytest

import feedline as fl
from feedline.runtime.budget import BUDGET, Charged
from feedline.runtime.cores import CORES, Cores
from feedline.runtime.places.place import Place, Reader
from feedline.runtime.readers import sharing
from feedline.runtime.worker import Cancelled
from tests.support import functions
from tests.support.waiting import run_script, settled, until


@pytest.mark.parametrize(
    "places", [[(rank, 4) for rank in range(4)], [(0, 1)] * 4], ids=["ranks", "jobs"]
)
def test_readers_that_keep_pace_share_one_run(client, tmp_path, places):
    log, hold = tmp_path / "calls", tmp_path / "hold"
    ds = fl.Dataset.range(800).map(functools.partial(functions.held, by=str(hold)))
    ds = ds.map(functools.partial(functions.costly, log=str(log)))
    id = client.register(ds.ignore_errors().batch(10))["id"]
    log.write_text("")
    hold.touch()  # or the first could have been sent everything before the last has come
    streams = [client.stream(id, *place) for place in places]
    hold.unlink()
    steps = list(zip(*streams, strict=True))
    assert len(steps) == 72 // places[0][1]
    assert len(log.read_text()) == 800


def shared(ds, **how):
    run = ds.plan.open(lambda delivery: delivery.block, shared=True, **how)
    run.host_in_background()
    return run, itertools.chain.from_iterable(block.elements() for block in iter(run.next, None))


@pytest.fixture(params=["among few runs", "among many runs"])
def company(request, monkeypatch):
    monkeypatch.setattr(Cores, "is_crowded", "many" in request.param)


def test_a_stalled_or_late_reader_misses_nothing_and_holds_nobody_up(monkeypatch, company):
    monkeypatch.setattr(sharing, "WINDOW_BYTES", 1 << 20)
    ds = fl.Dataset.range(30_003).shuffle(100).map(lambda x: np.full(250, x)).batch(10)
    expected = [[batch[:, 0].tolist() for batch in ds.iterate(rank, 3)] for rank in range(3)]
    ds = ds.with_options(max_block_rows=50)
    before = settled(lambda: BUDGET.queued)
    (_, stalled), (_, leading) = (shared(ds, rank=rank, world_size=3) for rank in range(2))
    got = [[next(stalled)[:, 0].tolist()], []]
    for batch in leading:
        got[1].append(batch[:, 0].tolist())
        assert BUDGET.queued - before < 5e6
    got[0] += [batch[:, 0].tolist() for batch in stalled]
    got.append([batch[:, 0].tolist() for batch in shared(ds, rank=2, world_size=3)[1]])
    assert got == expected
    until(lambda: BUDGET.queued <= before)


def test_a_stream_that_gives_nothing_stops_with_its_last_reader(company):
    ds = fl.Dataset.range(2**60).filter(lambda x: x * x == 2)
    runs, threads = len(CORES.runs), settled(threading.active_count)
    (first, _), (second, _) = shared(ds), shared(ds)

    def read():
        return second.counters()[0]["elements"] if second.counters() else 0

    until(read)
    first.close()
    so_far = read()
    until(lambda: read() > so_far + 10**6)
    second.close()
    until(lambda: len(CORES.runs) <= runs and threading.active_count() <= threads)


def test_the_run_outlives_the_reader_that_began_it(company):
    ds = fl.Dataset.range(10**12).map(lambda x: x + 1, 2).batch(1000)
    (first, ones), (second, others) = shared(ds), shared(ds)
    assert next(ones)[0] == next(others)[0] == 1
    first.close()
    assert [batch[0] for batch in itertools.islice(others, 2000)] == list(
        range(1001, 2_001_001, 1000)
    )
    second.close()


def test_the_last_reader_does_not_wait_for_the_steps_to_unwind(company, monkeypatch):
    # On a server it leaves on the event loop, and a step may close files or connections.
    unwound_on, release = [], Charged.__exit__

    def noted(*arguments):
        unwound_on.append(threading.current_thread())
        release(*arguments)

    monkeypatch.setattr(Charged, "__exit__", noted)
    run, elements = shared(fl.Dataset.range(10**12).shuffle(10))
    next(elements)
    settled(lambda: run.counters()[0]["elements"])
    run.close()
    until(lambda: unwound_on)
    assert threading.current_thread() not in unwound_on


def test_other_epochs_are_other_streams():
    ds = fl.Dataset.range(100).shuffle().batch(50)
    readers = [shared(ds, epoch=epoch)[1] for epoch in (0, 1)]
    for epoch, batches in enumerate(readers):
        np.testing.assert_equal(list(batches), list(ds.iterate(epoch=epoch)))


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_jobs_that_begin_apart_keep_their_own_last_batches(order, monkeypatch):
    # One row is left for the last round, so a run from the start cuts the round before it too.
    ds = fl.Dataset.range(17).batch(4).with_options(max_block_rows=4)
    late = ds.iterate().state_dict() | {"position": 4}
    states, close, kept = (None, late), sharing.Following.close, []
    monkeypatch.setattr(sharing.Following, "close", lambda reader: kept.append(reader))
    for index in order:
        how = {"rank": 1, "world_size": 4, "resume": states[index]}
        assert outcome(shared(ds, **how)[1]) == outcome(ds.iterate(**how))
    until(lambda: len(kept) >= 2)
    for reader in kept:
        close(reader)


def outcome(batches):
    try:
        return [batch.tolist() for batch in batches]
    except fl.RunError as error:
        return str(error)


def test_a_reader_that_was_closed_joins_nothing():
    shares = sharing.Shares()
    following = sharing.Following(shares, Place(0), Reader(), produce=None, meter=None)
    following.close()
    with pytest.raises(Cancelled):
        next(following.stream(None))
    assert not shares.streams


def test_the_end_of_a_servers_process_is_not_taken_for_the_end_of_a_stream(tmp_path):
    source = """
        import atexit, threading

        @atexit.register  # first, and so it runs after Feedline's own
        def read_on():
            try:
                list(iter(run.next, None))
            except fl.RunError as error:
                print(error)

        import anyio, feedline as fl

        run = fl.Dataset.range(10**12).plan.open(lambda delivery: delivery.index, shared=True)
        threading.Thread(target=anyio.run, args=(run.host,), daemon=True).start()
        run.next()
    """
    assert "process is ending" in run_script(tmp_path, source)
