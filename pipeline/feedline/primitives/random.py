"""`fl.random`: draws that depend on the element's key alone, and take NumPy's arguments."""

import operator
from collections.abc import Callable
from contextvars import ContextVar
from math import prod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from feedline import keys as _keys
from feedline.elements.columns import Column, Dense, Varying
from feedline.elements.segments import run_indices
from feedline.elements.spec import ArraySpec
from feedline.elements.values import as_array
from feedline.expr.expression import Call, flatten, holes
from feedline.expr.primitive import Array, PerRow, Primitive, Suspects, register, reserve
from feedline.expr.rowwise import site_keys
from feedline.expr.typing import broadcast, describe, dtype_of, shape_of
from feedline.primitives import distributions
from feedline.primitives.forms import new_shape, reserved_shapes, with_rank
from feedline_wire import SpecError

__all__ = ["beta", "choice", "integers", "normal", "permutation", "random", "uniform"]

_element: ContextVar["drawing"] = ContextVar("drawing")


class drawing:
    """Gives `fl.random` its key inside an opaque function, for one element."""

    __slots__ = ("_calls", "_key", "_token")

    def __init__(self, key: int) -> None:
        self._key, self._calls = key, 0

    def __enter__(self) -> None:
        self._token = _element.set(self)

    def __exit__(self, *_: object) -> None:
        _element.reset(self._token)

    @staticmethod
    def next_key() -> _keys.Bits:
        current = _element.get(None)
        if current is None:
            raise SpecError(
                "fl.random draws only inside a function that a pipeline runs, such as that of "
                "map; elsewhere use np.random.default_rng"
            )
        current._calls += 1
        return site_keys(current._key, current._calls - 1)


class _Distribution:
    """The forms of a sampler, which turns 64 bits and its parameters into each value."""

    def __init__(
        self, sample: Callable[..., Any], valid: Callable[..., Any], demand: str, dtype: Any = float
    ) -> None:
        self._sample, self._valid, self._demand, self._dtype = sample, valid, demand, dtype

    def rule(self, a: Array, b: Array, size: PerRow = None, /) -> ArraySpec:
        for value in (a, b):
            if dtype_of(value).kind not in ("biuf" if self._dtype is float else "biu"):
                raise SpecError(f"fl.random: a parameter cannot be {describe(value)}")
        if not holes((a, b)) and not np.all(self._valid(np.asarray(a), np.asarray(b))):
            raise SpecError(self._demand)
        shape = broadcast([shape_of(a), shape_of(b)])
        return ArraySpec(self._dtype, shape if size is None else new_shape(size))

    def row(self, key: _keys.Bits, a: Any, b: Any, size: Any = None) -> Any:
        if not np.all(self._valid(np.asarray(a), np.asarray(b))):
            raise ValueError(self._demand)
        return self._drawn(key, [np.asarray(a)[None], np.asarray(b)[None]], size)[0]

    def dense(self, keys: _keys.Bits, a: Any, b: Any, size: Any = None) -> Column | None:
        blocks = [p.array if isinstance(p, Dense) else np.asarray(p)[None] for p in (a, b)]
        rank = max(block.ndim for block in blocks) - 1
        blocks = [with_rank(block, rank) for block in blocks]
        if not (valid := self._valid(*blocks)).all():
            raise Suspects(np.broadcast_to(~valid.reshape(len(valid), -1).all(axis=1), len(keys)))
        if not any(isinstance(each, Column) for each in flatten(size)):
            reserve(np.full(len(keys), float(np.broadcast(*(b[0] for b in blocks)).size)), 8)
            return Dense(self._drawn(keys, blocks, size))
        if rank:
            return None
        shapes = reserved_shapes(size, len(keys), 8)
        sizes = shapes.prod(axis=1)
        bits = _keys.bits(np.repeat(keys, sizes), run_indices(0, sizes)[0])
        spread = [block if len(block) == 1 else np.repeat(block, sizes) for block in blocks]
        return Varying(self._sample(bits, *spread), shapes)

    def _drawn(self, keys: _keys.Bits, blocks: list[NDArray[Any]], size: Any) -> NDArray[Any]:
        shape = np.broadcast_shapes(*(block.shape[1:] for block in blocks))
        if size is not None:
            shape = np.broadcast_to(np.broadcast_to(False, shape), size).shape
        bits = _keys.bits(keys[:, None], np.arange(prod(shape))).reshape(len(keys), *shape)
        return self._sample(bits, *(with_rank(b, len(shape)) for b in blocks))  # type: ignore[no-any-return]

    def primitive(self, name: str) -> Primitive:
        def safe(call: Call) -> bool:
            return not holes(call.args) and (
                len(call.args) < 3 or np.ndim(call.args[0]) + np.ndim(call.args[1]) == 0
            )

        return Primitive(
            f"fl.random.{name}",
            self.row,
            self.rule,
            self.dense,
            safe=safe,
            grows=True,
            fresh=True,
            tidy=True,
            random=True,
        )


_UNIFORM = _Distribution(
    distributions.uniform,
    lambda a, b: np.isfinite(b * 1.0 - a) & (a <= b),
    "uniform needs finite bounds, and low <= high",
).primitive("uniform")
_NORMAL = _Distribution(
    distributions.normal,
    lambda a, b: np.broadcast_arrays(a, ~(b < 0))[1],
    "normal needs scale >= 0",
).primitive("normal")
_INTEGERS = _Distribution(
    distributions.integers,
    lambda a, b: (a < b) & (b < 2**63),
    "integers needs low < high, within int64",
    np.int64,
).primitive("integers")
_BETA = _Distribution(
    distributions.beta,
    lambda a, b: (a > 0) & (b > 0) & np.isfinite(a * 1.0 + b),
    "beta needs finite a > 0 and b > 0",
).primitive("beta")


class _Now:
    """Stands in for the builder in an opaque function, and computes each call at once."""

    _PLAIN: ClassVar[dict[str, Any]] = {
        "+": operator.add,
        "*": operator.mul,
        "[]": operator.getitem,
        "len": len,
    }

    def call(self, entry: Any, *args: Any, **options: Any) -> Any:
        if isinstance(entry, Primitive):
            return entry.row(*([drawing.next_key()] if entry.random else []), *args)
        return (self._PLAIN.get(entry) or getattr(np, entry.removeprefix("np.")))(*args, **options)

    def array(self, value: Any) -> Any:
        return value if isinstance(value, int) else as_array(value)


def _draw(builder: Any, entry: Primitive, a: Any, b: Any, size: Any) -> Any:
    scalar = size is None or (type(size) is tuple and not size)
    return builder.call(entry, a, b, *([] if scalar else [size]))


def _uniform(builder: Any, low: Any = 0.0, high: Any = 1.0, size: Any = ()) -> Any:
    return _draw(builder, _UNIFORM, low, high, size)


def _random(builder: Any, size: Any = ()) -> Any:
    return _uniform(builder, size=size)


def _normal(builder: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = ()) -> Any:
    return _draw(builder, _NORMAL, loc, scale, size)


def _beta(builder: Any, a: Any, b: Any, size: Any = ()) -> Any:
    return _draw(builder, _BETA, a, b, size)


def _integers(
    builder: Any,
    low: Any,
    high: Any = None,
    size: Any = (),
    dtype: Any = None,
    endpoint: bool = False,
) -> Any:
    low, high = (0, low) if high is None else (low, high)
    if endpoint:
        high = builder.call("+", builder.call("np.int64", high), 1)
    drawn = _draw(builder, _INTEGERS, low, high, size)
    return drawn if dtype is None else builder.call("np.astype", drawn, dtype)


def _permutation(builder: Any, x: Any) -> Any:
    x = builder.array(x)
    is_count = shape_of(x) == ()
    order = builder.call("np.argsort", _random(builder, x if is_count else builder.call("len", x)))
    return order if is_count else builder.call("[]", x, order)


def _choice(builder: Any, a: Any, size: Any = (), replace: bool = True, p: Any = None) -> Any:
    a = builder.array(a)
    is_count = shape_of(a) == ()
    count = a if is_count else builder.call("len", a)
    if not replace:
        if p is not None:
            raise SpecError("fl.random.choice takes `p` only with replace=True")
        wanted = 0 if size is None or size == () else builder.call("np.arange", size)
        chosen = builder.call("[]", _permutation(builder, count), wanted)
    elif p is None:
        chosen = _integers(builder, count, size=size)
    else:
        edges = builder.call(
            "np.cumsum",
            builder.call("np.reshape", builder.call("np.asarray", p, np.dtype(float)), count),
        )
        draws = _uniform(builder, 0.0, builder.call("[]", edges, -1), size)
        chosen = builder.call("np.searchsorted", edges, draws, "right")
    return chosen if is_count else builder.call("[]", a, chosen)


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = ()) -> Any:
    """Floats in [low, high)."""
    return _uniform(_Now(), low, high, size)


def random(size: Any = ()) -> Any:
    """Floats in [0, 1)."""
    return _random(_Now(), size)


def normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = ()) -> Any:
    """Floats from the normal distribution."""
    return _normal(_Now(), loc, scale, size)


def beta(a: Any, b: Any, size: Any = ()) -> Any:
    """Floats from the beta distribution."""
    return _beta(_Now(), a, b, size)


def integers(
    low: Any, high: Any = None, size: Any = (), dtype: Any = None, endpoint: bool = False
) -> Any:
    """Integers in [low, high), or in [0, low) without `high`."""
    return _integers(_Now(), low, high, size, dtype, endpoint)


def permutation(x: Any) -> Any:
    """`range(x)`, or the rows of an array, in a random order."""
    return _permutation(_Now(), x)


def choice(a: Any, size: Any = (), replace: bool = True, p: Any = None) -> Any:
    """Items of `range(a)` or of an array, with weights `p` if they are given."""
    return _choice(_Now(), a, size, replace, p)


for _name in __all__:
    register(globals()[f"_{_name}"], f"fl.random.{_name}", original=globals()[_name])
