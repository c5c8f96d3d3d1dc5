"""The B+ tree in an LMDB file, as 64-bit little-endian machines write it.

The file is read like any other, not mapped by the LMDB library. So it takes no lock, may be remote
or open elsewhere in the process, and cannot crash the process when it is damaged.
"""

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.elements.segments import Indices, run_indices
from feedline.sources.records import as_bytes
from feedline.sources.storage.stored import StoredFile
from feedline.sources.storage.streams import Damaged

PAGE_HEADER, _NODE_HEADER = 16, 8
_BRANCH, _LEAF = 1, 2
_OVERFLOWS, _IS_DATABASE = 1, 2
_HAS_DUPLICATES = 4
_MAGIC, _VERSION = 0xBEEFC0DE, 1
# Magic, version, page size, the main database, transaction.
_META = struct.Struct("<16xII16xI44x48s8xQ")
# Flags, depth, leaf pages, entries, root.
_DATABASE = struct.Struct("<4xHH8xQ8xQQ")
_STEP_BYTES = 1 << 21


class Tree(NamedTuple):
    page_size: int
    flags: int
    depth: int
    leaf_count: int
    entries: int
    root: int


class Entries(NamedTuple):
    """Keys lie in `data`. So do values, but for those that overflow, which lie in the file."""

    data: bytes
    key_starts: Indices
    key_stops: Indices
    value_starts: Indices
    value_stops: Indices
    flags: Indices

    @property
    def size(self) -> int:
        return len(self.flags)

    @property
    def overflows(self) -> NDArray[np.bool_]:
        return np.asarray(self.flags & _OVERFLOWS != 0)

    def take(self, rows: Indices | slice) -> "Entries":
        return Entries(self.data, *(column[rows] for column in self[1:]))


def find_tree(file: StoredFile, database: str | None) -> Tree:
    """The main or a named database, as of the last transaction."""

    def meta(offset: int) -> tuple[int, int, bytes]:
        head = file.read_at(offset, _META.size).ljust(_META.size, b"\0")
        magic, version, page_size, main, transaction = _META.unpack(head)
        if (magic, version) != (_MAGIC, _VERSION) or page_size not in (2**n for n in range(9, 17)):
            raise Damaged("it is not an LMDB file of a 64-bit machine")
        return transaction, page_size, main

    first = meta(0)
    _, page_size, main = max(first, meta(first[1]))
    tree = _checked(file, Tree(page_size, *_DATABASE.unpack(main)))
    named: dict[str, bytes] = {}
    pages = leaves(file, tree, most=None if database else 1)
    for some in in_steps(pages, page_size):
        found = entries_on(file, tree, some)
        for row in np.flatnonzero(found.flags & _IS_DATABASE):
            key = found.data[found.key_starts[row] : found.key_stops[row]]
            value = found.data[found.value_starts[row] : found.value_stops[row]]
            named[key.decode(errors="replace")] = value.ljust(_DATABASE.size)
    if database in named:
        return _checked(file, Tree(page_size, *_DATABASE.unpack_from(named[database or ""])))
    if named or database:
        raise Damaged(f"its named databases are {sorted(named)!r:.200}; set `database` to one")
    return tree


def _checked(file: StoredFile, tree: Tree) -> Tree:
    if tree.flags & _HAS_DUPLICATES:
        raise Damaged("it has several values for a key (dupsort), which is not supported")
    if tree.depth > 64 or max(tree.entries, tree.leaf_count * tree.page_size) > file.size:
        raise Damaged("it is truncated or corrupt")
    return tree


def in_steps(pages: Indices, page_size: int) -> list[Indices]:
    step = _STEP_BYTES // page_size
    return [pages[start : start + step] for start in range(0, len(pages), step)]


def leaves(file: StoredFile, tree: Tree, most: int | None = None) -> Indices:
    """The numbers of the first leaf pages, or of all, in the order of their keys."""
    if not tree.entries:
        return np.zeros(0, np.int64)
    pages = np.array([min(tree.root, file.size)])
    for _ in range(tree.depth - 1):
        children, count = [], 0
        for some in in_steps(pages, tree.page_size):
            data, nodes, _ = _nodes(file, tree, some, _BRANCH)
            children.append(_numbers(data, nodes, "<i8") & (1 << 48) - 1)
            _require((count := count + len(nodes)) <= tree.leaf_count)
        pages = np.concatenate(children)[:most]
    _require(most is not None or len(pages) == tree.leaf_count)
    return pages


def counts_on(file: StoredFile, tree: Tree, pages: Indices) -> Indices:
    """How many entries each of some leaf pages has."""
    return _read(file, tree, pages, _LEAF)[2]


def entries_on(
    file: StoredFile, tree: Tree, pages: Indices, rows: Indices | None = None
) -> Entries:
    """The entries of some leaf pages, or those at `rows` among them."""
    data, nodes, ends = _nodes(file, tree, pages, _LEAF)
    if rows is not None:
        nodes, ends = nodes[rows], ends[rows]
    head = _numbers(data, nodes, "<i8")
    sizes, flags, keys = head & 0xFFFFFFFF, head >> 32 & 0xFFFF, nodes + _NODE_HEADER
    key_stops = keys + (head >> 48 & 0xFFFF)
    values, apart = key_stops.copy(), np.flatnonzero(flags & _OVERFLOWS)
    stops = values + sizes
    stops[apart] = values[apart] + 8
    _require((stops <= ends).all())
    if len(apart):
        first = _numbers(data, values[apart], "<i8")
        _require(first.min() >= 0 and first.max() < file.size)
        values[apart] = first * tree.page_size + PAGE_HEADER
        stops[apart] = values[apart] + sizes[apart]
        _require(stops[apart].max() <= file.size)
    return Entries(data, keys, key_stops, values, stops, flags)


def _read(
    file: StoredFile, tree: Tree, pages: Indices, kind: int
) -> tuple[bytes, Indices, Indices]:
    """Some pages, where each starts, and how many nodes it has."""
    _require(pages.max() < file.size // tree.page_size)
    distinct, places = np.unique(pages * tree.page_size, return_inverse=True)
    data, starts = file.read_spans(distinct, distinct + tree.page_size)
    starts = starts[places]
    counts = (_numbers(data, starts + 12, "<u2") - PAGE_HEADER) // 2
    _require(
        len(distinct) == len(pages)
        and (_numbers(data, starts, "<i8") == pages).all()
        and (_numbers(data, starts + 10, "<u2") & (_BRANCH | _LEAF) == kind).all()
        and 0 < counts.min() <= counts.max() <= (tree.page_size - PAGE_HEADER) // _NODE_HEADER
    )
    return data, starts, counts


def _nodes(
    file: StoredFile, tree: Tree, pages: Indices, kind: int
) -> tuple[bytes, Indices, Indices]:
    """Some pages, where each of their nodes starts, and where its page ends."""
    data, starts, counts = _read(file, tree, pages, kind)
    within = np.frombuffer(data, "<u2")[run_indices((starts + PAGE_HEADER) // 2, counts)[0]]
    _require(within.max() <= tree.page_size - _NODE_HEADER)
    bases = np.repeat(starts, counts)
    return data, bases + within, bases + tree.page_size


def _numbers(data: bytes, offsets: Indices, dtype: str) -> Indices:
    """The integers at these offsets, which need not be aligned."""
    size = np.dtype(dtype).itemsize
    everywhere: Any = np.ndarray(len(data) - size + 1, dtype, as_bytes(data), strides=(1,))
    return np.asarray(everywhere[offsets], np.int64)


def _require(holds: Any) -> None:
    if not holds:
        raise Damaged("it is truncated or corrupt")
