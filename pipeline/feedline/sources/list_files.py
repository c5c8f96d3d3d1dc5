"""`list_files`: the paths themselves, for `interleave` and `flat_map` to read."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import keys
from feedline.elements.block import Block
from feedline.elements.columns import Dense
from feedline.elements.segments import Indices
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree
from feedline.graph.arguments import flag, integer
from feedline.graph.context import Context
from feedline.remembering import cached_property
from feedline.sources.reader import ListedSource


def names_digest(paths: Iterable[str]) -> str:
    """Names count, since a later step may take a label from them; their folder does not."""
    parts = [PurePath(path).parts for path in paths]
    levels = zip(*(path[:-1] for path in parts), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    return hashlib.sha256(repr([path[shared:] for path in parts]).encode()).hexdigest()[:32]


class ListFiles(ListedSource, op="list_files"):
    """The paths of files, in sorted order."""

    shuffle_files: bool = flag(default=False)
    seed: int | None = integer(default=None)

    @classmethod
    def spec_without_files(cls, arguments: Mapping[str, Any]) -> Tree:
        return ArraySpec(str)

    @property
    def cardinality(self) -> int:
        return len(self.listing)

    @property
    def indexed(self) -> bool:
        return True

    @property
    def is_random(self) -> bool:
        return self.shuffle_files

    def data_identity(self) -> Any:
        return {**self.listing.identity, "names": names_digest(self._paths)}

    @cached_property
    def _paths(self) -> NDArray[Any]:
        return np.array(sorted(self.listing.paths), object)

    def read(self, ctx: Context, indices: Indices) -> Block:
        if self.shuffle_files:
            indices = keys.Permutation(ctx.key(self, self.seed), self.cardinality).at(indices)
        return Block(Dense(self._paths[indices]), len(indices))

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        paths, limit = self.read(ctx, np.arange(self.cardinality)), ctx.pace(self).limit
        for start in range(state or 0, paths.rows, limit):
            yield paths.slice(start, start + limit).at(start)
