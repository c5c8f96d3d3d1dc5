"""The operators that choose elements, order them, or pass them on."""

import itertools
from fractions import Fraction

import numpy as np

from feedline import keys
from tests.properties import leaves as leaf
from tests.properties.reference.slots import (
    END,
    FAILED,
    Slots,
    Unusable,
    chance,
    drawn,
    permuted,
    step,
)


class Arranging(Slots):
    def _chosen(self, now, wanted):
        numbers = itertools.count()
        return (slot for slot in self.slots(now) if slot is FAILED or wanted(next(numbers)))

    @step
    def take(self, now, count):
        slots = self.slots(now)
        while count and (slot := next(slots, END)) is not END:
            count -= slot is not FAILED
            yield slot

    @step
    def skip(self, now, count):
        return self._chosen(now, lambda n: n >= count) if count >= 0 else []

    @step
    def shard(self, now, num_shards, index):
        return self._chosen(now, lambda n: n % num_shards == index)

    @step
    def split(self, now, fractions, index, seed):
        key, size = keys.derive(2, seed), self.cardinality
        low, high = sum(fractions[:index]), sum(fractions[: index + 1])
        if size <= 0:
            return self._chosen(now.first(0), lambda n: low <= chance(key, n) < high)
        ranks = permuted(key, range(size))
        low, high = (round(Fraction(edge) * size) for edge in (low, high))
        return self._chosen(now.first(0), lambda n: low <= ranks[n % size] < high)

    @step
    def unique(self, now):
        seen = []
        for slot in self.slots(now):
            if slot is FAILED:
                yield slot
            elif (value := (leaf.shape_of(slot), leaf.as_array(slot).tolist())) not in seen:
                seen.append(value)
                yield slot

    @step
    def shuffle(self, now, buffer_size, seed, reshuffle_each_iteration):
        key, buffer = now.key(seed, reshuffle_each_iteration), []
        if buffer_size is None:
            yield from permuted(key, list(self.slots(now)))
            return
        for position, slot in enumerate(self.slots(now)):
            if position < buffer_size:
                buffer.append(slot)
            else:
                place = drawn(key, position) % buffer_size
                yield buffer[place]
                buffer[place] = slot
        yield from permuted(keys.derive(key, 1), buffer)

    @step
    def repeat(self, now, count=None):
        endless = count is None or count < 0
        for number in itertools.count() if endless else range(count):
            empty = True
            for slot in self.slots(now.within(number)):
                empty = False
                yield slot
            if empty and endless:
                raise Unusable  # it ends, though its cardinality says that it does not

    @step
    def concatenate(self, now, dataset):
        return itertools.chain(self.slots(now), dataset.slots(now))

    @step
    def enumerate(self, now, start=0):
        numbered = enumerate(self.slots(now), start)
        return (slot if slot is FAILED else (np.int64(n), slot) for n, slot in numbered)

    # Passing on

    def _same_elements(self, *_, **__):
        return type(self)(self.slots)

    prefetch = with_thread_pool = assert_next = _same_elements
    latency_stats = bytes_produced_stats = feature_stats = with_stats_aggregator = _same_elements

    @step
    def cache(self, now):
        return self.slots(now.first())

    snapshot = cache

    @step
    def materialize(self, now, seed):
        slots = list(self.slots(now.first(seed)))
        if any(slot is FAILED for slot in slots):
            raise Unusable
        return slots

    @step
    def ignore_errors(self, now):
        return (slot for slot in self.slots(now) if slot is not FAILED)

    @step
    def assert_cardinality(self, now, expected):
        count = 0
        for slot in self.slots(now):
            count += slot is not FAILED
            if count > expected >= 0:
                break
            yield slot
        if count != expected:
            yield FAILED
