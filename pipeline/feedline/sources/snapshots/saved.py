"""`save` and `load`: an archive in a folder that the user names."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from feedline.elements.block import Block
from feedline.elements.segments import Indices
from feedline.elements.tree import Tree
from feedline.graph.arguments import argument, derived, expected
from feedline.graph.context import Context
from feedline.graph.fingerprint import digest
from feedline.graph.node import INFINITE, Node
from feedline.graph.scope import current_scope
from feedline.graph.tasks import Task, TaskSource
from feedline.sources.snapshots.archive import Archive
from feedline.sources.snapshots.layout import Layout
from feedline.sources.snapshots.manifest import Manifest, Unreadable
from feedline.sources.snapshots.writing import Draft
from feedline.sources.storage.access import Access
from feedline.sources.storage.listing import Listing
from feedline_wire import RunError, SpecError

SAVED_FILE = "feedline.arrow"
_REMOTE_READ_BYTES = 64 << 20


def as_folder(value: Any) -> str:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path or "\0" in path:
        raise expected("the path of a folder", value)
    return path


def storable(node: Node) -> Layout:
    """The layout for a node's output, which must be fit to keep on disk."""
    if node.cardinality == INFINITE:
        raise SpecError("its input never ends; put it before repeat, or take() a part first")
    return Layout(node.spec)


def step_names(node: Node) -> list[str]:
    return [step.op if step.name is None else f"{step.op} {step.name!r}" for step in node.walk()]


class Load(TaskSource, op="load"):
    """The elements that `save` wrote to a folder."""

    folder: str = argument(as_folder, {"type": "string"}, changes_result=False)
    listing: Listing = derived()
    archive: Archive = derived()

    def prepare(self) -> Tree:
        path = f"{self.folder.rstrip('/')}/{SAVED_FILE}"
        if self.listing is None or self.listing.files != path:
            status = Access(current_scope()).status(path)
            if status is None or status.kind != "file":
                raise SpecError(
                    f"{self.folder} holds no saved dataset (no {SAVED_FILE}); "
                    "give a folder that Dataset.save wrote"
                )
            try:
                self.settle(listing=(listing := Listing(path)), archive=Archive(listing, path))
            except Unreadable as error:
                raise SpecError(str(error)) from None
        return self.archive.layout.spec

    @property
    def cardinality(self) -> int:
        return self.archive.size

    @property
    def indexed(self) -> bool:
        return True

    @property
    def least_read(self) -> int:
        """A remote file is read by whole batches, so each read should serve many rows."""
        if not self.listing.is_remote:
            return 1
        return max(_REMOTE_READ_BYTES * self.cardinality // self.listing.sizes[0], 1)

    @property
    def can_fail(self) -> bool:
        return bool(self.archive.manifest.failed)

    def data_identity(self) -> Any:
        return digest([self.archive.manifest.element_spec, self.archive.manifest.batches])

    def state_at(self, position: int) -> int:
        return min(position, self.cardinality)

    def read(self, ctx: Context, indices: Indices) -> Block:
        with self.blamed():
            return self.archive.take(ctx, indices)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        with self.blamed():
            yield from super().run(ctx, state)

    def tasks(self, ctx: Context, state: Any) -> Iterator[Task]:
        return self.archive.tasks(state or 0)


@contextmanager
def saving(node: Node, folder: Any, overwrite: bool) -> Iterator[Callable[[Block], None]]:
    """Takes the node's blocks, and makes them the folder's dataset unless an error comes first."""
    try:
        target, layout = Path(as_folder(folder), SAVED_FILE), storable(node)
        if "://" in os.fspath(folder):
            raise expected("a local folder", folder)
    except SpecError as error:
        raise SpecError(f"save: {error}") from None
    taken = SpecError(
        f"save: {folder} already holds a saved dataset; "
        "name another folder, or replace it with overwrite=True"
    )
    try:
        if os.path.lexists(target):
            _check_is_saved(target)
            if not overwrite:
                raise taken
        target.parent.mkdir(parents=True, exist_ok=True)
        with Draft(target, layout, step_names(node)) as draft:
            yield draft.add
            try:
                draft.publish(replace=overwrite)
            except FileExistsError:
                raise taken from None
    except OSError as error:
        raise RunError(f"save: could not write to {folder}: {error.strerror or error}") from error


def _check_is_saved(path: Path) -> None:
    try:
        with path.open("rb") as file:
            Manifest.read(file, str(path))
    except Unreadable as error:
        raise SpecError(f"save: {error}; move it away, or name another folder") from None
