"""What the text of a cell stands for. Inference and conversion share this one reading."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column, Dense
from feedline.loading import lazy
from feedline.sources import lines
from feedline.sources.records import buffers_of
from feedline.sources.tables.arrow import text_column
from feedline.sources.tables.targets import EXACT, Target, narrowed, rounded
from feedline.sources.tables.times import parse_times

pa, pc = lazy("pyarrow"), lazy("pyarrow.compute")

MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")

# The traits of a cell, as bits.
EMPTY = 1
MARKER = 2  # such as NA
INTEGER = 4  # within int64
REAL = 8
BOOLEAN = 16
WORD = 32
FORMATTED = 64  # a number as a spreadsheet shows it, such as 1,5 or $3 or #DIV/0!
LEADING_ZERO = 128
INEXACT = 256  # an integer that float64 would round
HUGE = 512  # an integer beyond int64
UNREADABLE = 1024
PLACEHOLDER = 2048  # such as ? or -, which among numbers is most likely a gap
GAP, NUMBER = EMPTY | MARKER, INTEGER | REAL | HUGE

_SPACE = r"\p{Zs}"
_DIGITS = (
    r"[0-9]+([.,?][0-9]+)?(e[+-]?[0-9]+)?"
    r"|[0-9]{1,3}([,?'\x{2019}\p{Zs}][0-9]{3})+([.,][0-9]+)?"
    r"|[0-9]{1,3}(\.[0-9]{3})+,[0-9]+"
)
_PATTERNS = {
    INTEGER: r"[+-]?[0-9]+",
    REAL: r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)",
    BOOLEAN: r"true|false",
    FORMATTED: rf"[(\p{{Sc}}+-]{{0,3}}{_SPACE}?(?:{_DIGITS}){_SPACE}?[\p{{Sc}}%)-]{{0,2}}"
    r"|[\x{ff0d}\x{ff0e}]?[\x{ff10}-\x{ff19}][\x{ff0c}\x{ff0e}\x{ff10}-\x{ff19}.]*"
    r"|#(DIV/0!|VALUE!|REF!|NUM!|NULL!|NAME\?)",
    PLACEHOLDER: r"\?|--?",
}


class Style(NamedTuple):
    """How the files write numbers, dates and gaps."""

    missing: tuple[str, ...] | None
    decimal: str
    thousands: str
    date_format: str | None

    @property
    def markers(self) -> tuple[str, ...]:
        return ("", *(MISSING if self.missing is None else self.missing))

    @property
    def is_plain(self) -> bool:
        """Whether a cell of digits, a sign and a point always means that number."""
        numeric = any(re.fullmatch(r"-?[0-9.]+", marker) for marker in self.missing or ())
        return self.decimal == "." and not self.thousands and not numeric


class Cells(NamedTuple):
    traits: NDArray[np.int16]
    integers: NDArray[np.int64]
    """Of integers and booleans; else 0."""
    reals: NDArray[np.float64]
    """Of all numbers; else NaN."""


def read_cells(binary: Any, style: Style, expect: int = INTEGER | REAL) -> Cells:
    """Unless INTEGER is expected, a small integer may be given as a REAL."""
    return _read_quickly(binary, style, expect) or _read_carefully(binary, style)


def _read_quickly(binary: Any, style: Style, expect: int) -> Cells | None:
    """By Arrow's cast, which takes more than it should: 007, 0x1F, 1e999."""
    data, offsets = buffers_of(binary)
    if not len(data) or style.decimal != "." or style.thousands:
        return None
    starts, sizes = offsets[:-1], np.diff(offsets)
    signed = data.take(starts, mode="clip") == ord("-")
    first, second = (data.take(starts + signed + step, mode="clip") for step in (0, 1))
    zeroed = (first == ord("0")) & (second != ord(".")) & (sizes - signed > 1)
    if (zeroed | (first == ord("+"))).any():
        return None
    gaps = np.zeros(len(binary), bool)
    if not style.is_plain or ((first - np.uint8(ord("0")) > 9) | (sizes == 0)).any():
        marked = pc.is_in(binary, pa.array([m.encode() for m in style.markers], binary.type))
        gaps = marked.to_numpy(zero_copy_only=False)
        binary = pc.if_else(marked, pa.scalar(b"0", binary.type), binary)
    for trait, arrow_type in ((INTEGER, pa.int64()), (REAL, pa.float64())):
        if not expect & trait:
            continue
        try:
            if expect != trait:  # a cast is slow when many cells fail it
                binary[:16].cast(arrow_type)
            values = binary.cast(arrow_type).to_numpy()
        except pa.ArrowInvalid:
            continue
        reals = values.astype(np.float64)
        traits = np.full(len(values), trait, np.int16)
        if not np.abs(reals).max(initial=0) < EXACT:
            if trait == REAL:
                return None
            traits[rounded(values)] |= INEXACT
        if gaps.any():
            traits[gaps], reals[gaps] = np.where(sizes[gaps], MARKER, EMPTY), np.nan
        return Cells(traits, values if trait == INTEGER else np.zeros(len(reals), np.int64), reals)
    return None


def _read_carefully(binary: Any, style: Style) -> Cells:
    def matching(strings: Any, pattern: str) -> NDArray[np.bool_]:
        found = pc.match_substring_regex(strings, f"^(?:{pattern})$", ignore_case=True)
        return np.asarray(found.to_numpy(zero_copy_only=False))

    strings, unreadable = lines.as_strings(binary)
    strings = pc.utf8_trim_whitespace(strings)
    traits = np.full(len(strings), WORD, np.int16)
    marked = pc.is_in(strings, pa.array(style.markers, strings.type))
    traits[marked.to_numpy(zero_copy_only=False)] = MARKER
    traits[np.diff(buffers_of(strings)[1]) == 0] = EMPTY
    traits[unreadable] = UNREADABLE
    strings = _in_plain_style(strings, style)
    for trait, pattern in _PATTERNS.items():
        open_cells = np.flatnonzero(traits == WORD)
        traits[open_cells[matching(strings.take(open_cells), pattern)]] = trait

    integers, reals = np.zeros(len(traits), np.int64), np.full(len(traits), np.nan)
    booleans = np.flatnonzero(traits == BOOLEAN)
    integers[booleans] = matching(strings.take(booleans), "true")
    places = np.flatnonzero(traits & NUMBER)
    numbers = pc.utf8_ltrim(strings.take(places), "+")
    reals[places] = numbers.cast(pa.float64()).to_numpy()
    whole = traits[places] == INTEGER
    small = whole & (np.abs(reals[places]) < EXACT)
    integers[places[small]] = reals[places[small]]
    overflowed = np.isinf(reals[places]) & ~matching(numbers, "-?inf.*")
    large = np.flatnonzero(whole & ~small & ~overflowed)
    for place, text in zip(places[large].tolist(), numbers.take(large).to_pylist(), strict=True):
        value = int(text.lstrip("-0")) * (-1 if text[0] == "-" else 1)
        if -(2**63) <= value < 2**63:
            integers[place] = value
        else:
            traits[place] = HUGE
        traits[place] |= INEXACT * (float(value) != value)
    traits[places[overflowed]] = WORD
    traits[places[matching(numbers, "-?0[0-9].*")]] |= LEADING_ZERO
    return Cells(traits, integers, reals)


def _in_plain_style(strings: Any, style: Style) -> Any:
    """Numbers without thousands separators, and with a decimal point."""
    strings = pc.replace_substring(strings, "\N{MINUS SIGN}", "-")
    if style.thousands:
        group, point = (rf"\x{{{ord(mark):x}}}" for mark in (style.thousands, style.decimal))
        pattern = rf"^[+-]?[0-9]{{1,3}}({group}[0-9]{{2,3}})*{group}[0-9]{{3}}({point}[0-9]*)?$"
        joined = pc.replace_substring(strings, style.thousands, "")
        strings = pc.if_else(pc.match_substring_regex(strings, pattern), joined, strings)
    if style.decimal != ".":
        # Where the decimal mark is a comma, "1.5" is no number.
        strings = pc.replace_substring(pc.replace_substring(strings, ".", "?"), style.decimal, ".")
    return strings


def convert(binary: Any, target: Target, style: Style) -> tuple[Column, dict[int, str]]:
    """A row for every cell, and the errors of those whose row is void."""
    if target.dtype.kind in "US":
        if target.default is not None:
            binary = _without(binary, ("", *(style.missing or ())))
        return text_column(binary, target)
    if target.dtype.kind == "M":
        strings, unreadable = lines.as_strings(_without(binary, style.markers))
        values = parse_times(strings, target.dtype, style.date_format)
        gaps = strings.is_null().to_numpy(zero_copy_only=False)
        traits, misfit = np.where(gaps, EMPTY, WORD), np.isnat(values) & ~gaps
        traits[unreadable] = UNREADABLE
    else:
        values, traits, misfit = _as_numbers(binary, target, style)
    values, overflow = narrowed(values, target.dtype)
    values, unfilled = target.filled(values, traits & GAP != 0)
    errors = {
        row: _cause(binary[row].as_py(), int(traits[row]), target)
        for row in np.flatnonzero(misfit | overflow | unfilled).tolist()
    }
    return Dense(values), errors


def _as_numbers(binary: Any, target: Target, style: Style) -> tuple[Any, Any, Any]:
    """The values, the traits, and which cells are neither a gap nor such a number."""
    kind = "b" if target.found == "bool" else target.dtype.kind
    traits, integers, reals = read_cells(binary, style, REAL if kind == "f" else INTEGER)
    wanted = {"f": NUMBER, "b": BOOLEAN | INTEGER * target.declared}.get(kind, INTEGER)
    misfit = traits & (wanted | GAP) == 0
    if not target.declared:
        misfit |= traits & (LEADING_ZERO | INEXACT * (kind == "f")) != 0
    return reals if kind == "f" else integers, traits, misfit


def _without(binary: Any, markers: tuple[str, ...]) -> Any:
    marked = pc.is_in(binary, pa.array([marker.encode() for marker in markers], binary.type))
    return pc.if_else(marked, pa.scalar(None, binary.type), binary)


def _cause(cell: bytes, traits: int, target: Target) -> str:
    if traits & UNREADABLE:
        return f"the column {target.name!r} {lines.NOT_UTF8}"
    if traits & GAP:
        return target.no_value()
    mend = "`decimal`, `thousands`, " * bool(traits & FORMATTED)
    mend += "`date_format`, " * (target.dtype.kind == "M")
    return target.cannot_hold(cell.decode(), f"{mend}`types` or `missing`")
