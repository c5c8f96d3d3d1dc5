"""How `fl.image`, `fl.text` and `fl.audio` declare a function once, for every way of calling it."""

import inspect
from collections.abc import Callable
from functools import wraps
from math import isfinite
from typing import Any, TypeAlias

import numpy as np

from feedline.elements.spec import BYTES
from feedline.elements.values import as_array
from feedline.expr.expression import holes
from feedline.expr.primitive import FUNCTIONS, Effort, Primitive, register
from feedline.expr.typing import describe, dtype_of, is_string
from feedline_wire import SpecError

Public: TypeAlias = Callable[..., Any]


def entry_of(namespace: str, row: Public, rule: Public, **facts: Any) -> Primitive:
    """The entry with the name and signature of `row`.

    `rule` gets every argument by name, defaults too, and so names only those that it looks at.
    """
    name, signature = f"fl.{namespace}.{row.__name__}", inspect.signature(row)
    wanted = inspect.signature(rule).parameters

    @wraps(row)
    def typed(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        try:
            return rule(**{key: bound.arguments[key] for key in wanted})
        except SpecError as error:
            raise SpecError(f"{name}: {error}") from None

    facts.setdefault("effort", Effort.LIBRARY if namespace == "text" else Effort.COSTLY)
    return Primitive(name, row, typed, tidy=True, **facts)


class _Now:
    """Stands in for the builder outside a traced function, and computes each call at once."""

    def call(self, entry: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(entry, str):
            return FUNCTIONS[entry](self, *args, **kwargs)  # type: ignore[operator]
        bound = entry.signature.bind(*args, **kwargs)
        for key, value in bound.arguments.items():
            if entry.role(key) == "array" and not isinstance(value, str | bytes | None):
                array = as_array(value)
                bound.arguments[key] = array if array.ndim else array[()]
        entry.rule(*bound.args, **bound.kwargs)
        return entry.row(*bound.args, **bound.kwargs)


NOW = _Now()


def published(name: str, macro: Public, documented: Public) -> Public:
    """Adds a macro to the table, and gives the function that runs it on plain values."""

    @wraps(documented)
    def public(*args: Any, **kwargs: Any) -> Any:
        return macro(NOW, *args, **kwargs)

    register(macro, name, original=public)
    return public


def function(namespace: str, rule: Public, **facts: Any) -> Callable[[Public], Public]:
    """Makes a function of one element's values the public `fl.<namespace>.<its name>`."""

    def declare(row: Public) -> Public:
        entry = entry_of(namespace, row, rule, **facts)
        return published(entry.name, lambda builder, *a, **k: builder.call(entry, *a, **k), row)

    return declare


def whole_number(name: str, value: Any, least: int = 0, most: int = 2**63 - 1) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < least:
        raise SpecError(f"`{name}` must be an integer of at least {least}, found {_shown(value)}")
    if value > most:
        raise SpecError(f"`{name}` is {value:,}; the limit is {most:,}")
    return int(value)


def real_number(name: str, value: Any, least: float = 0.0, most: float = np.inf) -> float:
    is_number = isinstance(value, int | float | np.integer | np.floating)
    if not is_number or not isfinite(value) or not least <= value <= most:
        raise SpecError(f"`{name}` must be a number from {least} to {most}, found {_shown(value)}")
    return float(value)


def one_of(name: str, value: Any, *choices: Any) -> None:
    if isinstance(value, np.ndarray) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise SpecError(f"`{name}` must be one of {listed}; found {_shown(value)}")


def file_contents(data: Any) -> None:
    """Refuses anything but one `bytes`."""
    if not is_string(data) or dtype_of(data) != BYTES:
        hint = "; Dataset.from_files(pattern) gives each file's bytes" * is_string(data)
        raise SpecError(f"it takes the bytes of one file, found {describe(data)}{hint}")


def _shown(value: Any) -> str:
    return describe(value) if holes(value) else f"{value!r:.60}"
