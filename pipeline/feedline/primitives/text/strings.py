"""String functions. Unless it says otherwise, each takes a `str` or an array of them."""

import unicodedata
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Varying, size_of
from feedline.elements.spec import BYTES, TEXT, ArraySpec, as_dtype
from feedline.expr import limits
from feedline.expr.primitive import Array
from feedline.expr.typing import describe, dtype_of, shape_of
from feedline.loading import lazy
from feedline.primitives.library import Public, function, one_of, whole_number
from feedline.primitives.text.items import (
    as_arrow,
    constant_text,
    itemwise,
    one_text,
    text_spec,
)
from feedline_wire import SpecError

pa, pc = lazy("pyarrow"), lazy("pyarrow.compute")


def _to_text(text: Any) -> ArraySpec:
    return text_spec(text)


def _as_python_does(text: Any, on_ascii: Callable[[Any], Any], each: Callable[[str], str]) -> Any:
    """Beyond ASCII, Arrow's rules differ from Python's, as for the letters ß and İ."""
    arrow = as_arrow(text)
    others = pc.invert(pc.string_is_ascii(arrow))
    if not others.true_count:
        return on_ascii(arrow)
    changed = pa.array(map(each, arrow.filter(others).to_pylist()), arrow.type)
    return pc.replace_with_mask(on_ascii(arrow), others, changed)


@itemwise(_to_text)
def lower(text: Array) -> Any:
    """As `str.lower`."""
    return _as_python_does(text, pc.ascii_lower, str.lower)


@itemwise(_to_text)
def upper(text: Array) -> Any:
    """As `str.upper`."""
    return _as_python_does(text, pc.ascii_upper, str.upper)


def _normalize_rule(text: Any, form: Any) -> ArraySpec:
    one_of("form", form, "NFC", "NFKC", "NFD", "NFKD")
    return text_spec(text)


@itemwise(_normalize_rule)
def normalize(text: Array, form: Any = "NFC") -> Any:
    """The text in one of Unicode's normal forms."""
    return _as_python_does(text, lambda same: same, partial(unicodedata.normalize, form))


def _strip_rule(text: Any, characters: Any) -> ArraySpec:
    constant_text(characters="" if characters is None else characters)
    return text_spec(text)


@itemwise(_strip_rule)
def strip(text: Array, characters: str | None = None) -> Any:
    """As `str.strip`."""
    if characters is None:
        return pc.utf8_trim_whitespace(as_arrow(text))
    return pc.utf8_trim(as_arrow(text), characters)


@itemwise(lambda text: text_spec(text, np.int64))
def length(text: Array) -> Any:
    """The number of characters."""
    return pc.utf8_length(as_arrow(text))


def _substring_rule(text: Any, start: Any, stop: Any) -> ArraySpec:
    whole_number("start", start, -(2**31), 2**31)
    whole_number("stop", stop or 0, -(2**31), 2**31)
    return text_spec(text)


@itemwise(_substring_rule)
def substring(text: Array, start: int, stop: int | None = None) -> Any:
    """As `text[start:stop]`."""
    return pc.utf8_slice_codeunits(as_arrow(text), start, stop)


def _test_rule(text: Any, part: Any) -> ArraySpec:
    constant_text(part=part)
    return text_spec(text, bool)


@itemwise(_test_rule)
def contains(text: Array, part: str) -> Any:
    """As `part in text`."""
    return pc.match_substring(as_arrow(text), part)


@itemwise(_test_rule)
def starts_with(text: Array, part: str) -> Any:
    """As `str.startswith`."""
    return pc.starts_with(as_arrow(text), part)


@itemwise(_test_rule)
def ends_with(text: Array, part: str) -> Any:
    """As `str.endswith`."""
    return pc.ends_with(as_arrow(text), part)


def _check_growth(arrow: Any, count: Public, pattern: str, new: str) -> None:
    """Counts the matches only where the result might pass the limit."""
    if (arrow.nbytes + len(arrow)) * (len(new) + 1) * 4 > limits.ROW_BYTES:
        matches = pc.sum(count(arrow, pattern)).as_py()
        limits.check_row_bytes(arrow.nbytes * (1 + new.count("\\")) + matches * len(new.encode()))


def _replace_rule(text: Any, old: Any, new: Any) -> ArraySpec:
    constant_text(old=old, new=new)
    if not old:
        raise SpecError("`old` must not be empty")
    return text_spec(text)


@itemwise(_replace_rule)
def replace(text: Array, old: str, new: str) -> Any:
    """As `str.replace`."""
    _check_growth(arrow := as_arrow(text), pc.count_substring, old, new)
    return pc.replace_substring(arrow, old, new)


def _regex_rule(text: Any, pattern: Any, replacement: Any = "", dtype: Any = TEXT) -> ArraySpec:
    constant_text(pattern=pattern, replacement=replacement)
    try:
        pc.replace_substring_regex(pa.array([""]), pattern, replacement)
    except ValueError as error:
        raise SpecError(f"{error}; patterns are RE2's, without look-around") from None
    return text_spec(text, dtype)


@itemwise(lambda text, pattern, replacement: _regex_rule(text, pattern, replacement))
def regex_replace(text: Array, pattern: str, replacement: str) -> Any:
    r"""The text with every match replaced. `\1` in the replacement is the first group."""
    _check_growth(arrow := as_arrow(text), pc.count_substring_regex, pattern, replacement)
    return pc.replace_substring_regex(arrow, pattern, replacement)


@itemwise(lambda text, pattern: _regex_rule(text, pattern, dtype=bool))
def regex_match(text: Array, pattern: str) -> Any:
    """Whether the pattern matches anywhere. Use `^` and `$` for the whole text."""
    return pc.match_substring_regex(as_arrow(text), pattern)


def _extract_rule(text: Any, pattern: Any, group: Any) -> ArraySpec:
    return _regex_rule(text, pattern, f"\\{whole_number('group', group, 0, 8)}")


@itemwise(_extract_rule)
def regex_extract(text: Array, pattern: str, group: int = 0) -> Any:
    """The first match, or one of its groups. Without a match, the empty string."""
    whole_text = f"^(?s:.*?)({pattern})(?s:.*)|^(?s:.+)"
    return pc.replace_substring_regex(as_arrow(text), whole_text, f"\\{group + 1}")


def _decode_rule(data: Any) -> ArraySpec:
    if dtype_of(data) != BYTES:
        raise SpecError(f"it takes bytes, found {describe(data)}")
    return ArraySpec(TEXT, shape_of(data))


@itemwise(_decode_rule)
def decode(data: Array) -> Any:
    """The text of UTF-8 `bytes`, or of an array of them."""
    return as_arrow(data, binary=True).cast(pa.large_string())


def _number_rule(text: Any, dtype: Any) -> ArraySpec:
    if as_dtype(dtype).kind not in "iuf":
        raise SpecError(f"`dtype` must be a type of integers or floats, found {dtype!r}")
    return text_spec(text, dtype)


@itemwise(_number_rule)
def to_number(text: Array, dtype: Any = "float64") -> Any:
    """The number that is written. Anything else fails its element."""
    trimmed = pc.utf8_trim_whitespace(as_arrow(text))
    # Arrow takes "0xFF" for the int8 -1, and refuses "+1".
    if as_dtype(dtype).kind != "f" and pc.ascii_is_decimal(trimmed).false_count:
        if len(hexadecimal := trimmed.filter(pc.match_substring(trimmed, "x", ignore_case=True))):
            raise ValueError(f"{hexadecimal[0].as_py()!r:.80} is not a decimal integer")
        trimmed = pc.replace_substring_regex(trimmed, r"^\+([0-9])", r"\1")
    numbers = trimmed.cast(pa.from_numpy_dtype(as_dtype(dtype)))
    if as_dtype(dtype).kind == "f" and (infinite := np.isinf(numbers)).any():
        for written in trimmed.filter(infinite).to_pylist():
            if "inf" not in written.lower():
                raise ValueError(f"{written!r:.80} is too large for {as_dtype(dtype)}")
    return numbers


def _split_rule(text: Any, separator: Any) -> ArraySpec:
    one_text(text)
    if separator is not None and not (isinstance(separator, str) and separator):
        raise SpecError(f"`separator` must be a str that is not empty, found {separator!r:.60}")
    return ArraySpec(TEXT, [None])


def _splits(text: Column, separator: str | None = None) -> Column:
    parts = [each.split(separator) for each in text.rows()]
    counts = np.fromiter(map(len, parts), np.int64, len(parts))
    return Varying(np.fromiter(chain.from_iterable(parts), object, counts.sum()), counts[:, None])


@function("text", _split_rule, whole=_splits)
def split(text: Array, separator: str | None = None) -> Any:
    """The parts of one `str`, as `str.split` finds them, in an array."""
    return np.array(text.split(separator), object)


def _tokens_rule(tokens: Any, separator: Any) -> None:
    constant_text(separator=separator)
    if len(text_spec(tokens).shape or ()) != 1:
        raise SpecError(f"it takes a 1-D array of str, found {describe(tokens)}")


def _join_rule(tokens: Any, separator: Any) -> ArraySpec:
    _tokens_rule(tokens, separator)
    return ArraySpec(TEXT)


@function("text", _join_rule)
def join(tokens: Array, separator: str = " ") -> Any:
    """One `str` from a 1-D array of them."""
    limits.check_row_bytes(len(tokens) * len(separator))
    return separator.join(tokens.tolist())


def _ngrams_rule(tokens: Any, n: Any, separator: Any) -> ArraySpec:
    _tokens_rule(tokens, separator)
    whole_number("n", n, 1, 64)
    return ArraySpec(TEXT, [None])


@function("text", _ngrams_rule)
def ngrams(tokens: Array, n: int, separator: str = " ") -> Any:
    """Each run of `n` neighbours in a 1-D array of `str`, joined."""
    limits.check_row_bytes(n * (size_of(tokens) + len(tokens) * len(separator)))
    words = tokens.tolist()
    return np.array([separator.join(words[i : i + n]) for i in range(len(words) - n + 1)], object)
