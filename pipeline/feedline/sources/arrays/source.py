"""`from_numpy`: the rows of an .npy file's array, or a dict for each row of an .npz file's."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.block import Block
from feedline.elements.columns import Dense
from feedline.elements.segments import Indices
from feedline.elements.spec import RaggedSpec, as_dtype
from feedline.elements.tree import Tree, leaves, map_tree
from feedline.expr.outcome import Outcome
from feedline.graph.pace import CHUNK_BYTES, MOST_ROWS
from feedline.sources.arrays.members import ONLY_ARRAY, Member, is_archive, members_of
from feedline.sources.storage.stored import StoredFile
from feedline.sources.storage.streams import Damaged
from feedline.sources.tables.counted import Contents, CountedTable, Share
from feedline.sources.tables.kinds import ITEM, LIST, STRUCT, Kind, deeper
from feedline.sources.tables.targets import Target, narrowed, rounded
from feedline_wire import SpecError

_BARE = ""
"""The one column of an .npy file without fields. Its elements are arrays, not dicts."""
_CORRUPT = "the compressed array is damaged from here on"


class FromNumpy(CountedTable, op="from_numpy"):
    """The rows of NumPy files: arrays from .npy, and dicts from .npz or structured arrays."""

    def prepare(self) -> Tree:
        spec = super().prepare()
        if any(isinstance(leaf, RaggedSpec) for leaf in leaves(spec)):
            raise SpecError(
                f"the files' arrays differ past their second axis, as in {spec!r}; "
                "read each shape as a dataset of its own"
            )
        return spec.get(_BARE, spec)

    def _members(self, file: int) -> dict[str | None, Member]:
        """By column. A structured .npy array stands for several, and is under None."""
        with StoredFile(self.listing, file) as stored:
            members = members_of(stored)
            if is_archive(stored):
                return dict(members.items())
        return {None if members[ONLY_ARRAY].dtype.names else _BARE: members[ONLY_ARRAY]}

    def layout(self, file: int) -> dict[str | None, Member]:
        return {k: member for k, member in self._members(file).items() if not k or self.wants(k)}

    def inspect(self, file: int) -> Contents:
        parts: dict[str, Kind] = {}
        wanted = {}
        for name, member in self._members(file).items():
            if name and not self.wants(name):
                parts[name] = Kind()
                continue
            kind, wanted[name] = _kind(member.dtype, member.shape[1:], name), member
            if name is None and kind.type != STRUCT:
                raise Damaged("a structured array can have only one axis")
            parts |= kind.parts if name is None else {name: kind}
        lengths = {name: member.shape[0] for name, member in wanted.items()}
        if len(set(lengths.values())) > 1:
            raise Damaged(
                f"the arrays differ in length, {lengths!r:.200}; choose some with `columns`"
            )
        rows = min((member.whole_rows for member in wanted.values()), default=0)
        is_cut = rows < max(lengths.values(), default=0)
        return Contents(
            Kind(STRUCT, parts=parts), rows, "the file has been cut short" * is_cut or None
        )

    def _unpacked(self, file: int, name: str | None, member: Member, step: int) -> NDArray[Any]:
        """The sound rows of an array that does not lie in its file row by row."""

        def unpack() -> NDArray[Any]:
            size = member.whole_rows * member.row_bytes
            with StoredFile(self.listing, file) as stored:
                data = self.scratch.keep(member.unpack(stored, step), size)
            sound = 0 if member.fortran else len(data) // max(member.row_bytes, 1)
            return member.rows_in(data, member.whole_rows if len(data) == size else sound)

        return self.scratch.once((file, name), unpack)

    def shares(self, file: int, layout: dict[str | None, Member], start: int) -> Iterator[Share]:
        members = layout
        step, rows = _step(members), min(member.whole_rows for member in members.values())

        def work(first: int, stop: int, arrays: dict[str | None, NDArray[Any]]) -> Block:
            with StoredFile(self.listing, file) as stored:
                direct = {
                    k: m.read(stored, first, stop) for k, m in members.items() if k not in arrays
                }
            return self._block(file, np.arange(first, stop), direct | arrays)

        with ExitStack() as stack:
            streams = {
                name: member.unpack(stack.enter_context(StoredFile(self.listing, file)), step)
                for name, member in members.items()
                if member.packed and not member.fortran and member.row_bytes
            }
            for first in range(0 if streams else start, rows, step):
                stop, arrays = min(first + step, rows), {}
                for name, member in members.items():
                    if name in streams:
                        data = next(streams[name], b"")
                        arrays[name] = member.rows_in(data, len(data) // member.row_bytes)
                    elif member.fortran:
                        arrays[name] = self._unpacked(file, name, member, step)[first:stop]
                if stop > start:
                    skip = max(start - first, 0)
                    arrays = {name: array[skip:] for name, array in arrays.items()}
                    yield first + skip, partial(work, first + skip, stop, arrays)

    def gather(self, file: int, rows: Indices) -> Block:
        members = self.once(file, partial(self.layout, file))
        arrays = {}
        with StoredFile(self.listing, file) as stored:
            for name, member in members.items():
                if member.is_direct:
                    arrays[name] = member.gather(stored, rows)
                else:
                    unpacked = self._unpacked(file, name, member, _step(members))
                    arrays[name] = unpacked[rows[rows < len(unpacked)]]
        return self._block(file, rows, arrays)

    def _block(self, file: int, rows: Indices, arrays: Mapping[str | None, NDArray[Any]]) -> Block:
        """The arrays hold these rows, or fewer if the rest is damaged."""
        sound = min(len(rows), *map(len, arrays.values()))
        fields = {name: array[:sound] for name, array in arrays.items()}
        errors: dict[int, str] = {}
        find = _field_in(fields[None]) if None in fields else fields.get
        columns = {
            name: _column(find(name), sound, target, (), errors)
            for name, target in self.row.parts.items()
        }
        if errors:
            kept = np.delete(np.arange(sound), list(errors))
            columns = map_tree(lambda column: column.take(kept), columns)
        errors |= dict.fromkeys(range(sound, len(rows)), _CORRUPT)
        return self.block(file, rows, Outcome(columns.get(_BARE, columns), errors))


def _step(members: Mapping[str | None, Member]) -> int:
    """Rows in a block: a power of two, so that usual batches lie within one and need no copy."""
    row_bytes = sum(member.row_bytes for member in members.values())
    return min(1 << (2 * CHUNK_BYTES // max(row_bytes, 1)).bit_length(), MOST_ROWS)


def _kind(dtype: np.dtype[Any], shape: tuple[int, ...], name: str | None, depth: int = 0) -> Kind:
    if dtype.names:
        fields = ((key, dtype[key]) for key in dtype.names)
        parts = {key: _kind(of.base, of.shape, key, deeper(depth)) for key, of in fields}
        kind = Kind(STRUCT, parts=parts)
    elif dtype.kind in "OV":
        raise Damaged(
            f"the array {name or ONLY_ARRAY!r} holds pickled objects or raw records, which are "
            "never loaded; save numbers or fixed-width strings, or leave it out with `columns`"
        )
    else:
        kind = Kind(as_dtype(dtype).name)
    for size in reversed(shape):
        kind = Kind(LIST, size=size, parts={ITEM: kind})
    return kind


def _field_in(array: NDArray[Any] | None) -> Callable[[str], NDArray[Any] | None]:
    return lambda name: (
        None if array is None or name not in (array.dtype.names or ()) else array[name]
    )


def _column(
    array: NDArray[Any] | None,
    rows: int,
    target: Target,
    shape: tuple[int, ...],
    errors: dict[int, str],
) -> Tree:
    """`array` is None where this file lacks it."""
    if target.found == LIST:
        return _column(array, rows, target.parts[ITEM], (*shape, target.size or 0), errors)
    if target.found == STRUCT:
        find = _field_in(array)
        return {k: _column(find(k), rows, part, shape, errors) for k, part in target.parts.items()}
    is_text = target.dtype.kind in "US"
    if array is None:
        if is_text:
            filler = np.array(target.default or "", target.dtype.kind)
            return Dense(np.full((rows, *shape), filler.item(), object))
        values, unfilled = target.filled(np.zeros((rows, *shape), target.dtype), np.True_)
        errors.update(dict.fromkeys(range(rows if unfilled else 0), target.no_value()))
        return Dense(values)
    families = {array.dtype.kind, target.dtype.kind}
    if len(families) > 1 and not families <= set("biuf"):
        errors.update(dict.fromkeys(range(rows), target.cannot_hold(array.dtype)))
        return Dense(array)
    if is_text:
        return Dense(array.astype(object))
    values, misfit = narrowed(array, target.dtype)
    if array.dtype.kind in "iu" and target.dtype.kind == "f" and not target.declared:
        misfit = misfit | rounded(array)
    for place in np.argwhere(misfit).tolist() if misfit.any() else ():
        errors.setdefault(place[0], target.cannot_hold(array[tuple(place)].item()))
    return Dense(np.ascontiguousarray(values))
