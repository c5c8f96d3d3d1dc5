"""The columns as the user gets them: their dtypes, and what a gap becomes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.elements.spec import ArraySpec, RaggedSpec
from feedline.elements.tree import Tree
from feedline.graph.arguments import derived
from feedline.graph.node import suggestion
from feedline.graph.scope import current_scope
from feedline.remembering import cached_property
from feedline.sources.narrowing import Narrowable
from feedline.sources.storage.listing import pin_key
from feedline.sources.tables import arguments
from feedline.sources.tables.kinds import ITEM, LIST, NULL, STRUCT, Kind
from feedline_wire import SpecError

EXACT = 2**53
"""float64 holds every integer up to this."""
_NOT_FOR_INFERENCE = ("columns", "name", "num_parallel_reads", "seed", "shuffle_files")


class Target(NamedTuple):
    name: str
    """With dots between the names of nested fields."""
    found: str
    """The type of its `Kind`. A list or struct has `parts`, and its dtype means nothing."""
    dtype: np.dtype[Any]
    declared: bool
    """Whether the user chose the dtype, and so accepts its rounding."""
    default: Any
    size: int | None = None
    parts: Mapping[str, Target] = {}

    def spec(self, shape: tuple[int | None, ...] = ()) -> Tree:
        if self.found == STRUCT:
            return {name: part.spec(shape) for name, part in self.parts.items()}
        if self.found == LIST:
            return self.parts[ITEM].spec((*shape, self.size))
        return (RaggedSpec if None in shape[1:] else ArraySpec)(self.dtype, shape)

    def cannot_hold(self, value: Any, mend: str = "`types`") -> str:
        holder = f"a {self.found}" if self.found in (LIST, STRUCT) else self.dtype.name
        return f"the column {self.name!r} has {value!r:.80}, which {holder} cannot hold; see {mend}"

    def no_value(self) -> str:
        return (
            f"the column {self.name!r} has no value, and {self.dtype} has no NaN; "
            "give it one in `defaults`"
        )

    def filled(self, values: NDArray[Any], gaps: Any) -> tuple[NDArray[Any], Any]:
        """The values with their gaps filled, and the gaps that nothing can fill."""
        filler = self.default
        if filler is None:
            filler = {"f": np.nan, "M": "NaT", "m": "NaT"}.get(self.dtype.kind)
        if filler is None or not gaps.any():
            return values, gaps
        return np.where(gaps, np.array(filler, self.dtype), values), np.False_


def narrowed(values: NDArray[Any], dtype: np.dtype[Any]) -> tuple[NDArray[Any], Any]:
    """The values in another dtype, and which of them lie outside its range."""
    if values.dtype == dtype:
        return values, np.False_
    if dtype.kind in "mM":
        ticks = _tick(values.dtype) / _tick(dtype)
        outside = (np.abs(values.view(np.int64) * ticks) >= 2.0**63) & ~np.isnat(values)
        return np.where(outside, np.array("NaT", values.dtype), values).astype(dtype), outside
    with np.errstate(over="ignore", invalid="ignore"):
        result = values.astype(dtype)
    return result, np.isinf(result) != np.isinf(values) if dtype.kind == "f" else result != values


def _tick(dtype: np.dtype[Any]) -> Any:
    """A time dtype's unit, as an array that holds months and years at their mean length."""
    unit, count = np.datetime_data(dtype)
    tick = np.array(count, f"timedelta64[{unit}]")
    return tick.astype("timedelta64[s]") if unit in "YM" else tick


def rounded(integers: NDArray[Any]) -> NDArray[np.bool_]:
    """Which of these integers float64 would change."""
    reals, end = integers.astype(np.float64), float(np.iinfo(integers.dtype).max + 1)
    back = np.minimum(reals, np.nextafter(end, 0)).astype(integers.dtype)
    changed: NDArray[np.bool_] = (back != integers) | (reals >= end)
    return changed


class Table(Narrowable):
    """A source of dicts, whose columns are inferred once and then pinned."""

    columns: list[str] | None = arguments.column_names()
    types: dict[str, str] | None = arguments.column_types()
    defaults: dict[str, Any] | None = arguments.column_defaults()
    findings: tuple[str, list[str] | None, dict[str, Any]] | None = derived()
    """The arguments and columns that were surveyed, and what `survey` gave."""

    def survey(self) -> dict[str, Any]:
        """JSON-ready findings. Under "kind" is the `Kind` of a row."""
        raise NotImplementedError

    def surveyed(self) -> dict[str, Any]:
        """The findings, made only if neither this node nor its registration has them yet."""
        basis = pin_key({k: v for k, v in self.arguments().items() if k not in _NOT_FOR_INFERENCE})
        if self.findings is not None:
            known_basis, known, findings = self.findings
            covered = known is None or (self.columns is not None and {*known} >= {*self.columns})
            if known_basis == basis and covered:
                return findings
        findings = current_scope().pin(pin_key(self.op, basis, self.columns), self.survey)
        self.settle(findings=(basis, self.columns, findings))
        return findings

    def choosing(self, names: list[str]) -> dict[str, Any]:
        parts = {name: self.row.parts[name] for name in names}
        return {"columns": names, "row": self.row._replace(parts=parts)}

    def row_kind(self) -> Kind:
        return Kind.from_json(self.surveyed()["kind"])

    @property
    def unfillable(self) -> list[str]:
        """The columns with gaps that are known to fail their rows."""
        kinds = self.row_kind().parts
        return [
            name
            for name, target in self.row.parts.items()
            if kinds[name].gaps and target.dtype.kind in "biu" and target.default is None
        ]

    def wants(self, name: str) -> bool:
        return self._wanted is None or name in self._wanted

    @cached_property
    def _wanted(self) -> frozenset[str] | None:
        return None if self.columns is None else frozenset(self.columns)

    @cached_property
    def row(self) -> Target:
        """A struct of the columns to give."""
        kind = self.row_kind()
        fields = list(_names(kind, "")) if self.types or self.defaults else []
        named = {"columns": list(kind.parts), "types": fields, "defaults": fields}
        for argument, known in named.items():
            for name in set(getattr(self, argument) or ()).difference(known):
                advice = suggestion(name, known)
                raise SpecError(f"`{argument}`: there is no column {name!r}; {advice:.500}")
        if not kind.parts:
            raise SpecError("the table has no columns")
        parts = {
            name: self._target(name, kind.parts[name], False, None, None)
            for name in self.columns or kind.parts
        }
        return Target("", STRUCT, np.dtype(object), False, None, None, parts)

    def _target(self, name: str, kind: Kind, gaps: bool, dtype: str | None, default: Any) -> Target:
        """What is said of a list or struct holds for all that is in it."""
        dtype = (self.types or {}).get(name, dtype)
        default = (self.defaults or {}).get(name, default)
        gaps = gaps or kind.gaps
        if kind.type in (LIST, STRUCT):
            gaps = gaps and (kind.type == STRUCT or kind.size is not None)
            parts = {
                key: self._target(_joined(name, key, kind), part, gaps, dtype, default)
                for key, part in kind.parts.items()
            }
            return Target(name, kind.type, np.dtype(object), False, None, kind.size, parts)
        if kind.is_mixed and dtype is None:
            raise SpecError(
                f"the column {name!r} holds both {kind.type}; choose its type with "
                f"types={{{name!r}: 'str'}} or another, or leave it out with `columns`"
            )
        chosen = np.dtype(dtype or _inferred(kind, gaps, default))
        if default is not None and not _holds(chosen, default):
            raise SpecError(
                f"`defaults`: the column {name!r} is {chosen.name}, which cannot hold "
                f"{default!r}; give another default, or another type in `types`"
            )
        return Target(name, kind.type, chosen, dtype is not None, default)


def absent_name(
    names: Iterable[str], wanted: Iterable[str], defaults: Mapping[str, Any]
) -> str | None:
    """Why a file with these columns cannot give those that are wanted, if it cannot."""
    for name in sorted(set(wanted).difference(names, defaults)):
        return (
            f"there is no column {name!r}; choose among the `columns` that all files have, "
            "or give this one a value in `defaults`"
        )
    return None


def _joined(name: str, key: str, parent: Kind) -> str:
    return f"{name}.{key}" if name and parent.type == STRUCT else name or key


def _names(kind: Kind, name: str) -> Iterator[str]:
    for key, part in kind.parts.items():
        yield (inner := _joined(name, key, kind))
        yield from _names(part, inner)


def _inferred(kind: Kind, gaps: bool, default: Any) -> str:
    """The dtype that changes no value."""
    if kind.type == NULL:
        return "float64" if default is None else np.dtype(type(default)).name
    family = np.dtype(kind.type).kind
    if family == "f" and kind.inexact:
        return "str"
    needs_float = isinstance(default, float) or (gaps and default is None)
    return "float64" if family in "biu" and needs_float and not kind.inexact else kind.type


def _holds(dtype: np.dtype[Any], value: Any) -> bool:
    kinds = {str: "USM", bytes: "S", float: "f"}.get(type(value), "biufm")
    if dtype.kind not in kinds or dtype.kind in "USm":
        return dtype.kind in kinds
    if dtype.kind != "M":
        return not narrowed(np.array([value]), dtype)[1].any()
    try:
        np.array(value, dtype)
    except ValueError:
        return False
    return True
