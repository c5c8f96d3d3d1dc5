"""Each bottleneck is planted in turn, and the verdict must name it."""

import threading
import time
from contextlib import ExitStack

import pytest

from feedline_client import Client
from tests.support.bottlenecks import (
    Throttle,
    Trainer,
    batches,
    calling,
    dawdle,
    has_ended,
    numbers,
    register,
    stats_when,
    trickle,
)
from tests.support.waiting import until

DOUBLED = {"op": "map", "fn": "lambda x: x * 2"}
LARGE = batches(8000)


def verdict_on(client, id, *trainers):
    """The verdict once the trainers have run for much longer than they took to start."""
    with ExitStack() as running:
        began = time.monotonic()
        for trainer in trainers:
            running.enter_context(trainer)
        stats_when(client, id, lambda reader: reader["position"] and reader["waiting"] is not None)
        later = 3 * max(time.monotonic() - began - 0.6, 0)
        time.sleep(later + (1 if later or len(trainers) > 1 else 0))
        live = client.stats(id)["verdict"]
    after = stats_when(client, id, has_ended)["verdict"]
    assert (live["live"], after["live"]) == (True, False)
    assert after["bottleneck"] == live["bottleneck"]
    return live


def test_a_slow_source(client):
    id = register(client, {"op": "from_generator", "fn": calling(trickle)}, DOUBLED, batches(2))
    verdict = verdict_on(client, id, Trainer(client.stream(id)))
    assert (verdict["bottleneck"], verdict["stage"]) == ("stage", 0)
    assert verdict["summary"].startswith("The bottleneck is step 1 (from_generator).")
    assert verdict["waiting"] > 0.5


def test_a_slow_map(client):
    slow = {"op": "map", "fn": calling(dawdle), "name": "slow", "num_parallel_calls": 1}
    id = register(client, numbers(), DOUBLED, slow, batches(2))
    verdict = verdict_on(client, id, Trainer(client.stream(id, transport="websocket"), 0.02))
    assert (verdict["bottleneck"], verdict["step"]) == ("stage", "step 3 (map 'slow')")
    assert "1 worker" in verdict["advice"]


def test_a_throttled_link(server, client):
    id = register(client, numbers(), DOUBLED, LARGE)
    with Throttle(server.port) as link, Client(link.url, server.token) as far:
        verdict = verdict_on(client, id, Trainer(far.stream(id)))
    assert verdict["bottleneck"] == "network"
    assert verdict["summary"].startswith("The bottleneck is the network.")


def test_a_slow_trainer_whose_data_has_all_been_sent(client):
    id = register(client, numbers(2000), DOUBLED, batches(2))
    verdict = verdict_on(client, id, Trainer(client.stream(id), 0.1))
    assert (verdict["bottleneck"], verdict["stage"]) == ("trainer", None)
    assert verdict["summary"].startswith("The bottleneck is the trainer.")


def test_one_rank_with_slow_steps(client):
    id = register(client, numbers(), batches(1000))
    trainers = [Trainer(client.stream(id, r, 3), 0.3 if r == 1 else 0.03) for r in range(3)]
    verdict = verdict_on(client, id, *trainers)
    assert (verdict["bottleneck"], verdict["rank"]) == ("rank", 1)
    assert "own steps" in verdict["advice"]


def test_one_rank_with_a_slow_link_among_ranks_in_lockstep(server, client):
    id, barrier = register(client, numbers(), batches(16_000)), threading.Barrier(2)
    with Throttle(server.port) as link, Client(link.url, server.token) as far:
        streams = client.stream(id, 0, 2), far.stream(id, 1, 2)
        verdict = verdict_on(client, id, *(Trainer(each, 0.01, barrier) for each in streams))
    assert (verdict["bottleneck"], verdict["rank"]) == ("rank", 1)
    assert "link" in verdict["advice"]


@pytest.mark.parametrize(("is_slow", "expected"), [(True, "stage"), (False, "reader")])
def test_a_reader_that_does_not_report(server, client, is_slow, expected):
    step = {"op": "map", "fn": calling(dawdle), "num_parallel_calls": 1} if is_slow else LARGE
    id = register(client, numbers(), step)
    assert client.stats(id)["verdict"]["bottleneck"] is None
    with server.http() as http, http.stream("GET", f"/pipelines/{id}/stream"):
        until(lambda: client.stats(id)["verdict"]["bottleneck"] == expected)
    assert client.stats(id)["readers"][0]["waiting_seconds"] is None


def test_a_trainer_with_short_epochs_stays_live_and_has_a_rate(client):
    id = register(client, {"op": "range", "stop": 4}, batches(2))
    stream, seen = client.stream(id), []
    for epoch in range(4):
        for _ in stream:
            time.sleep(0.2)
            seen += [client.stats(id)] * (epoch > 1)
    assert {(s["verdict"]["live"], s["live_readers"]) for s in seen} == {(True, 1)}
    assert all(0 < stats["rate"] <= 5 for stats in seen)
