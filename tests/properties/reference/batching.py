"""The operators that make batches, or take them apart."""

import functools
from bisect import bisect_right

import numpy as np

import feedline as fl
from feedline.elements.spec import RaggedRowSpec
from tests.properties import leaves as leaf
from tests.properties.leaves import Misfit, across
from tests.properties.reference.slots import (
    FAILED,
    Slots,
    attempt,
    call,
    step,
)


class Batching(Slots):
    def _batches(self, size, drop_remainder, join):
        def slots(now):
            rows = []
            for slot in self.slots(now):
                rows = [] if slot is FAILED else [*rows, slot]
                if len(rows) in (0, size):
                    yield attempt(join, rows) if rows else FAILED
                    rows = []
            if rows and not drop_remainder:
                yield attempt(join, rows)

        return type(self)(slots)

    def batch(self, batch_size, drop_remainder=False):
        return self._batches(batch_size, drop_remainder, self._stacked)

    def _stacked(self, rows):
        return stacked(rows) if self.spec is None else across(_stacked_leaf, self.spec, *rows)

    def padded_batch(
        self, batch_size, padded_shapes=None, padding_values=None, drop_remainder=False
    ):
        join = functools.partial(self._padded, padded_shapes, padding_values)
        return self._batches(batch_size, drop_remainder, join)

    def _padded(self, shapes, values, rows, longest=None):
        def pad(spec, shape, value, *rows):
            wanted = [longest if size is None else size for size in shape]
            return leaf.stack_padded(
                rows, wanted, spec.dtype.type().item() if value is None else value
            )

        spec = self.spec or across(lambda x: fl.ArraySpec(x.dtype, [None] * x.ndim), rows[0])
        shapes = across(lambda of: of.shape, spec) if shapes is None else shapes
        return across(pad, spec, shapes, across(lambda _: values, spec), *rows)

    def ragged_batch(self, batch_size, drop_remainder=False):
        def join(spec, *rows):
            shape = spec.shape if isinstance(spec, fl.ArraySpec) and spec.shape else ()
            varying = [axis for axis, size in enumerate(shape) if size is None]
            return (
                leaf.stack_ragged(rows, varying[-1] + 1) if varying else _stacked_leaf(spec, *rows)
            )

        return self._batches(batch_size, drop_remainder, lambda rs: across(join, self.spec, *rs))

    def dense_to_sparse_batch(self, batch_size, row_shape):
        def fitting(row):
            leaf.padded_shape([row], row_shape)
            return leaf.as_sparse(row)

        join = functools.partial(leaf.stack_sparse, wanted=row_shape)
        return self.map(fitting)._batches(batch_size, False, join)

    @step
    def unbatch(self, now):
        for slot in self.slots(now):
            try:
                yield from [slot] if slot is FAILED else leaf.slices(slot)
            except Misfit:
                yield FAILED

    def rebatch(self, batch_size, drop_remainder):
        def join(spec, *rows):
            was_ragged = isinstance(spec, fl.RaggedSpec) and isinstance(rows[0], np.ndarray)
            return leaf.stack_ragged(rows, 1) if was_ragged else leaf.stack(*rows)

        rows = self.unbatch()
        return rows._batches(batch_size, drop_remainder, lambda rs: across(join, self.spec, *rs))

    @step
    def sliding_window_batch(self, now, window_size, window_shift, window_stride):
        rows, span = [], (window_size - 1) * window_stride + 1
        for slot in self.slots(now):
            if slot is FAILED:
                yield slot
                continue
            rows.append(slot)
            if (start := len(rows) - span) >= 0 and start % window_shift == 0:
                yield attempt(self._stacked, rows[start::window_stride])

    @step
    def bucket_by_sequence_length(
        self,
        now,
        length_fn,
        bucket_boundaries,
        bucket_batch_sizes,
        padded_shapes,
        padding_values,
        pad_to_bucket_boundary,
        drop_remainder,
        max_wait,
    ):
        def released(number):
            longest = [*bucket_boundaries, 0][number] - 1 if pad_to_bucket_boundary else None
            rows = [row for _, row in buckets.pop(number)]
            if longest == -1:
                return FAILED
            return attempt(lambda: self._padded(padded_shapes, padding_values, rows, longest))

        buckets = {}
        for position, slot in enumerate(self.slots(now)):
            if (length := call(length_fn, slot)) is FAILED:
                yield FAILED
            else:
                number = bisect_right(bucket_boundaries, length)
                buckets.setdefault(number, []).append((position, slot))
            for number in sorted(buckets):
                waited = position - buckets[number][0][0]
                if len(buckets[number]) == bucket_batch_sizes[number] or waited == max_wait:
                    yield released(number)
        too_long = len(bucket_boundaries) if pad_to_bucket_boundary else None
        yield from (released(n) for n in sorted(buckets) if n == too_long or not drop_remainder)


def stacked(rows):
    return across(leaf.stack, *rows)


def _stacked_leaf(spec, *rows):
    return leaf.stack_ragged(rows, 1) if isinstance(spec, RaggedRowSpec) else leaf.stack(*rows)
