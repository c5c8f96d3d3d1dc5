"""Dates and times from text."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.loading import lazy
from feedline.sources.tables.targets import narrowed

pa = lazy("pyarrow")


def parse_times(
    strings: Any, wanted: np.dtype[Any], pattern: str | None = None
) -> NDArray[np.datetime64]:
    """Arrow strings in ISO 8601, or in `strptime`'s pattern, as UTC. NaT for any other."""
    unit = "ns" if wanted == "datetime64[ns]" else "us"
    for zone in (None, "UTC") if pattern is None else ():
        with suppress(pa.ArrowInvalid):
            return np.asarray(strings.cast(pa.timestamp(unit, zone)).to_numpy(zero_copy_only=False))
    # Arrow's own strptime takes 30 February for a day in March.
    coded = strings.fill_null("").dictionary_encode()
    texts = [text.strip() for text in coded.dictionary.to_pylist()]
    times = np.array([_parse(text, pattern) for text in texts], "datetime64[us]")
    if unit == "ns":  # Python stops at microseconds
        times = narrowed(times, wanted)[0]
        times += np.array(list(map(_last_nanoseconds, texts)), "timedelta64[ns]")
    return np.asarray(times[coded.indices.to_numpy()])


def _last_nanoseconds(text: str) -> int:
    digits = re.search(r"[.,]\d{6}(\d{1,3})", text)
    return int(digits[1].ljust(3, "0")) if digits else 0


def _parse(text: str, pattern: str | None) -> datetime | None:
    try:
        time = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text)
        return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    except (ValueError, OverflowError):
        return None
