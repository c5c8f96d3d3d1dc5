"""A shuffle's buffer: numbered slots that each hold one element or failure."""

import numpy as np

from feedline.elements.block import Block
from feedline.elements.origins import Home, Origins
from feedline.elements.segments import Indices, stable_order
from feedline.elements.tree import Tree, map_tree
from feedline.operators.stores import Places, store_for
from feedline_wire import DataError

_ROW_OVERHEAD = 32


class _Origins:
    """By place. While all rows come from one source, or from none, that is noted only once."""

    def __init__(self) -> None:
        self._home: Home | Places | None = None
        self._codes, self._is_new = Places(), True

    def put(self, places: Indices, origins: Origins | None) -> None:
        if self._is_new and origins and isinstance(origins.home, Home):
            self._home = origins.home
        self._is_new = False
        if origins is None and self._home is None:
            self._codes.reach(places, places)
            return
        origins = origins or Origins.nowhere(len(places))
        self._codes.put(places, origins.codes)
        if not origins.is_from(self._home):
            if not isinstance(homes := self._home, Places):
                homes = Places()
                homes.array = np.full(len(self._codes.array), self._home)
            homes.put(places, origins.homes)
            self._home = homes

    def take(self, places: Indices) -> Origins | None:
        if (home := self._home) is None:
            return None
        codes = self._codes.take(places)
        return Origins(home.take(places) if isinstance(home, Places) else home, codes)


class Shelf:
    """A slot names a place in the stores, so that exchanging elements moves only numbers."""

    def __init__(self, spec: Tree) -> None:
        self._spec = spec
        self._stores: Tree = None
        self._place_of = Places()  # place 0 is never used, and stands for an empty slot
        self._free, self._places = np.empty(0, np.int64), 1
        self._failures: dict[int, DataError] = {}
        self._origins = _Origins()
        self._positions: Places | None = Places()
        self._rows_seen = self._bytes_seen = 0

    @property
    def nbytes(self) -> int:
        """An estimate, from the mean size of the rows that it has seen."""
        return self._places * (_ROW_OVERHEAD + self._bytes_seen // max(self._rows_seen, 1))

    def put(self, slots: Indices, block: Block) -> None:
        """Puts each of the block's slots in the given one in turn, and drops what was there."""
        self._release(self._swap(slots, block))

    def exchange(self, slots: Indices, block: Block) -> Block:
        """As `put`, but gives what was pushed out."""
        places = self._swap(slots, block)
        leaving = self._read(places)
        self._release(places)
        return leaving

    def get(self, slots: Indices) -> Block:
        return self._read(self._place_of.take(slots))

    def _swap(self, slots: Indices, block: Block) -> Indices:
        """Stores the block, and gives the place of what each of its slots pushes out."""
        fresh = max(len(block) - len(self._free), 0)
        places = np.concatenate(
            [self._free[: len(block)], np.arange(self._places, self._places + fresh)]
        )
        self._free, self._places = self._free[len(block) :], self._places + fresh
        self._write(places, block)
        self._place_of.reach(slots, places)
        pushed = self._place_of.take(slots)
        order = stable_order(slots)
        again = np.flatnonzero(np.diff(slots[order]) == 0)
        pushed[order[again + 1]] = places[order[again]]
        self._place_of.put(slots, places)
        return pushed

    def _release(self, places: Indices) -> None:
        for slot in self._failed(places):
            del self._failures[int(places[slot])]
        self._free = np.concatenate([places[places > 0], self._free])

    def _failed(self, places: Indices) -> list[int]:
        return (
            np.flatnonzero(np.isin(places, list(self._failures))).tolist() if self._failures else []
        )

    def _write(self, places: Indices, block: Block) -> None:
        if block.rows and block.positions is None:
            self._positions = None
        if self._positions is not None:
            self._positions.put(places, places if block.positions is None else block.positions)
        if block.failures:
            self._failures.update((int(places[i]), error) for i, error in block.failures.items())
            places = places[block.row_slots()]
        if not block.rows:
            return
        if self._stores is None:
            self._stores = map_tree(store_for, self._spec, block.columns)
        map_tree(lambda store, column: store.put(places, column), self._stores, block.columns)
        self._rows_seen += block.rows
        self._bytes_seen += block.nbytes
        self._origins.put(places, block.origins)

    def _read(self, places: Indices) -> Block:
        failures = {slot: self._failures[int(places[slot])] for slot in self._failed(places)}
        if len(failures) == len(places):
            return Block(None, 0, failures)
        positions = None if self._positions is None else self._positions.take(places)
        if failures:
            places = np.delete(places, list(failures))
        columns = map_tree(lambda store: store.take(places), self._stores)
        return Block(columns, len(places), failures, self._origins.take(places), None, positions)
