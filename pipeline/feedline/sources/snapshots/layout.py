"""How each kind of leaf is spread over the fields of an archive. The element spec decides it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column, Dense, Objects, Strings, Varying
from feedline.elements.segments import Indices, offsets_of
from feedline.elements.spec import TEXT, DatasetSpec, LeafSpec, RaggedSpec, SparseSpec, Typed
from feedline.elements.tree import Tree, leaves, map_tree, paths, rebuild
from feedline.loading import lazy
from feedline.remembering import cached_property
from feedline.sources.snapshots.fields import INT64, Field, FixedField, Part, Runs, RunsField
from feedline_wire import Ragged, Sparse, SpecError

pa, pc = lazy("pyarrow"), lazy("pyarrow.compute")

_UINT8: np.dtype[Any] = np.dtype(np.uint8)
_ESCAPED = "\uffff"
"""Begins text that is stored with backslash escapes, because UTF-8 has no lone surrogates."""
_ESCAPED_FIRST_BYTE = _ESCAPED.encode()[0]


class _Leaf:
    fields: list[Field]

    def encode(self, column: Column) -> list[Part]:
        raise NotImplementedError

    def decode(self, parts: Iterator[Part]) -> Column:
        """Takes one part for each of its fields."""
        raise NotImplementedError


class _Fixed(_Leaf):
    def __init__(self, name: str, dtype: np.dtype[Any], shape: Any) -> None:
        self.fields = [FixedField(name, dtype, shape)]

    def encode(self, column: Column) -> list[Part]:
        dense = column.as_dense()
        return [np.array(list(column.rows())) if dense is None else dense.array]

    def decode(self, parts: Iterator[Part]) -> Column:
        return Dense(next(parts))


class _String(_Leaf):
    """One `str` or `bytes` a row."""

    def __init__(self, name: str, dtype: np.dtype[Any]) -> None:
        self._is_text = dtype == TEXT
        self.fields = [RunsField(name, _UINT8, "large_string" if self._is_text else "large_binary")]

    def encode(self, column: Column) -> list[Part]:
        kind = self.fields[0].arrow_type
        try:
            arrow = column.arrow if isinstance(column, Strings) else pa.array(column.rows(), kind)
            runs = _runs_of(arrow)
            if not self._has_escapes(runs, arrow):
                return [runs]
        except UnicodeEncodeError:
            pass
        return [_runs_of(pa.array(list(map(_escaped, column.rows())), kind))]

    def decode(self, parts: Iterator[Part], check: bool = False) -> Column:
        runs = next(parts)
        arrow = self.fields[0].to_arrow(runs)
        if check:
            arrow.validate(full=True)
        if self._has_escapes(runs, arrow):
            return Dense(np.fromiter(map(_unescaped, arrow.to_pylist()), object, len(arrow)))
        return Strings(arrow)

    def _has_escapes(self, runs: Runs, arrow: Any) -> bool:
        return bool(
            self._is_text
            and runs.values.max(initial=0) >= _ESCAPED_FIRST_BYTE
            and pc.any(pc.starts_with(arrow, _ESCAPED)).as_py()
        )


def _runs_of(strings: Any) -> Runs:
    _, offsets, data = strings.buffers()
    edges = np.frombuffer(offsets, np.int64, len(strings) + 1, strings.offset * 8)
    return Runs(np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]], edges - edges[0])


def _escaped(text: str) -> str:
    return _ESCAPED + text.encode("unicode_escape").decode()


def _unescaped(text: str) -> str:
    return text[1:].encode().decode("unicode_escape") if text.startswith(_ESCAPED) else text


class _Arrays(_Leaf):
    """Arrays of any shapes and ranks: the values in C order, and each row's shape.

    A row of strings is their bytes end to end, and the length of each.
    """

    def __init__(self, name: str, dtype: np.dtype[Any], rank: int | None) -> None:
        self._strings = _String(name, dtype) if dtype.kind in "US" else None
        self._storage = np.dtype(object) if self._strings else dtype
        self._has_shapes = rank != 1
        self.fields = [RunsField(name, _UINT8 if self._strings else dtype)]
        if self._strings:
            self.fields.append(RunsField(f"{name}.lengths", INT64))
        if self._has_shapes:
            self.fields.append(RunsField(f"{name}.shape", INT64))

    def encode(self, column: Column) -> list[Part]:
        if (flat := column.as_varying()) is not None:
            rows, rank = flat.shapes.shape
            values = Runs(flat.values, flat.offsets)
            shapes = Runs(flat.shapes.reshape(-1), np.arange(rows + 1) * rank)
        else:
            arrays = [np.asarray(row, self._storage) for row in column.rows()]
            values = _joined(arrays)
            shapes = _joined([np.array(array.shape, np.int64) for array in arrays])
        parts = [values]
        if self._strings:
            [(data, edges)] = self._strings.encode(Dense(values.values))
            parts = [Runs(data, edges[values.offsets]), Runs(np.diff(edges), values.offsets)]
        return [*parts, shapes] if self._has_shapes else parts

    def decode(self, parts: Iterator[Part]) -> Column:
        values, offsets = next(parts)
        if self._strings:
            lengths, offsets = next(parts)
            # Arrow has seen these only as lists of numbers, so it has not checked them yet.
            strings = self._strings.decode(iter([Runs(values, offsets_of(lengths))]), check=True)
            values = strings.rows()
        if not self._has_shapes:
            return Varying(values, np.diff(offsets)[:, None], offsets)
        shapes = next(parts)
        ranks = np.diff(shapes.offsets)
        if (ranks != ranks[0]).any():
            pairs = zip(_split(values, offsets), _split(*shapes), strict=True)
            return Objects([flat.reshape(shape)[()] for flat, shape in pairs])
        if not ranks[0]:
            return Dense(values)
        return Varying(values, shapes.values.reshape(len(ranks), -1), offsets)


def _joined(arrays: Sequence[NDArray[Any]]) -> Runs:
    sizes = np.array([array.size for array in arrays], np.int64)
    return Runs(np.concatenate(arrays, axis=None), offsets_of(sizes))


def _split(values: NDArray[Any], offsets: Indices) -> list[NDArray[Any]]:
    return [values[start:stop] for start, stop in pairwise(offsets.tolist())]


class _Composite(_Leaf):
    """A leaf that is made of several arrays."""

    def __init__(self, *members: _Arrays) -> None:
        self._members = members
        self.fields = [field for member in members for field in member.fields]

    def arrays_of(self, leaf: Any) -> tuple[NDArray[Any], ...]:
        raise NotImplementedError

    def leaf_of(self, *arrays: NDArray[Any]) -> Any:
        raise NotImplementedError

    def encode(self, column: Column) -> list[Part]:
        by_member = zip(*map(self.arrays_of, column.rows()), strict=True)
        pairs = zip(self._members, by_member, strict=True)
        return [part for member, arrays in pairs for part in member.encode(Objects(list(arrays)))]

    def decode(self, parts: Iterator[Part]) -> Column:
        by_member = [member.decode(parts).rows() for member in self._members]
        return Objects(list(map(self.leaf_of, *by_member)))


class _Sparse(_Composite):
    def __init__(self, name: str, dtype: np.dtype[Any]) -> None:
        super().__init__(
            _Arrays(f"{name}.indices", INT64, 2),
            _Arrays(f"{name}.values", dtype, 1),
            _Arrays(f"{name}.dense_shape", INT64, 1),
        )

    def arrays_of(self, leaf: Sparse) -> tuple[NDArray[Any], ...]:
        return leaf.indices, leaf.values, leaf.dense_shape

    def leaf_of(self, *arrays: NDArray[Any]) -> Sparse:
        return Sparse(*arrays)


class _Ragged(_Composite):
    """The innermost values, the row splits of all levels end to end, and where each level's end."""

    def __init__(self, name: str, dtype: np.dtype[Any]) -> None:
        super().__init__(
            _Arrays(f"{name}.values", dtype, None),
            _Arrays(f"{name}.row_splits", INT64, 1),
            _Arrays(f"{name}.levels", INT64, 1),
        )

    def arrays_of(self, leaf: Any) -> tuple[NDArray[Any], ...]:
        levels = []
        while isinstance(leaf, Ragged):
            levels.append(leaf.row_splits)
            leaf = leaf.values
        return leaf, *_joined(levels)

    def leaf_of(self, *arrays: NDArray[Any]) -> Any:
        leaf: Any = arrays[0]
        for row_splits in reversed(_split(*arrays[1:])):
            leaf = Ragged(leaf, row_splits)
        return leaf


def _leaf_for(name: str, spec: LeafSpec) -> _Leaf:
    if isinstance(spec, DatasetSpec):
        raise SpecError(
            f"a nested dataset cannot be kept on disk, and the elements hold {spec!r}; "
            "turn it into arrays first, as with flat_map(lambda window: window.batch(n))"
        )
    if isinstance(spec, SparseSpec | RaggedSpec):
        return (_Sparse if isinstance(spec, SparseSpec) else _Ragged)(name, spec.dtype)
    if spec.is_string and spec.shape == ():
        return _String(name, spec.dtype)
    if _has_one_size(spec):
        return _Fixed(name, spec.dtype, spec.shape)
    return _Arrays(name, spec.dtype, None if spec.shape is None else len(spec.shape))


def _has_one_size(spec: Typed) -> bool:
    return spec.is_fixed and not spec.is_string and all(spec.shape or ())


class Layout:
    """The fields of an archive whose elements have this spec."""

    def __init__(self, spec: Tree) -> None:
        self.spec = spec
        names = [path.replace("][", ".").strip("[]").replace("'", "") for path in paths(spec)]
        self._leaves = list(map(_leaf_for, [name or "value" for name in names], leaves(spec)))
        self.fields = [field for leaf in self._leaves for field in leaf.fields]

    @cached_property
    def schema(self) -> Any:
        return pa.schema([(field.name, field.arrow_type) for field in self.fields])

    def encode(self, columns: Tree) -> Any:
        """A record batch of these columns; None stands for no rows."""
        if columns is None:
            arrays = [pa.array([], field.arrow_type) for field in self.fields]
        else:
            ordered = leaves(map_tree(lambda _, column: column, self.spec, columns))
            pairs = zip(self._leaves, ordered, strict=True)
            parts = [part for leaf, column in pairs for part in leaf.encode(column)]
            arrays = [field.to_arrow(p) for field, p in zip(self.fields, parts, strict=True)]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    def decode(self, parts: Iterator[Part]) -> Tree:
        """The columns of one or more rows, from a part for each field."""
        columns = [leaf.decode(parts) for leaf in self._leaves]
        return map_tree(_as_promised, self.spec, rebuild(self.spec, columns))


def _as_promised(spec: Typed, column: Column) -> Column:
    """Operators expect a leaf of a fixed shape in one array."""
    return (column.as_dense() or column) if spec.is_fixed and type(column) is Varying else column
