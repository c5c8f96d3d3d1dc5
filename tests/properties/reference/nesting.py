"""The operators that have datasets as values."""

import itertools

from tests.properties.leaves import across
from tests.properties.reference.slots import END, FAILED, Slots, attempt, call, step


class Nesting(Slots):
    @step
    def window(self, now, size, shift, stride, drop_remainder):
        slots, held, span = self.slots(now), [], (size - 1) * stride + 1
        while held := held + list(itertools.islice(slots, span - len(held))):
            if len(held) < span and drop_remainder:
                return
            yield attempt(
                lambda *rows: across(lambda *xs: self.from_list(xs), *rows), *held[::stride]
            )
            list(itertools.islice(slots, max(shift - len(held), 0)))
            held = held[shift:]

    def flat_map(self, fn):
        return self.interleave(fn, 1)

    @step
    def interleave(self, now, fn, cycle_length, block_length=1, num_parallel_calls=None):
        inputs, cycle, more = enumerate(self.slots(now)), [None] * cycle_length, True
        for place in itertools.cycle(range(cycle_length)):
            while more and cycle[place] is None:
                position, slot = next(inputs, (None, END))
                if slot is END:
                    more = False
                elif (dataset := call(fn, slot)) is FAILED:
                    yield FAILED
                else:
                    cycle[place] = dataset.slots(now.within(position))
            if not more and not any(cycle):
                return
            taken = 0
            while cycle[place] and taken < block_length:
                if (slot := next(cycle[place], END)) is END:
                    cycle[place] = None
                else:
                    taken += slot is not FAILED
                    yield slot

    @step
    def group_by_window(self, now, key_fn, reduce_fn, window_size=None, window_size_fn=None):
        def reduced(key):
            dataset = attempt(reduce_fn, key, self.from_list(groups.pop(key)))
            return [FAILED] if dataset is FAILED else dataset.slots(now)

        groups = {}
        for slot in self.slots(now):
            key = call(key_fn, slot)
            size = key if key is FAILED else window_size or attempt(window_size_fn, key)
            if size is FAILED or size <= 0:
                yield FAILED
                continue
            groups.setdefault(key, []).append(slot)
            if len(groups[key]) == size:
                yield from reduced(key)
        for key in sorted(groups):
            yield from reduced(key)
