"""`Dataset` methods that change, choose, order and check elements."""

from collections.abc import Sequence
from typing import Any, Self

from feedline.api.base import DatasetBase
from feedline.api.iterator import DatasetIterator
from feedline.elements.tree import Tree
from feedline.graph.arguments import Workers
from feedline.operators.folding import Reduce


class StepMethods(DatasetBase):
    def map(self, fn: Any, num_parallel_calls: Workers = "auto", name: str | None = None) -> Self:
        """`fn` of each element, in order. A tuple element is unpacked into its arguments."""
        return self._then("map", fn=fn, num_parallel_calls=num_parallel_calls, name=name)

    def filter(self, fn: Any, name: str | None = None) -> Self:
        """The elements for which `fn` gives true."""
        return self._then("filter", fn=fn, name=name)

    def take_while(self, fn: Any, name: str | None = None) -> Self:
        """The elements before the first for which `fn` gives false."""
        return self._then("take_while", fn=fn, name=name)

    def scan(self, initial_state: Any, fn: Any, name: str | None = None) -> Self:
        """The outputs of `fn(state, element)`, which gives `(state, output)`."""
        return self._then("scan", initial_state=initial_state, fn=fn, name=name)

    def reduce(self, initial_state: Any, fn: Any) -> Tree:
        """Runs epoch 0 now, and gives the last state of `state = fn(state, element)`."""
        node = Reduce(
            input=self.node, initial_state=initial_state, fn=fn, number=self.node.number + 1
        )
        with DatasetIterator(self._with(node, self._options).plan, 0, 1, 0, None) as results:
            return next(results)

    def group_by_reducer(
        self, key_fn: Any, init_fn: Any, reduce_fn: Any, finalize_fn: Any, name: str | None = None
    ) -> Self:
        """For each integer key, in rising order, `finalize_fn` of its elements' folded state."""
        return self._then(
            "group_by_reducer",
            key_fn=key_fn,
            init_fn=init_fn,
            reduce_fn=reduce_fn,
            finalize_fn=finalize_fn,
            name=name,
        )

    def take(self, count: int, name: str | None = None) -> Self:
        """The first `count` elements; all of them for -1."""
        return self._then("take", count=count, name=name)

    def skip(self, count: int, name: str | None = None) -> Self:
        """All but the first `count` elements. To hold data out after a shuffle, use `split`."""
        return self._then("skip", count=count, name=name)

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Self:
        """Every `num_shards`-th element, starting at `index`."""
        return self._then("shard", num_shards=num_shards, index=index, name=name)

    def split(
        self,
        fractions: Sequence[float],
        index: int | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> Any:
        """Part `index` of a random division, or without `index` a tuple of all the parts.

        The parts are disjoint, together complete, and the same in every epoch.
        """
        if index is not None:
            return self._then("split", fractions=fractions, index=index, seed=seed, name=name)
        first = self.split(fractions, 0, seed, name)
        return (first, *(self.split(fractions, i, seed, name) for i in range(1, len(fractions))))

    def unique(self, name: str | None = None) -> Self:
        """The first occurrence of each integer, string or array of them."""
        return self._then("unique", name=name)

    def shuffle(
        self,
        buffer_size: int | None = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Self:
        """A random order: of everything, or through a buffer of this many elements.

        Each epoch and repetition has its own order, unless `reshuffle_each_iteration` is false.
        """
        return self._then(
            "shuffle",
            buffer_size=buffer_size,
            seed=seed,
            reshuffle_each_iteration=reshuffle_each_iteration,
            name=name,
        )

    def repeat(self, count: int | None = None, name: str | None = None) -> Self:
        """The elements `count` times over, or without end."""
        return self._then("repeat", count=count, name=name)

    def concatenate(self, dataset: Self, name: str | None = None) -> Self:
        """These elements, and then those of a dataset with the same structure and dtypes."""
        return self._then("concatenate", dataset=dataset, name=name)

    def enumerate(self, start: int = 0, name: str | None = None) -> Self:
        """`(number, element)` pairs."""
        return self._then("enumerate", start=start, name=name)

    def restructure(self, element_spec: Any, name: str | None = None) -> Self:
        """The same leaves, in order, in another structure or with tighter, checked shapes."""
        return self._then("restructure", element_spec=element_spec, name=name)

    def ignore_errors(self, name: str | None = None) -> Self:
        """Drops, and counts, the elements that failed because of their data."""
        return self._then("ignore_errors", name=name)

    def cache(self, name: str | None = None) -> Self:
        """Keeps the elements in memory. After one full pass nothing upstream runs again."""
        return self._then("cache", name=name)

    def prefetch(self, buffer_size: Workers = "auto", name: str | None = None) -> Self:
        """Keeps elements ready ahead of their use. The optimizer adds one at the end by itself."""
        return self._then("prefetch", buffer_size=buffer_size, name=name)

    def with_thread_pool(
        self, num_threads: int, pool: str | None = None, name: str | None = None
    ) -> Self:
        """Runs the functions and reads upstream on threads of their own; 0 is one for each core."""
        return self._then("with_thread_pool", num_threads=num_threads, pool=pool, name=name)

    def assert_cardinality(self, expected: int, name: str | None = None) -> Self:
        """States the number of elements, and ends with an error if it turns out to be another."""
        return self._then("assert_cardinality", expected=expected, name=name)

    def assert_next(self, ops: Sequence[str], name: str | None = None) -> Self:
        """Refuses the pipeline unless these ops come next in the optimized plan."""
        return self._then("assert_next", ops=ops, name=name)
