from dataclasses import replace

from feedline.elements.tree import leaves
from feedline.expr.expression import Call, Expr, holes
from feedline.expr.function import Function
from feedline.expr.primitive import Effort
from feedline.graph.node import Node
from feedline.operators.mapping import Map
from feedline.optimizer.setting import Setting
from feedline.primitives.image.geometry import cropping_with
from feedline.primitives.image.pictures import MASK_OF
from feedline.sources.jpeg_parts import decode_later

_CROPS = {
    f"fl.image.{name}" for name in ("crop", "center_crop", "random_crop", "random_resized_crop")
}
_ALWAYS = {"fl.image.decode_random_resized_crop": cropping_with(decode_later)}
_IF_ONLY_CROPPED = {**_ALWAYS, "fl.image.decode": decode_later}


def decode_only_crops(node: Node, setting: Setting) -> Node | None:
    """Decodes only the part of a JPEG that a crop needs.

    Before: a picture is decoded only to be cropped, in the same map, or in a later one if those
    between only pass it on.

    After: the whole file is checked, but just the blocks under the crop are decoded.

    Safe: those pixels are identical. Every call stays in its step, so draws and failures are the
    same, and a picture that anything else reads is whole.
    """
    rewritten = _rewritten(node, set())
    return None if rewritten is node else rewritten


def _rewritten(node: Node, only_cropped: set[int]) -> Node:
    """`only_cropped` numbers the leaves of the node's output that nothing but crops will read."""
    if not isinstance(node, Map) or not isinstance(fn := node.fn, Function):
        return node
    if not only_cropped and fn.effort < Effort.COSTLY:
        return node
    pictures = _only_cropped(fn, only_cropped)
    given = {i for i, leaf in enumerate(leaves(fn.parameters)) if leaf in pictures}
    source = _rewritten(node.input, given) if given else node.input
    stand_ins = {
        call: replace(call.primitive, row=row)
        for call in fn.region.statements
        if isinstance(call, Call) and call not in fn.stand_ins
        if (row := (_IF_ONLY_CROPPED if call in pictures else _ALWAYS).get(call.primitive.name))
    }
    if not stand_ins and source is node.input:
        return node
    return node.copy(input=source, fn=fn.with_stand_ins(stand_ins) if stand_ins else fn)


def _only_cropped(fn: Function, outputs: set[int]) -> set[Expr]:
    cropped: set[Expr] = set()
    read: set[Expr] = set()
    for i, leaf in enumerate(leaves(fn.region.outputs)):
        (cropped if i in outputs else read).update(holes(leaf))
    for statement in fn.region.statements:
        if isinstance(statement, Call) and statement.primitive.name in _CROPS:
            cropped.update(holes(statement.args[0]))
        elif isinstance(statement, Call) and statement.primitive.name == MASK_OF:
            read.update(holes(statement.args[0]))  # of the picture it reads only the size
        else:
            read.update(statement.inputs)
    return cropped - read
