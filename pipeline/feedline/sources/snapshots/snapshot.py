"""`snapshot`: the first whole pass goes to disk, and every later one comes from there."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from feedline.elements.block import Block
from feedline.elements.segments import Indices
from feedline.elements.tree import Tree
from feedline.graph.arguments import derived
from feedline.graph.context import Context
from feedline.graph.fingerprint import digest, step_prints
from feedline.graph.node import OPERATORS, Node, Transform
from feedline.graph.sites import assign_sites
from feedline.graph.tasks import done
from feedline.operators.shuffling import gather
from feedline.python.probe import Probe
from feedline.remembering import cached_property
from feedline.sources.snapshots.archive import Archive, origins
from feedline.sources.snapshots.keeper import SHOWN, Keeper, Recording
from feedline.sources.snapshots.layout import Layout
from feedline.sources.snapshots.manifest import FORMAT
from feedline.sources.snapshots.saved import step_names, storable
from feedline.sources.snapshots.store import Store
from feedline.sources.storage.listing import Listing
from feedline.sources.storage.stored import StoredFile
from feedline_wire import RunError, SpecError


class _Keepers(dict[Any, Keeper]):
    """By state folder and random key. Copies of a step share it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Keepers, ()


class Snapshot(Transform, op="snapshot"):
    """Keeps the first complete pass on disk, for this and any other process with the same input.

    Its state is a position, and the input's cursor there if the input was running.
    """

    written: Node = derived()
    """The input before any rewrite, so that the key does not depend on the optimizer."""
    keepers: _Keepers = derived()

    fixes_input = True

    def prepare(self) -> Tree:
        if self.written is None:
            if any(type(step) is not OPERATORS.get(step.op) for step in self.input.walk()):
                raise SpecError(
                    "the elements of a window or group have no fingerprint; "
                    "put snapshot after the step that joins them"
                )
            self.settle(written=self.input, keepers=_Keepers())
        return storable(self.input).spec

    @property
    def cardinality(self) -> int:
        return self.input.cardinality

    @property
    def indexed(self) -> bool:
        """Whether the cardinality is sure to be the number of slots."""
        return self.input.reads_as_it_runs or (
            self.cardinality >= 0 and not any(step.can_fail for step in self.input.walk())
        )

    @property
    def keeps_slots(self) -> bool:
        return True

    @property
    def can_fail(self) -> bool:
        return False

    def indexing(self, ctx: Context, inputs: Callable[[Node], Node]) -> Node:
        return self if isinstance(ctx, Probe) else _OnDisk(step=self, ctx=ctx, number=self.number)

    def on_disk(self, ctx: Context) -> Archive:
        """The archive, which is written first if it is not there."""
        keeper = self._keeper(ctx)
        with keeper.filling(ctx):
            if (archive := keeper.current(ctx.scope)) is None:
                for _ in self._recorded(ctx, required=True):
                    pass
                archive = keeper.archive(ctx.scope)
        if archive is None:
            raise RunError(f"{self.label}: its file was written, but cannot be read back")
        return archive

    def read(self, ctx: Context, indices: Indices) -> Block:
        if isinstance(ctx, Probe):  # its elements come in any order, so they must not be kept
            return gather(ctx.open(self.input), ctx.hold(self)).take(indices)
        keeper = self._keeper(ctx)
        archive = keeper.archive(ctx.scope) or self.on_disk(ctx)
        try:
            return archive.take(ctx, indices)
        except RunError as error:
            if not keeper.give_up(archive, error):
                raise
        return self.on_disk(ctx).take(ctx, indices)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        position, cursor = state or (0, None)
        keeper = self._keeper(ctx)
        if archive := keeper.current(ctx.scope):
            try:
                for block in done(ctx, self, archive.tasks(position), "auto"):
                    yield block.at((position, None))
                    position, cursor = position + len(block), None
                return
            except RunError as error:
                if not keeper.give_up(archive, error):
                    raise
        if position and cursor is not None:  # too late to write it; the next pass will
            blocks, start = self._upstream(ctx, cursor), position
        else:
            blocks, start = self._recorded(ctx), 0
        for block in blocks:
            if (skip := max(position - start, 0)) < len(block):
                yield _as_stored(block.slice(skip, len(block)), start + skip)
            start += len(block)

    def _recorded(self, ctx: Context, required: bool = False) -> Iterator[Block]:
        """The input from its start. It is kept if it is read to its end."""
        steps = step_names(self.copy(input=self.written))
        with closing(Recording(self._keeper(ctx), Layout(self.spec), steps)) as recording:
            known = _listings(self.written)

            def saw(node: Node) -> None:
                if isinstance(node, Snapshot):
                    if inner := node._keeper(ctx).current(ctx.scope):
                        recording.files |= {file[0]: file for file in inner.manifest.files}
                elif (listing := _listing_of(node)) is not None and listing not in known:
                    recording.depends_on(listing)

            left = self.cardinality if self.indexed else -1
            for block in self._upstream(ctx.watched(saw)):
                recording.add(block := block.frozen())
                # A reader that knows the length, such as `take`, never asks what follows.
                if (left := left - len(block)) == 0:
                    recording.finish()
                if required and recording.failure:
                    break
                yield block
            recording.finish()
            if required and recording.failure:
                raise RunError(
                    f"{self.label}: reading by index needs the snapshot on disk, but it could not "
                    f"be written: {recording.failure}; make room in the state folder "
                    "(`feedline snapshots delete`), or name another with FEEDLINE_STATE"
                )

    def _upstream(self, ctx: Context, cursor: Any = None) -> Iterator[Block]:
        # `len(ds)` and `ds[i]` come here before the planner has given the random steps sites.
        source = self.input if self.site else assign_sites(self.input)
        return ctx.first_pass().without_eras().open(source, cursor)

    def _keeper(self, ctx: Context) -> Keeper:
        # Inside a nested dataset, random steps also draw by their place in the outer one.
        is_random = any(step.is_random for step in self.written.walk())
        draws = ctx.first_pass().key(self.written, None if is_random else 0)
        state = ctx.scope.state_folder.absolute()
        if (state, draws) not in self.keepers:
            prints = [step[1:] for step in step_prints(self.written)]
            files = list(map(_file_facts, _listings(self.written)))
            keeper = Keeper(Store(state), digest([FORMAT, prints, files, draws]))
            self.keepers.setdefault((state, draws), keeper)
        return self.keepers[state, draws]


class _OnDisk(Node, op="snapshot", internal=True):
    """A snapshot that is written when its facts are asked for, and then owes none to its input."""

    step: Snapshot = derived()
    ctx: Context = derived()

    def prepare(self) -> Tree:
        return self.step.spec

    @cached_property
    def _archive(self) -> Archive:
        return self.step.on_disk(self.ctx)

    @property
    def cardinality(self) -> int:
        return self._archive.size

    @property
    def indexed(self) -> bool:
        return True

    @property
    def can_fail(self) -> bool:
        return bool(self._archive.manifest.failed)

    def read(self, ctx: Context, indices: Indices) -> Block:
        return ctx.read(self.step, indices)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        return self.step.run(ctx, state)


def _listing_of(node: Node) -> Listing | None:
    listing = getattr(node, "listing", None)
    return listing if isinstance(listing, Listing) else None


def _listings(root: Node) -> list[Listing]:
    return [found for found in map(_listing_of, root.walk()) if found is not None]


def _as_stored(block: Block, position: int) -> Block:
    """The block as the archive would give it, so that later messages are the same in each pass."""
    found = origins(SHOWN, block.row_slots() + position)
    return Block(block.columns, block.rows, block.failures, found).at((position, block.cursor))


def _file_facts(listing: Listing) -> Any:
    """What a fingerprint leaves out, and a snapshot cannot: the paths, which elements and
    messages may hold, and any write to a file that is too large to hash whole.
    """
    stamps = []
    for index in listing.sampled:
        with StoredFile(listing, index) as file:
            stamps.append(file.stamp)
    return [list(listing.paths), stamps]
