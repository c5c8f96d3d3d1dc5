"""Sources with an element for each file, and `from_files`, which gives its path and its bytes."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from feedline.elements.block import Block
from feedline.elements.columns import Column
from feedline.elements.origins import Origins
from feedline.elements.segments import Indices
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree
from feedline.graph.arguments import Workers, count_or_auto
from feedline.graph.context import Context
from feedline.graph.tasks import Task, TaskSource, spans
from feedline.sources.list_files import names_digest
from feedline.sources.narrowing import Narrowable
from feedline.sources.reader import ListedSource
from feedline.sources.records import RECORD_LIMIT, objects
from feedline.sources.storage.stored import read_whole
from feedline_wire import SpecError


class WholeFiles(Narrowable, TaskSource, ListedSource):
    """A dict for each file. Its leaf of bytes is the file's contents."""

    def described(self, files: Indices) -> Column:
        """The other leaf."""
        raise NotImplementedError

    def prepare(self) -> Tree:
        spec = super().prepare()
        if (largest := max(self.listing.sizes)) > RECORD_LIMIT:
            path = self.listing.paths[self.listing.sizes.index(largest)]
            raise SpecError(f"{path} is larger than the limit of {RECORD_LIMIT >> 20} MiB")
        return spec

    @property
    def cardinality(self) -> int:
        return len(self.listing)

    @property
    def indexed(self) -> bool:
        return True

    @property
    def can_fail(self) -> bool:
        return False

    def state_at(self, position: int) -> int:
        return position

    def read(self, ctx: Context, indices: Indices) -> Block:
        def column(leaf: ArraySpec) -> Column:
            if leaf != ArraySpec(bytes):
                return self.described(indices)
            return objects(self.listing.map(partial(read_whole, self.listing), indices.tolist()))

        origins = Origins.of(self.listing.paths, None, indices, np.zeros_like(indices))
        columns = {name: column(leaf) for name, leaf in self.spec.items()}
        return Block(columns, len(indices), {}, origins)

    def tasks(self, ctx: Context, state: Any) -> Iterator[Task]:
        return spans(self, ctx, state, self.cardinality, partial(self.read, ctx))


class FromFiles(WholeFiles, op="from_files"):
    """Whole files, each as its path and its bytes."""

    num_parallel_reads: Workers = count_or_auto()

    @classmethod
    def spec_without_files(cls, arguments: Mapping[str, Any]) -> Tree:
        return {"path": ArraySpec(str), "data": ArraySpec(bytes)}

    def data_identity(self) -> Any:
        return {**self.listing.identity, "names": names_digest(self.listing.paths)}

    def described(self, files: Indices) -> Column:
        return objects([self.listing.paths[file] for file in files.tolist()])
