"""Parquet's old timestamps, a day and its nanoseconds. Arrow wraps one that overflows its unit."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.loading import lazy
from feedline.sources.tables.arrow import leaves_of

pa = lazy("pyarrow")

SAFE_UNIT = "ms"
"""No value overflows in it."""

_TICKS_IN_SAFE_UNIT = {"us": 10**3, "ns": 10**6}
_COARSER = {f"datetime64[{unit}]" for unit in ("Y", "M", "W", "D", "h", "m", "s", "ms", "us")}


def names_of(table: Any, in_safe_unit: Any) -> list[str]:
    """The INT96 leaves, given a table as it is read in nanoseconds and in the safe unit."""
    pairs = zip(leaves_of(table), leaves_of(in_safe_unit), strict=True)
    return [name for (name, one), (_, other) in pairs if one.type != other.type]


def holders(columns: list[str], names: list[str]) -> list[str]:
    """The columns that these leaves lie in."""
    return [each for each in columns if any(f"{name}.".startswith(f"{each}.") for name in names)]


def are_declared_coarser(names: list[str], types: Mapping[str, str]) -> bool:
    coarser = tuple(f"{name}." for name, type in types.items() if type in _COARSER)
    return all(f"{name}.".startswith(coarser) for name in names)


def may_have_wrapped(table: Any, names: list[str], unit: str) -> bool:
    """Wrapping leaves odd nanoseconds on a time, or microseconds thousands of years away."""
    return any(
        (ticks // 1000 * 1000 != ticks if unit == "ns" else abs(ticks) >> 58).any()
        for _, ticks in _ticks(table, names)
    )


def overflow_in(in_safe_unit: Any, names: list[str], unit: str) -> str | None:
    most = (2**63 - 1) // _TICKS_IN_SAFE_UNIT[unit]
    for name, ticks in _ticks(in_safe_unit, names):
        if len(beyond := ticks[abs(ticks) >= most]):
            if unit == "us":
                return f"the column {name!r} has an INT96 time that datetime64[us] cannot hold"
            return (
                f"the column {name!r} has the time {beyond[0].astype('datetime64[ms]')}, which "
                f"datetime64[ns] cannot hold; give types={dict.fromkeys(names, 'datetime64[us]')}"
            )
    return None


def _ticks(table: Any, names: list[str]) -> Iterator[tuple[str, NDArray[np.int64]]]:
    for name, leaf in leaves_of(table):
        if name in names and pa.types.is_timestamp(leaf.type):
            yield name, leaf.drop_null().view(pa.int64()).to_numpy()
