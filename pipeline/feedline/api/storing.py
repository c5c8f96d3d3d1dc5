"""The `Dataset` methods that keep a pipeline's output on disk, and read it back."""

import os
from contextlib import closing
from typing import Self

from feedline.api.base import DatasetBase
from feedline.sources.snapshots.saved import saving


class StoringMethods(DatasetBase):
    def snapshot(self, name: str | None = None) -> Self:
        """Keeps the first complete pass in the state folder, and reads every later one from there.

        Any process with the same steps, seed and files upstream finds it. They run as epoch 0.
        """
        return self._then("snapshot", name=name)

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Runs epoch 0 now and writes it to one file in the folder, for `Dataset.load`.

        The file appears whole or not at all. `overwrite` replaces a dataset that was saved there
        before; no other file is ever touched.
        """
        with (
            saving(self.node, folder, overwrite) as add,
            closing(self.plan.open(lambda delivery: delivery.block)) as run,
        ):
            run.host_in_background()
            for block in iter(run.next, None):
                add(block)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], name: str | None = None) -> Self:
        """The elements that `save` wrote to a folder, with their spec and random access."""
        return cls._source("load", folder=folder, name=name)
