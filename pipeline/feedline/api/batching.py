"""`Dataset` methods that make and unmake batches."""

from collections.abc import Sequence
from typing import Any, Self

from feedline.api.base import DatasetBase


class BatchingMethods(DatasetBase):
    def batch(self, batch_size: int, drop_remainder: bool = False, name: str | None = None) -> Self:
        """Stacks elements of one shape. The last batch may be short, unless it is dropped."""
        return self._then("batch", batch_size=batch_size, drop_remainder=drop_remainder, name=name)

    def unbatch(self, name: str | None = None) -> Self:
        """The slices of each element along its first dimension."""
        return self._then("unbatch", name=name)

    def rebatch(
        self, batch_size: int, drop_remainder: bool = False, name: str | None = None
    ) -> Self:
        """Batches of another size, with the same rows in the same order."""
        return self._then(
            "rebatch", batch_size=batch_size, drop_remainder=drop_remainder, name=name
        )

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Self:
        """Batches in which each dimension is padded to a given size, or to the batch's longest."""
        return self._then(
            "padded_batch",
            batch_size=batch_size,
            padded_shapes=padded_shapes,
            padding_values=padding_values,
            drop_remainder=drop_remainder,
            name=name,
        )

    def ragged_batch(
        self, batch_size: int, drop_remainder: bool = False, name: str | None = None
    ) -> Self:
        """Batches in which each leaf with an unknown dimension is a `Ragged`."""
        return self._then(
            "ragged_batch", batch_size=batch_size, drop_remainder=drop_remainder, name=name
        )

    def dense_to_sparse_batch(
        self, batch_size: int, row_shape: Sequence[int | None], name: str | None = None
    ) -> Self:
        """Batches as `Sparse`, with rows of `row_shape`; -1 or None is the batch's longest."""
        return self._then(
            "dense_to_sparse_batch", batch_size=batch_size, row_shape=row_shape, name=name
        )

    def sliding_window_batch(
        self,
        window_size: int,
        window_shift: int = 1,
        window_stride: int = 1,
        name: str | None = None,
    ) -> Self:
        """Full windows as batches. One starts every `window_shift` elements."""
        return self._then(
            "sliding_window_batch",
            window_size=window_size,
            window_shift=window_shift,
            window_stride=window_stride,
            name=name,
        )

    def bucket_by_sequence_length(
        self,
        length_fn: Any,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        drop_remainder: bool = False,
        max_wait: int | None = None,
        batches_together: int = 1,
        name: str | None = None,
    ) -> Self:
        """Padded batches of elements of about one length.

        A batch leaves short once `max_wait` further elements have come after its first.
        With `batches_together` a multiple of the world size, a step's batches share a bucket.
        """
        return self._then(
            "bucket_by_sequence_length",
            length_fn=length_fn,
            bucket_boundaries=bucket_boundaries,
            bucket_batch_sizes=bucket_batch_sizes,
            padded_shapes=padded_shapes,
            padding_values=padding_values,
            pad_to_bucket_boundary=pad_to_bucket_boundary,
            drop_remainder=drop_remainder,
            max_wait=max_wait,
            batches_together=batches_together,
            name=name,
        )

    def pack(
        self,
        length: int,
        method: str = "concatenate",
        padding_values: Any = None,
        truncate: bool = False,
        drop_remainder: bool = False,
        max_wait: int | None = None,
        name: str | None = None,
    ) -> Self:
        """Fills rows of `length` tokens with sequences, and adds `segment_ids` and `positions`.

        "concatenate" splits a sequence wherever a row ends. "best_fit" splits only those longer
        than a row. No token is lost without `truncate` or `drop_remainder`.
        """
        return self._then(
            "pack",
            length=length,
            method=method,
            padding_values=padding_values,
            truncate=truncate,
            drop_remainder=drop_remainder,
            max_wait=max_wait,
            name=name,
        )
