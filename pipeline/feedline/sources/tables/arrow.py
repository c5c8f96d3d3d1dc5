"""Arrow arrays as the kinds and columns of a table.

A struct is a dict. A list adds an axis to every leaf in it, so a list of structs is a dict of
arrays. A map is a list of structs of `key` and `value`.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column, Dense, Objects, Strings, Varying
from feedline.elements.segments import Indices, offsets_of
from feedline.elements.tree import Tree, map_tree
from feedline.expr.outcome import Outcome
from feedline.loading import lazy
from feedline.sources import lines
from feedline.sources.tables.kinds import ITEM, LIST, STRUCT, Kind, deeper
from feedline.sources.tables.targets import EXACT, Target, narrowed, rounded
from feedline.sources.tables.times import parse_times
from feedline.sources.tables.values import array_of
from feedline_wire import Ragged, SpecError

pa, pc = lazy("pyarrow"), lazy("pyarrow.compute")

FLOAT_DIGITS = 15
"""A decimal of this many digits comes back from float64 unchanged."""

Axis = int | Indices
"""The size of a level of lists, or its offsets."""


def plain(array: Any) -> Any:
    """The array without the wrappers and encodings that change no value."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if pa.types.is_primitive(type := array.type):
        return array
    if isinstance(type, pa.FixedShapeTensorType) and len(type.shape) > 1:
        return _reshaped(array.storage, type.shape, type.permutation)
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if pa.types.is_dictionary(type):
        return plain(plain(array.dictionary).take(array.indices))
    if pa.types.is_run_end_encoded(type):
        return plain(pc.run_end_decode(array))
    if pa.types.is_map(type):
        entry = pa.struct([("key", type.key_type), ("value", type.item_type)])
        return array.view(pa.list_(entry))
    if pa.types.is_string_view(type) or pa.types.is_binary_view(type):
        return array.cast(pa.large_string() if pa.types.is_string_view(type) else pa.large_binary())
    return array


def _reshaped(lists: Any, shape: list[int], permutation: list[int] | None) -> Any:
    values = _items(lists, lists.type.list_size)[0]
    if permutation and permutation != sorted(permutation):
        places = np.arange(len(values)).reshape(len(lists), *shape)
        places = places.transpose(0, *np.add(permutation, 1))
        values, shape = values.take(places.ravel()), list(places.shape[1:])
    for size in reversed(shape):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return values


def _is_list(type: Any) -> bool:
    return hasattr(type, "value_field")


def _items(lists: Any, size: int | None) -> tuple[Any, Axis]:
    """The values of all lists. A missing list is empty or, if it has a size, full of gaps."""
    if pa.types.is_null(lists.type):
        empty = np.zeros(len(lists) + 1, np.int64)
        return pa.nulls(len(lists) * (size or 0)), empty if size is None else size
    if size is None:
        return lists.flatten(), offsets_of(pc.list_value_length(lists).fill_null(0).to_numpy())
    values = lists.values.slice(lists.offset * size, len(lists) * size)
    if lists.null_count:
        values = values.take(pa.array(np.arange(len(values)), mask=_gaps(lists).repeat(size)))
    return values, size


def _fields(structs: Any) -> dict[str, Any]:
    names = [field.name for field in structs.type] if structs.type.num_fields else []
    return dict(zip(names, structs.flatten(), strict=True)) if names else {}


def leaves_of(table: Any) -> Iterator[tuple[str, Any]]:
    """The values in a table's structs and lists, by the names that `types` takes."""
    pending = list(zip(table.column_names, table.columns, strict=True))
    for name, nested in pending:
        if pa.types.is_struct((array := plain(nested)).type):
            pending += [(f"{name}.{key}", field) for key, field in _fields(array).items()]
        elif _is_list(array.type):
            pending.append((name, array.flatten()))
        else:
            yield name, array


def _gaps(array: Any) -> Any:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else np.False_


def kind_of(array: Any, name: str, depth: int = 0) -> Kind:
    array = plain(array)
    type, gaps = array.type, array.null_count > 0
    if pa.types.is_null(type):
        return Kind(gaps=gaps)
    if pa.types.is_struct(type):
        fields = _fields(array).items()
        return Kind(STRUCT, gaps, parts={k: kind_of(v, name, deeper(depth)) for k, v in fields})
    if _is_list(type):
        size = getattr(type, "list_size", None)
        item = kind_of(_items(array, None)[0], name, deeper(depth))
        return Kind(LIST, gaps, size=size, parts={ITEM: item})
    if family := text_family(type):
        return Kind(family, gaps)
    if pa.types.is_nested(type) or pa.types.is_interval(type):
        raise SpecError(f"the column {name!r} is {type}, which has no dtype; see `columns`")
    values, inexact = _numbers(array)
    if values.dtype.kind in "iu" and values.itemsize == 8 and _reaches_rounding(values):
        inexact = rounded(values) & ~_gaps(array)
    return Kind(values.dtype.name, gaps, bool(inexact.any()))


def depends_on_values(kind: Kind, type: Any) -> bool:
    """Whether gaps, or the size of the values, can change the dtype of a column of this type."""
    if kind.parts:
        return any(depends_on_values(part, type) for part in kind.parts.values())
    return kind.type.startswith(("bool", "int", "uint")) or "decimal" in str(type)


def _reaches_rounding(values: NDArray[Any]) -> bool:
    return bool(len(values)) and not -EXACT <= int(values.min()) <= int(values.max()) <= EXACT


def text_family(type: Any) -> str | None:
    if pa.types.is_string(type) or pa.types.is_large_string(type):
        return "str"
    tests = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)
    return "bytes" if any(test(type) for test in tests) else None


def _numbers(array: Any) -> tuple[NDArray[Any], Any]:
    """The values, with anything at the gaps, and which decimals were rounded on the way."""
    type = array.type
    if pa.types.is_boolean(type):
        return array.fill_null(False).to_numpy(zero_copy_only=False), np.False_
    if pa.types.is_decimal(type):
        return _decimals(array)
    stored = dtype = f"i{type.byte_width}"
    if pa.types.is_date(type):
        dtype = "datetime64[D]" if pa.types.is_date32(type) else "datetime64[ms]"
    elif pa.types.is_temporal(type):
        dtype = f"{'datetime64' if pa.types.is_timestamp(type) else 'timedelta64'}[{type.unit}]"
    elif not pa.types.is_signed_integer(type):
        stored = dtype = f"{'f' if pa.types.is_floating(type) else 'u'}{type.byte_width}"
    if not len(array):
        return np.empty(0, dtype), np.False_
    data = whole = array.buffers()[1]
    # A slice of a message that was read for these rows alone is theirs to hand on, uncopied.
    while not whole.is_mutable and whole.parent is not None:
        whole = whole.parent
    start = data.address - whole.address + array.offset * type.byte_width
    values = np.frombuffer(whole, stored, len(array), start)
    return values.astype(dtype, copy=False), np.False_


def _decimals(array: Any) -> tuple[NDArray[Any], Any]:
    type = array.type
    if not type.scale and type.precision <= 18:
        return _numbers(array.cast(pa.int64()))
    if type.precision <= FLOAT_DIGITS and 0 <= type.scale <= 22:  # both exact, so it rounds right
        digits = array.cast(pa.decimal128(type.precision, type.scale)).view(pa.decimal128(18, 0))
        return _numbers(digits.cast(pa.int64()))[0] / 10.0**type.scale, np.False_
    text = array.cast(pa.string()).fill_null("0")
    digits = pc.utf8_trim(pc.replace_substring_regex(text, r"[-.]|E.*", ""), "0")
    return _numbers(text.cast(pa.float64()))[0], pc.utf8_length(digits).to_numpy() > FLOAT_DIGITS


def convert(arrays: Mapping[str, Any], rows: int, row: Target, known: Any = ()) -> Outcome:
    """The columns of a table, less the rows that do not fit and those `known` to be bad."""
    errors: dict[int, str] = dict(known)
    columns = _struct(arrays, rows, row, (), errors)
    if errors:
        kept = np.delete(np.arange(rows), list(errors))
        columns = map_tree(lambda column: column.take(kept), columns)
    return Outcome(columns, errors)


def _struct(
    arrays: Mapping[str, Any],
    count: int,
    target: Target,
    axes: tuple[Axis, ...],
    errors: dict[int, str],
) -> Tree:
    return {
        name: _convert(arrays[name] if name in arrays else pa.nulls(count), part, axes, errors)
        for name, part in target.parts.items()
    }


def _convert(array: Any, target: Target, axes: tuple[Axis, ...], errors: dict[int, str]) -> Tree:
    array = plain(array)
    if target.found == STRUCT:
        return _struct(_fields(array), len(array), target, axes, errors)
    if target.found == LIST:
        items, axis = _items(array, target.size)
        return _convert(items, target.parts[ITEM], (*axes, axis), errors)
    column, misfits = leaf_column(array, target)
    rows = np.array(list(misfits), np.int64)
    for axis in reversed(axes) if misfits else ():
        rows = rows // axis if isinstance(axis, int) else np.searchsorted(axis, rows, "right") - 1
    for row, cause in zip(rows.tolist(), misfits.values(), strict=True):
        errors.setdefault(row, cause)
    return _along(column.as_dense().array, axes) if axes else column


def leaf_column(array: Any, target: Target) -> tuple[Dense | Strings, dict[int, str]]:
    """A row for every value, and the errors of those whose row is void."""
    return (text_column if target.dtype.kind in "US" else _dense_column)(array, target)


def _along(values: NDArray[Any], axes: tuple[Axis, ...]) -> Column:
    """The rows that these values make, given the lists that they lie in."""
    while axes and isinstance(size := axes[-1], int):
        values, axes = values.reshape(len(values) // size, size, *values.shape[1:]), axes[:-1]
    if not axes:
        return Dense(values)
    if len(axes) == 1:
        shapes = np.empty((len(lengths := np.diff(axes[0])), values.ndim), np.int64)
        shapes[:, 0], shapes[:, 1:] = lengths, values.shape[1:]
        return Varying(values.reshape(-1), shapes)
    nested: Any = values
    for axis in reversed(axes):
        splits = np.arange(0, len(nested) + 1, axis) if isinstance(axis, int) else axis
        nested = Ragged(nested, splits)
    return Objects(list(nested))


def _all_misfit(array: Any, target: Target) -> dict[int, str]:
    values = enumerate(array.to_pylist())
    return {place: target.cannot_hold(value) for place, value in values if value is not None}


def text_column(array: Any, target: Target) -> tuple[Strings, dict[int, str]]:
    """A gap takes the default, or is empty. Bytes that are to be `str` must be UTF-8."""
    misfits = {}
    if pa.types.is_nested(array.type):
        array, misfits = pa.nulls(len(array)), _all_misfit(array, target)
    is_binary = text_family(array.type) == "bytes"
    array = array.cast(pa.large_binary() if is_binary else pa.large_string())
    if array.null_count:
        filler = target.default or b""
        array = array.view(pa.large_binary()).fill_null(filler).view(array.type)
    if target.dtype.kind == "S":
        return Strings(array.view(pa.large_binary())), misfits
    if is_binary:
        array, unreadable = lines.as_strings(array)
        misfits = dict.fromkeys(unreadable, f"the column {target.name!r} {lines.NOT_UTF8}")
    return Strings(array), misfits


def _dense_column(array: Any, target: Target) -> tuple[Dense, dict[int, str]]:
    dtype, type, gaps = target.dtype, array.type, _gaps(array)
    misfit: Any
    if target.declared and dtype.kind in "iuf" and text_family(type) == "str":
        no_numbers: dict[int, str] = {}
        numbers = array_of(array.to_pylist(), target._replace(found="str"), no_numbers)
        column, misfits = _dense_column(numbers, target)
        return column, misfits | no_numbers
    if dtype.kind == "M" and text_family(type) == "str":
        values = parse_times(array, dtype)
        misfit = np.isnat(values)
    elif pa.types.is_primitive(type) > pa.types.is_null(type) or pa.types.is_decimal(type):
        values, misfit = _numbers(array)
        if values.dtype == dtype and gaps is misfit is np.False_:
            return Dense(values), {}
        if target.declared and dtype.kind == "f":
            misfit = np.False_
    else:
        values, misfit = np.zeros(len(array), dtype), np.ones(len(array), bool)
    if values.dtype.kind != dtype.kind and {values.dtype.kind, dtype.kind} & set("mM"):
        values, misfit = np.zeros(len(array), dtype), np.ones(len(array), bool)
    to_float = values.dtype.kind in "iu" and dtype.kind == "f" and not target.declared
    if to_float and _reaches_rounding(values):
        misfit = misfit | rounded(values)
    values, outside = narrowed(values, dtype)
    values, unfilled = target.filled(values, gaps)
    misfit = (misfit | outside) & ~gaps
    places = np.flatnonzero(misfit)
    shown = array.take(places) if len(places) else pa.nulls(0)
    shown = shown.cast(pa.string()) if pa.types.is_temporal(type) else shown
    misfits = dict(zip(places.tolist(), map(target.cannot_hold, shown.to_pylist()), strict=True))
    return Dense(values), misfits | dict.fromkeys(
        np.flatnonzero(unfilled).tolist(), target.no_value()
    )
