"""Vocabularies: counting one from data, and looking strings or integers up in it."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import repeat, starmap
from typing import Any

import numpy as np

from feedline.elements.spec import ArraySpec
from feedline.elements.values import as_array, frozen
from feedline.expr.expression import holes
from feedline.expr.primitive import Array
from feedline.expr.typing import dtype_of
from feedline.primitives.attachments import Attachment, attached
from feedline.primitives.library import entry_of, published, whole_number
from feedline.primitives.text.hashing import buckets_of
from feedline.primitives.text.items import as_numpy, forms_of, key_spec
from feedline.remembering import cached_property
from feedline_wire import DataError, SpecError

_INFINITE = -1
_JSON_START = re.compile(r'\s*[{\[]\s*"[^"]*"\s*[:,]')


def build_vocabulary(
    data: Iterable[Any], max_size: int | None = None, min_count: int = 1, reserved: Any = ()
) -> Any:
    """The strings or integers in a dataset or other iterable, as an array for `lookup`.

    `reserved` come first, then the most frequent; ties are sorted. `max_size` counts all of them.
    An element is a scalar or an array of any shape.
    """
    whole_number("min_count", min_count, 1)
    first = [reserved] if isinstance(reserved, str | bytes) else list(reserved)
    if max_size is not None:
        whole_number("max_size", max_size, len(first))
    if hasattr(data, "cardinality") and data.cardinality() == _INFINITE:
        raise SpecError(
            "the dataset never ends; build the vocabulary before `repeat`, or `take` some"
        )
    counts = Counter[Any]()
    # A second loop over a dataset is its next epoch, and counting should not use one up.
    for element in data.iterate() if hasattr(data, "iterate") else data:
        if isinstance(element, str | bytes):
            counts[element] += 1
        elif isinstance(element, dict) or (items := as_array(element)).dtype.kind not in "Oiu":
            raise SpecError(f"map each element to strings or integers; found {element!r:.80}")
        else:
            counts.update(items.ravel().tolist())
    kept = [item for item, count in counts.items() if count >= min_count and item not in first]
    kept.sort(key=lambda item: (-counts[item], item))
    return frozen(as_array([*first, *kept][:max_size]))


class _Table:
    def __init__(self, entries: list[Any]) -> None:
        self.entries = entries
        if len(set(entries)) < len(entries):
            ((entry, _),) = Counter(entries).most_common(1)
            raise SpecError(f"the vocabulary has {entry!r:.80} more than once")

    def _numbered(self, entries: Iterable[Any]) -> dict[Any, int]:
        return {entry: index for index, entry in enumerate(entries)}

    @cached_property
    def _texts(self) -> dict[Any, int]:
        return self._numbered(
            e.decode(errors="surrogateescape") if type(e) is bytes else e for e in self.entries
        )

    @cached_property
    def _bytes(self) -> dict[Any, int]:
        return self._numbered(e.encode() if type(e) is str else e for e in self.entries)

    @cached_property
    def _integers(self) -> tuple[Any, Any]:
        values = np.array(self.entries, np.int64)
        order = np.argsort(values)
        return values[order], order

    def indices(self, items: Any) -> Any:
        """-1 for an item that is not there."""
        if not len(items) or not self.entries:
            return np.full(len(items), -1)
        if items.dtype.hasobject:
            known = self._texts if isinstance(items[0], str) else self._bytes
            return np.fromiter(map(known.get, items.tolist(), repeat(-1)), np.int64, len(items))
        values, order = self._integers
        places = np.searchsorted(values, items.astype(np.int64)).clip(max=len(values) - 1)
        return np.where(values[places] == items, order[places], -1)


@lru_cache(maxsize=32)
def _file_table(file: Attachment, of_integers: bool) -> _Table:
    try:
        text = file.data.decode("utf-8-sig")
    except UnicodeError as error:
        raise SpecError(f"a vocabulary file is UTF-8: {error}") from None
    if of_integers:
        return _Table(list(starmap(_integer, enumerate(text.rstrip().splitlines() or [""], 1))))
    line_end = "\n" if "\n" in text else "\r"
    lines = text.replace("\r\n", "\n").rstrip(line_end).split(line_end)
    if problem := _not_a_list(lines):
        raise SpecError(f"a vocabulary file has one entry a line, but {problem}")
    return _Table(lines)


def _not_a_list(lines: list[str]) -> str | None:
    """Why next to no value would be found among these lines, if that is so."""
    mend = "mend it, or give `vocabulary` as a list"
    if lines == [""]:
        return "this one is empty"
    if _JSON_START.match("".join(lines[:2])) and lines[-1].rstrip().endswith(("}", "]")):
        return f"this one is JSON; {mend}"
    if len(lines) > 1 and all("\t" in line or line.endswith(" ") for line in lines):
        return f"every line has a tab or ends in a space, as {lines[0]!r:.80} does; {mend}"
    return None


def _integer(number: int, line: str) -> int:
    try:
        return np.int64(line).item()
    except (ValueError, OverflowError):
        raise SpecError(
            f"the values are integers, but line {number} of the vocabulary is {line!r:.80}"
        ) from None


class _Same:
    """A key for one read-only array, whose table need not be made for each element."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __hash__(self) -> int:
        return id(self.array)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.array is self.array


@lru_cache(maxsize=32)
def _kept_table(key: _Same) -> _Table:
    return _Table(key.array.tolist())


def _table_of(given: dict[str, Any]) -> _Table:
    of_integers, vocabulary = dtype_of(_leaf(given["value"])).kind not in "US", given["vocabulary"]
    if isinstance(vocabulary, str | os.PathLike):
        return _file_table(attached(given, "vocabulary", "vocab.txt"), of_integers)
    is_listed = isinstance(vocabulary, list | tuple | np.ndarray) and not holes(vocabulary)
    array = as_array(vocabulary) if is_listed else np.array(0)
    if array.ndim != 1 or (len(array) and array.dtype.kind not in ("iub" if of_integers else "O")):
        raise SpecError(
            f"`vocabulary` must be a path, or a constant list of "
            f"{'integers' if of_integers else 'strings'}, as the values are"
        )
    return _Table(array.tolist()) if array.flags.writeable else _kept_table(_Same(array))


def _leaf(value: Any) -> Any:
    if type(value) not in (list, tuple):
        return value
    return holes(value)[0] if holes(value) else as_array(value)


def _rule(value: Any, oov_buckets: Any, default: Any) -> ArraySpec:
    whole_number("oov_buckets", oov_buckets, 0, 2**62)
    if default is not None:
        whole_number("default", default, -(2**63))
        if oov_buckets != 1:
            raise SpecError("give either `default` or `oov_buckets`")
    return key_spec(value)


def _looking_up(table: _Table) -> Any:
    def lookup(
        value: Array,
        vocabulary: Any,
        oov_buckets: int = 1,
        default: int | None = None,
        sha256: str | None = None,
    ) -> Any:
        """The index of each string or integer in `vocabulary`: a list, or a file with one a line.

        An unknown one gets `default`, or else is hashed into one of `oov_buckets` indices after
        the vocabulary's own. With `oov_buckets=0` it fails its element.
        """
        items = as_numpy(value)
        indices = table.indices(items)
        if not (unknown := indices < 0).any():
            return indices
        if not oov_buckets:
            raise DataError(f"{items[unknown].tolist()[0]!r:.80} is not in the vocabulary")
        spread = buckets_of(items[unknown], oov_buckets) if oov_buckets > 1 else 0
        indices[unknown] = len(table.entries) + spread if default is None else default
        return indices

    return lookup


_ENTRY = entry_of("text", _looking_up(_Table([])), _rule)


def _lookup(builder: Any, *args: Any, **kwargs: Any) -> Any:
    given = _ENTRY.signature.bind(*args, **kwargs).arguments
    row, whole = forms_of(_looking_up(_table_of(given)))
    return builder.call(replace(_ENTRY, row=row, whole=whole), **given)


lookup = published(_ENTRY.name, _lookup, _ENTRY.row)
