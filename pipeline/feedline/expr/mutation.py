"""What a traced callable may change: its own containers, and arrays that it alone holds."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.expr import semantics
from feedline.expr.builder import Builder, Name
from feedline.expr.expression import Call, Expr, Parameter, flatten
from feedline.expr.heap import Heap
from feedline.expr.limits import Unsupported
from feedline.expr.typing import dtype_of, is_leaf, shape_of, type_of

METHODS: dict[type, tuple[str, ...]] = {
    list: ("append", "extend", "insert", "pop"),
    dict: ("update", "pop", "setdefault"),
}


def change(
    builder: Builder, heap: Heap, container: Any, method: str, /, *args: Any, **named: Any
) -> Any:
    """`container.method(*args)`, for a method that changes a list or a dict."""
    heap.changing(container)
    if method == "update":
        args, named = (builder.call("dict", *args, **named),), {}
    elif method == "extend":
        args = (semantics.items_of(builder, *args),)
    elif method != "append" and args:
        key = semantics.as_key(builder, args[0])
        if method == "__delitem__" or (method == "pop" and len(args) == 1):
            semantics.subscript(builder, container, key)
    builder.spend_on(len(args[0]) if method in ("update", "extend") else 0)
    return getattr(container, method)(*args, **named)


def in_place(
    builder: Builder, heap: Heap, symbol: str, left: Any, right: Any, held: Callable[[], Any]
) -> Any:
    """`left += right` and the like. `held` gives all other values that are in use."""
    if isinstance(left, list | dict):
        if (type(left), symbol) not in ((list, "+"), (dict, "|")):
            raise Unsupported(f"it uses {symbol}= on a {type(left).__name__}")
        change(builder, heap, left, "extend" if symbol == "+" else "update", right)
        return left
    result = semantics.operate(builder, symbol, left, right)
    if not is_leaf(left) or shape_of(left) == ():
        return result
    keeps_shape = is_leaf(right) and (
        shape_of(right) == () or (type_of(result).is_fixed and shape_of(result) == shape_of(left))
    )
    if not (_is_fresh(left) and keeps_shape) or any(_may_share(v, left) for v in flatten(held())):
        raise Unsupported(f"it changes an array in place with {symbol}=; write a = a {symbol} b")
    if not np.can_cast(dtype_of(result), dtype_of(left), "same_kind"):
        raise Unsupported(f"{symbol}= cannot put {dtype_of(result)} into {dtype_of(left)}")
    return (
        result
        if dtype_of(result) == dtype_of(left)
        else builder.call("np.astype", result, dtype_of(left))
    )


def _is_fresh(value: Any) -> bool:
    return isinstance(value, Call) and value.primitive.fresh and "copy" not in value.kwargs


def _may_share(value: Any, array: Expr) -> bool:
    if not isinstance(value, Expr):
        return not (is_leaf(value) or value is None or isinstance(value, Name | np.dtype | range))
    if value is array or not isinstance(value, Call | Parameter):
        return True
    is_view = (
        isinstance(value, Call)
        and not _is_fresh(value)
        and getattr(value.spec, "shape", None) != ()
    )
    return is_view and any(_may_share(source, array) for source in value.inputs)
