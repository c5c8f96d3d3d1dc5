"""`Dataset` methods that make datasets of elements, and that read such datasets."""

from typing import Any, Self

from feedline.api.base import DatasetBase
from feedline.graph.arguments import Workers


class NestingMethods(DatasetBase):
    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Self:
        """For each leaf, datasets of `size` elements, that start every `shift` or `size`."""
        return self._then(
            "window",
            size=size,
            shift=shift,
            stride=stride,
            drop_remainder=drop_remainder,
            name=name,
        )

    def flat_map(self, fn: Any, name: str | None = None) -> Self:
        """The elements of the dataset that `fn` gives for each element, in order."""
        return self._then("flat_map", fn=fn, name=name)

    def interleave(
        self,
        fn: Any,
        cycle_length: int,
        block_length: int = 1,
        num_parallel_calls: Workers = "auto",
        name: str | None = None,
    ) -> Self:
        """`block_length` elements in turn from `cycle_length` of the datasets that `fn` gives."""
        return self._then(
            "interleave",
            fn=fn,
            cycle_length=cycle_length,
            block_length=block_length,
            num_parallel_calls=num_parallel_calls,
            name=name,
        )

    def group_by_window(
        self,
        key_fn: Any,
        reduce_fn: Any,
        window_size: int | None = None,
        window_size_fn: Any = None,
        name: str | None = None,
    ) -> Self:
        """The elements of `reduce_fn(key, group)`, for each group of elements that share a key."""
        return self._then(
            "group_by_window",
            key_fn=key_fn,
            reduce_fn=reduce_fn,
            window_size=window_size,
            window_size_fn=window_size_fn,
            name=name,
        )
