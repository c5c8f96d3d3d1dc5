"""The table of what a function can call, and the contract of one entry."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column
from feedline.expr import limits
from feedline.expr.expression import Call, flatten
from feedline.remembering import cached_property

# A rule's annotations say what its parameters take. Any other parameter takes a constant.
Array: TypeAlias = Annotated[Any, "array"]
"""A scalar or an array; a list is made into one."""
Arrays: TypeAlias = Annotated[Any, "arrays"]
"""A sequence of those."""
PerRow: TypeAlias = Annotated[Any, "per row"]
"""Anything, as it was written."""
Loose: TypeAlias = Annotated[Any, "loose"]
"""Anything, but the block forms are used only when it is constant."""
DType: TypeAlias = Annotated[Any, "dtype"]

Form: TypeAlias = Callable[..., Column | None]


def when_fixed(call: Call) -> bool:
    """For a primitive that only shapes can make fail."""
    return all(expr.spec.is_fixed and not expr.spec.is_string for expr in call.inputs) and bool(
        call.spec.is_fixed
    )


def always(call: Call) -> bool:
    return True


def never(call: Call) -> bool:
    return False


class Effort(IntEnum):
    """How costly a primitive is. What holds for one level holds for those after it."""

    PLAIN = 0
    """About one NumPy pass over its values."""
    LIBRARY = 1
    """Far more for each byte, as work on text takes."""
    COSTLY = 2
    """Worth leaving to the rank that needs the element, or to a cluster."""
    CACHED = 3
    """Its result is worth a place in the automatic cache."""
    DECODING = 4
    """It unpacks a compressed file."""


class Slot(NamedTuple):
    """Where one argument of a call goes."""

    given: int | str
    """Its position or its keyword in the call."""
    parameter: str
    role: str


@dataclass(frozen=True, eq=False)
class Primitive:
    """One operation. `row` defines it, and the block forms must give the same bits.

    All callables take the same arguments. The rule gets expressions and constants, and a form gets
    columns and constants. A form may return None or raise, and the rows are then done in groups of
    one shape, or one by one. It never writes into an argument.
    """

    name: str
    """As it is written: "np.sum", ".lower" or "+"."""
    row: Callable[..., Any]
    rule: Callable[..., Any]
    """Gives the result's spec. Its signature is the primitive's."""
    dense: Form | None = None
    """For when every column is `Dense`."""
    ragged: Form | None = None
    """For when some are `Varying` and the others `Dense`."""
    whole: Form | None = None
    """Tried first, on the columns as they come: for Arrow strings."""
    planned: Callable[[Sequence[Column], int], Column | None] | None = None
    """For a call that gives datasets: takes the columns of its inputs and their length."""
    safe: Callable[[Call], bool] = never
    """Whether no row can make this call fail."""
    specialize: Callable[[Call], Primitive] | None = None
    """Gives the callables for one call, so that they decide nothing twice."""
    effort: Effort = Effort.PLAIN
    grows: bool = False
    """The result can be far larger than the arguments, so the rule sizes it before it is made."""
    fresh: bool = False
    """The result never shares memory with an argument."""
    tidy: bool = False
    """`row` gives leaves as they are, so never a 0-d array or one of NumPy's string dtypes."""
    apart: bool = False
    """Large results stay in the arrays that `row` gave, as the next call takes them one by one."""
    random: bool = False
    """`row` and the forms take the call's key, or its keys, before the other arguments."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.rule, eval_str=True)

    def role(self, parameter: str) -> str:
        marks = getattr(self.signature.parameters[parameter].annotation, "__metadata__", None)
        return marks[0] if marks else "constant"

    @cached_property
    def slots(self) -> Callable[..., tuple[list[Slot], dict[str, Slot]]]:
        """`slots(count, *keywords)`: the positional and named arguments that such a call makes."""
        return lru_cache(16)(self._slots)

    def _slots(self, count: int, *keywords: str) -> tuple[list[Slot], dict[str, Slot]]:
        parameters = self.signature.parameters
        try:
            bound = self.signature.bind(*range(count), **{key: key for key in keywords})
        except TypeError as error:
            raise TypeError(f"{error}; it takes {', '.join(parameters)}") from None
        found: dict[int | str, Slot] = {}
        for key, given in bound.arguments.items():
            role = self.role(key)
            role = "item" if type(given) is tuple and role in ("array", "arrays") else role
            found |= {each: Slot(each, key, role) for each in flatten(given)}
        return [found[each] for each in bound.args], {key: found[key] for key in bound.kwargs}


Macro: TypeAlias = Callable[..., Any]
"""Runs while the function is built. It takes the builder, then the arguments."""

FUNCTIONS: dict[str, Primitive | Macro] = {}
"""By name: "np.sum", "len", "+", and methods such as "array.sum", "str.lower" and "dict.get"."""
ATTRIBUTES: dict[str, Primitive | Macro] = {}
"""By name, such as "array.shape"."""
CONSTANTS: dict[str, Any] = {}
DTYPES: dict[str, np.dtype[Any]] = {}
"""The functions that also stand for a dtype."""
OBJECTS: dict[int, tuple[str, Any]] = {}
"""By `id`, the name of each Python object that a traced callable may call."""


def register(entry: Primitive | Macro, *names: str, original: Any = None) -> None:
    """Adds an entry under its own name, if it has one, and these.

    `original` is the Python object that it stands for. NumPy's are found by name.
    """
    own = [entry.name] if isinstance(entry, Primitive) and entry.name[0] != "." else []
    for name in [*own, *names]:
        FUNCTIONS[name] = entry
        found = original
        if name.startswith("np."):
            found = np
            for part in name.split(".")[1:]:
                found = getattr(found, part)
        if found is not None:
            OBJECTS.setdefault(id(found), (name, found))


class Suspects(Exception):
    """Raised by a block form: these rows must be done one by one, as they may fail."""

    def __init__(self, rows: NDArray[np.bool_]) -> None:
        self.rows = rows


def suspect(rows: Any) -> None:
    """Raises `Suspects` if anything is set in an array with a leading row axis."""
    if rows.any():
        raise Suspects(rows.reshape(len(rows), -1).any(axis=1))


def reserve(sizes: NDArray[Any], itemsize: int) -> None:
    """To be called by a block form before it makes rows with these numbers of values."""
    if float(sizes.sum(dtype=np.float64)) * itemsize > limits.STEP_BYTES:
        suspect(sizes > limits.ROW_BYTES // itemsize)
        if len(sizes) > 1:
            raise limits.BlockTooLarge
