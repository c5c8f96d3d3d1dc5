from feedline.elements.spec import ArraySpec
from feedline.elements.tree import leaves
from feedline.graph.node import Node
from feedline.operators.cost import HEAVY, cost_of
from feedline.operators.mapping import Map
from feedline.operators.shuffling import Shuffle
from feedline.optimizer.estimates import element_bytes
from feedline.optimizer.setting import Setting
from feedline.sources.examples.parse_example import ParseExample

_SMALL_ROW = 1 << 12  # bytes


def shuffle_after_shrinking(node: Node, setting: Setting) -> Node | None:
    """Shuffles a few numbers in place of the record or the many columns that they come from.

    Before: `shuffle(n)`, then a `parse_example` of fixed numbers or a cheap map that joins columns.

    After: That step, then `shuffle(n)`. Records are parsed in the order in which they lie.

    Safe: the order depends only on positions, and a failure moves like an element. The step draws
    no random numbers, and is not Python code.
    """
    if not isinstance(node, ParseExample | Map) or not isinstance(shuffle := node.input, Shuffle):
        return None
    if shuffle.buffer_size is None or setting.in_last_batches or not _is_numbers(node):
        return None
    if element_bytes(node) > min(element_bytes(shuffle), _SMALL_ROW):
        return None
    if isinstance(node, Map):
        joins = _is_numbers(shuffle) and len(leaves(node.spec)) < len(leaves(shuffle.spec))
        if not joins or node.is_random or cost_of(node) >= HEAVY:
            return None
    return shuffle.copy(input=node.copy(input=shuffle.input), spec=node.spec)


def _is_numbers(node: Node) -> bool:
    return all(
        type(leaf) is ArraySpec and leaf.is_fixed and not leaf.is_string
        for leaf in leaves(node.spec)
    )
