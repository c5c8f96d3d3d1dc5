"""Many small elements of one structure, encoded a leaf at a time so that the loops run in C."""

from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from operator import attrgetter, methodcaller
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from feedline_wire import framing
from feedline_wire.dtypes import wire_dtype
from feedline_wire.leaves import Ragged, Sparse

_PADDINGS = np.array([bytes(size) for size in range(framing.ALIGNMENT)], object)
_STRINGS = {str: "text", bytes: "bytes"}
_COMPOSITES = {
    Sparse: ("sparse", attrgetter("indices", "values", "dense_shape")),
    Ragged: ("ragged", attrgetter("values", "row_splits")),
}


def encode_alike(index: int, elements: Sequence[Any]) -> bytes | None:
    """The bytes that they give one by one, or None if some need to go that way."""
    count = len(elements)
    bodies = _Bodies(count)
    try:
        trees = list(map(msgpack.Packer().pack, bodies.trees(elements)))
    except ValueError:
        return None
    fixed = len(framing.BEFORE_INDEX) + 8 + len(framing.AFTER_INDEX)
    sizes = np.fromiter(map(len, trees), np.int64, count) + fixed
    if max(sizes.max(), bodies.sizes.max()) > framing.MOST_BYTES:
        return None
    numbers = (np.arange(count, dtype=np.uint64) + np.uint64(index)).astype(">u8")
    heads = _joined(
        count,
        *(framing.HEADER_TAG, sizes.astype(">u4")),
        *(framing.BEFORE_INDEX, numbers, framing.AFTER_INDEX),
    )
    leads = _joined(count, framing.BODY_TAG, bodies.sizes.astype(">u4"))
    return b"".join(chain.from_iterable(zip(heads, trees, leads, *bodies.parts, strict=True)))


class _Bodies:
    """Gathers the elements' arrays. Elements that differ or are large raise `ValueError`."""

    def __init__(self, count: int) -> None:
        self.sizes = np.zeros(count, np.int64)
        self.parts: list[list[bytes]] = []

    def trees(self, values: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        (kind,) = set(map(type, values))
        if kind in _STRINGS:
            return zip(repeat(_STRINGS[kind]), repeat(()), zip(values))
        if kind is np.ndarray or issubclass(kind, np.generic):
            return self._arrays(values)
        if kind is tuple:
            return zip(repeat("tuple"), self._children(values))
        if kind is dict:
            keys = tuple(values[0])
            if not all(map(keys.__eq__, map(tuple, values))):
                raise ValueError("their keys differ")
            children = self._children(list(map(dict.values, values)))
            return zip(repeat("dict"), map(dict, map(zip, repeat(keys), children)))
        if kind in _COMPOSITES:
            name, parts = _COMPOSITES[kind]
            return map((name,).__add__, self._children(list(map(parts, values))))
        raise ValueError("they have another type")

    def _children(self, values: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        columns = [self.trees(column) for column in zip(*values, strict=True)]
        return zip(*columns, strict=True) if columns else repeat((), len(values))

    def _arrays(self, arrays: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        (dtype,) = set(map(attrgetter("dtype"), arrays))
        shapes = map(attrgetter("shape"), arrays)
        if dtype.kind == "O":
            lists = list(map(np.ndarray.tolist, map(np.ndarray.ravel, arrays)))
            return zip(map(framing.kind_of_strings, lists), shapes, lists, strict=True)
        name, little_endian = wire_dtype(dtype)
        sizes = np.fromiter(map(attrgetter("nbytes"), arrays), np.int64, len(arrays))
        if dtype != little_endian or sizes.max() >= framing.COPIED_BELOW:
            raise ValueError("they must be swapped, or are better sent from where they lie")
        if (gaps := -self.sizes % framing.ALIGNMENT).any():
            self.parts.append(_PADDINGS[gaps].tolist())
        if isinstance(arrays[0], np.generic):
            self.parts.append(_joined(len(arrays), np.array(arrays, dtype)))
        else:
            self.parts.append(list(map(methodcaller("tobytes"), arrays)))
        offsets = self.sizes + gaps
        self.sizes = offsets + sizes
        return zip(repeat("array"), repeat(name), shapes, offsets.tolist())


def _joined(count: int, *fields: bytes | NDArray[Any]) -> list[bytes]:
    """For each row, the constant fields and that row's numbers as one string."""
    columns = [
        np.broadcast_to(np.frombuffer(field, np.uint8), (count, len(field)))
        if isinstance(field, bytes)
        else field.view(np.uint8).reshape(count, -1)
        for field in fields
    ]
    table = np.ascontiguousarray(np.hstack(columns))
    rows: list[bytes] = table.view(f"V{table.shape[1]}").ravel().tolist()
    return rows
