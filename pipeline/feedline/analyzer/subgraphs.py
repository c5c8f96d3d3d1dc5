"""Finds every connected subgraph of n nodes exactly once, and collates the isomorphic ones.

All outlines form one graph, and all subgraphs grow together, a node at a time, as the rows of an
array. So the size of a request is known before the work is done, and Python looks only at each
distinct way in which n nodes are wired.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.analyzer.outline import Outline, ports_of
from feedline.analyzer.shapes import Edges, canonical, keeps_lists_whole
from feedline.elements.segments import Indices, offsets_of, run_indices
from feedline.expr.stopping import check_wanted
from feedline_wire import TooLargeError

# A larger subgraph is more work, so the limits fall as the size grows.
_SUBGRAPHS_BY_SIZE_SQUARED = 48_000_000
_WIRINGS_BY_SIZE = 240_000


class Graph:
    """The nodes of several outlines, numbered on from one to the next."""

    def __init__(self, outlines: Sequence[Outline]) -> None:
        self.starts = offsets_of(np.array([len(each.kinds) for each in outlines], np.int64))
        self.size = int(self.starts[-1])
        self.kind_names, self.kinds = _coded(each.kinds for each in outlines)
        self.label_names, labels = _coded(each.labels for each in outlines)
        shifts = np.repeat(self.starts[:-1], [len(each.labels) for each in outlines] or 0)
        consumers = _joined(each.consumers for each in outlines) + shifts
        producers = _joined(each.producers for each in outlines) + shifts
        pairs = np.concatenate([self.pair(consumers, producers), self.pair(producers, consumers)])
        order = np.argsort(pairs)
        self.pairs = pairs[order]
        """Each edge from both of its ends, in rising order."""
        self.codes = np.concatenate([2 * labels + 1, 2 * labels + 2])[order]
        """For each pair: odd if its first node is the consumer, and from 1 up by label."""

    def pair(self, first: NDArray[Any], second: NDArray[Any] | int) -> Indices:
        return first.astype(np.int64) * self.size + second

    def codes_between(self, first: NDArray[Any], second: NDArray[Any]) -> Indices:
        """0 where there is no edge."""
        places, found = _find(self.pairs, self.pair(first, second))
        return np.where(found, self.codes[places], 0)


class Patterns(NamedTuple):
    members: NDArray[np.int32]
    """A row for each subgraph: its nodes, in canonical order."""
    pattern: Indices
    """For each subgraph, a number from 0 up that it shares with the isomorphic ones."""
    first: Indices
    """For each pattern, its first subgraph."""
    edges: list[Edges]
    wiring: Indices
    """For each subgraph, the index of its `edges`."""


def collate(graph: Graph, size: int) -> Patterns:
    members = _connected(graph, size)
    # With the kinds in rising order, the canonical order depends only on where they are equal.
    members = np.take_along_axis(members, np.argsort(graph.kinds[members], 1, kind="stable"), 1)
    kinds = graph.kinds[members]
    pairs = list(combinations(range(size), 2))
    rises = [kinds[:, i] != kinds[:, i - 1] for i in range(1, size)]
    codes = (graph.codes_between(members[:, i], members[:, j]) for i, j in pairs)
    form, examples = _distinct_rows(len(members), chain(rises, codes))
    _check_count(len(examples), _WIRINGS_BY_SIZE // size, f"ways to wire {size} nodes")

    sample = members[examples]
    sample_codes = [graph.codes_between(sample[:, i], sample[:, j]).tolist() for i, j in pairs]
    known: dict[Edges, int] = {}
    wirings = np.full(len(examples), -1)
    orders = np.zeros((len(examples), size), np.int8)
    for index, (colours, *row) in enumerate(
        zip(kinds[examples].tolist(), *sample_codes, strict=True)
    ):
        check_wanted()
        edges = tuple(
            (*(pair if code % 2 else (pair[1], pair[0])), graph.label_names[(code - 1) // 2])
            for pair, code in zip(pairs, row, strict=True)
            if code
        )
        if keeps_lists_whole(edges):
            edges, orders[index] = canonical(colours, edges)
            wirings[index] = known.setdefault(edges, len(known))

    whole = wirings[form] >= 0
    form, kinds = form[whole], kinds[whole]
    pattern, first = _distinct_rows(len(form), [*kinds.T, wirings[form]])
    members = np.take_along_axis(members[whole], orders[form], 1)
    return Patterns(members, pattern, first, list(known), wirings[form])


def _connected(graph: Graph, size: int) -> NDArray[np.int32]:
    """A row for each connected set of nodes, but for some that cannot hold a list whole.

    A set is built in one order only: it starts with its lowest node, and then takes the lowest
    node that touches the ones so far.
    """
    # Leaving out the edges of lists that are too long spares all the ways to choose from them.
    fits = [all(port.members < size for port in ports_of(label)) for label in graph.label_names]
    pairs = graph.pairs[np.array(fits, bool)[(graph.codes - 1) // 2]]
    ends = pairs.searchsorted(graph.pair(np.arange(1, graph.size + 1), 0))
    rows = np.arange(graph.size, dtype=np.int32)[:, None]
    for width in range(1, size):
        # A new node that first touches member `i` was on offer ever since, so it must be higher
        # than the members after `i`.
        starts, floor = [], rows[:, 0]
        for i in reversed(range(width)):
            starts.append(pairs.searchsorted(graph.pair(rows[:, i], floor), "right"))
            floor = np.maximum(floor, rows[:, i])
        starts.reverse()
        counts = [ends[rows[:, i]] - start for i, start in enumerate(starts)]
        most = _SUBGRAPHS_BY_SIZE_SQUARED // size**2
        _check_count(int(np.sum(counts)), most, f"connected sets of {width + 1} nodes")
        grown = []
        for i, (start, count) in enumerate(zip(starts, counts, strict=True)):
            check_wanted()
            old = rows.repeat(count, axis=0)
            new = (pairs[run_indices(start, count)[0]] % graph.size).astype(np.int32)
            is_first = np.ones(len(new), bool)
            for earlier in old.T[:i]:
                is_first &= (earlier != new) & ~_find(pairs, graph.pair(earlier, new))[1]
            grown.append(np.column_stack([old[is_first], new[is_first]]))
        rows = np.concatenate(grown)
    return rows


def _check_count(count: int, most: int, what: str) -> None:
    if count > most:
        raise TooLargeError(
            f"there are about {count:,} {what}, and this size allows {most:,}; "
            "ask for a smaller size, or for fewer pipelines"
        )


def _find(pairs: Indices, wanted: Indices) -> tuple[Indices, NDArray[np.bool_]]:
    """Where each is among the pairs, and whether it is. There are pairs if any is wanted."""
    places = np.minimum(pairs.searchsorted(wanted), len(pairs) - 1)
    return places, pairs[places] == wanted


def _distinct_rows(rows: int, columns: Iterable[NDArray[Any]]) -> tuple[Indices, Indices]:
    """For each row of these columns of counts its number among the distinct ones, and for each
    of those its first row.
    """
    keys, bound = np.zeros(rows, np.int64), 1
    for column in columns:
        check_wanted()
        base = int(column.max(initial=0)) + 1
        if bound * base >= 2**63:
            keys, bound = np.unique(keys, return_inverse=True)[1], rows
        keys, bound = keys * base + column, bound * base
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return numbers, first


def _coded(lists: Iterable[list[str]]) -> tuple[list[str], NDArray[np.int32]]:
    """The distinct words in order, and the place of each word among them."""
    words = list(chain.from_iterable(lists))
    places = {word: place for place, word in enumerate(sorted(set(words)))}
    return list(places), np.fromiter(map(places.__getitem__, words), np.int32, len(words))


def _joined(lists: Iterable[list[int]]) -> Indices:
    return np.fromiter(chain.from_iterable(lists), np.int64)
