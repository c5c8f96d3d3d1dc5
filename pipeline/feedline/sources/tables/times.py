"""Dates and times from text."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.loading import lazy

pa = lazy("pyarrow")


def parse_times(strings: Any, pattern: str | None = None) -> NDArray[np.datetime64]:
    """Arrow strings in ISO 8601, or in `strptime`'s pattern, as UTC. NaT for any other."""
    for zone in (None, "UTC") if pattern is None else ():
        with suppress(pa.ArrowInvalid):
            return np.asarray(strings.cast(pa.timestamp("us", zone)).to_numpy(zero_copy_only=False))
    # Arrow's own strptime takes 30 February for a day in March.
    coded = strings.fill_null("").dictionary_encode()
    times = [_parse(text.strip(), pattern) for text in coded.dictionary.to_pylist()]
    return np.asarray(np.array(times, "datetime64[us]")[coded.indices.to_numpy()])


def _parse(text: str, pattern: str | None) -> datetime | None:
    try:
        time = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text)
        return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    except (ValueError, OverflowError):
        return None
