"""`pack`, by both of its methods."""

import itertools

import numpy as np

from tests.properties.leaves import Misfit, across, leaves
from tests.properties.reference.slots import FAILED, Slots, attempt, step


class Packing(Slots):
    @step
    def pack(self, now, length, method, padding_values, truncate, drop_remainder, max_wait):
        def sequence(element):
            named = element if isinstance(element, dict) else {"tokens": element}
            if len({len(values) for values in named.values()}) > 1:
                raise Misfit
            return {key: values[: length if truncate else None] for key, values in named.items()}

        def row(segments):
            sizes = [size_of(segment) for segment in segments]
            columns = across(lambda *parts: np.concatenate(parts), *segments) | {
                "segment_ids": np.arange(1, len(sizes) + 1, dtype=np.int32).repeat(sizes),
                "positions": np.concatenate([np.arange(n, dtype=np.int32) for n in sizes]),
            }
            fills = dict.fromkeys(segments[0], padding_values or 0)
            return {
                key: np.pad(values, (0, length - len(values)), constant_values=fills.get(key, 0))
                for key, values in columns.items()
            }

        sequences = (attempt(sequence, slot) for slot in self.slots(now))
        if method == "best_fit":
            rows = best_fit(sequences, length, 4096 if max_wait is None else max_wait + 1)
        else:
            rows = concatenated(sequences, length, max_wait, drop_remainder)
        return (attempt(row, segments) for segments in rows)


def size_of(sequence):
    return len(leaves(sequence)[0])


def cut(sequence, start, stop):
    return across(lambda values: values[start:stop], sequence)


def concatenated(sequences, length, max_wait, drop_remainder):
    row, began = [], None
    for position, sequence in enumerate(sequences):
        if sequence is FAILED:
            yield FAILED
        while sequence is not FAILED and size_of(sequence):
            room, began = length - sum(map(size_of, row)), began if row else position
            row, sequence = [*row, cut(sequence, 0, room)], cut(sequence, room, None)
            if size_of(row[-1]) == room:
                yield row
                row = []
        if row and position - began == max_wait:
            yield row
            row = []
    if row and not drop_remainder:
        yield row


def best_fit(sequences, length, window):
    while some := list(itertools.islice(sequences, window)):
        yield from (sequence for sequence in some if sequence is FAILED)
        pieces = [
            cut(sequence, start, start + length)
            for sequence in some
            if sequence is not FAILED
            for start in range(0, size_of(sequence), length)
        ]
        sizes, rows = [size_of(piece) for piece in pieces], []
        for number in sorted(range(len(pieces)), key=lambda n: -sizes[n]):
            rooms = [(length - sum(sizes[n] for n in row), i) for i, row in enumerate(rows)]
            if fitting := [room for room in rooms if room[0] >= sizes[number]]:
                rows[min(fitting)[1]].append(number)
            else:
                rows.append([number])
        yield from ([pieces[n] for n in sorted(row)] for row in sorted(rows, key=min))
