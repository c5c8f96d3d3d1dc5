"""One small subgraph: whether it splits a list, the canonical order of its nodes, and its text."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from feedline.analyzer.outline import ports_of

Edge: TypeAlias = tuple[int, int, str]
"""A consumer, a producer and a label."""
Edges: TypeAlias = tuple[Edge, ...]


def keeps_lists_whole(edges: Edges) -> bool:
    """Whether each node has all or none of the inputs in each of its lists."""
    present = Counter(
        (consumer, *argument)
        for consumer, _, label in edges
        for argument in {
            (port.argument, port.members) for port in ports_of(label) if port.members > 1
        }
    )
    return all(count == members for (_, _, members), count in present.items())


def canonical(colours: Sequence[int], edges: Edges) -> tuple[Edges, list[int]]:
    """The edges under a numbering of the nodes that all isomorphic graphs agree on, and the nodes
    in that order. The order keeps colours rising.

    Nodes are told apart by their neighbours. Where that leaves a tie, each choice is tried.
    """
    colours = _refined(colours, edges)
    nodes = range(len(colours))
    tied = min((c for c, count in Counter(colours).items() if count > 1), default=None)
    if tied is None:
        return _renumbered(edges, colours), sorted(nodes, key=colours.__getitem__)
    # Twins, which have the same edges to the same nodes, would give the same result.
    choices = {_ends(node, edges, nodes): node for node in reversed(nodes) if colours[node] == tied}
    return min(
        canonical([2 * colours[node] + (node != first) for node in nodes], edges)
        for first in choices.values()
    )


def _ends(node: int, edges: Edges, marks: Sequence[int]) -> tuple[tuple[bool, str, int], ...]:
    """A node's edges, each with the mark of the node at its other end."""
    ends = ((a == node, label, marks[a + b - node]) for a, b, label in edges if node in (a, b))
    return tuple(sorted(ends))


def _refined(colours: Sequence[int], edges: Edges) -> list[int]:
    """Colours from 0 up, split until nodes of one colour have neighbours of the same colours."""
    while True:
        marks = [(colour, _ends(node, edges, colours)) for node, colour in enumerate(colours)]
        distinct = sorted(set(marks))
        is_settled = len(distinct) in (len(set(colours)), len(colours))
        colours = [distinct.index(mark) for mark in marks]
        if is_settled:
            return colours


def _renumbered(edges: Edges, numbers: Sequence[int]) -> Edges:
    return tuple(sorted((numbers[a], numbers[b], label) for a, b, label in edges))


def as_text(words: Sequence[str], edges: Edges) -> str:
    """Nested calls, such as `batch(input: map(fn: np.log1p))`, with `words` for the nodes.

    A node that is used again is marked `#1=` where it first stands. `; ` parts the nodes that
    nothing in the subgraph uses.
    """
    ports = sorted((a, port.position, b) for a, b, label in edges for port in ports_of(label))
    uses = Counter(producer for _, _, producer in ports)
    marks: dict[int, str] = {}

    def text(node: int) -> str:
        if node in marks:
            return marks[node]
        mark = ""
        if uses[node] > 1:
            marks[node] = f"#{len(marks) + 1}"
            mark = f"{marks[node]}="
        inputs = [f"{position}: {text(b)}" for a, position, b in ports if a == node]
        return mark + words[node] + (f"({', '.join(inputs)})" if inputs else "")

    return "; ".join(text(node) for node in range(len(words)) if not uses[node])
