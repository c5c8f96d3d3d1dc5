"""Elements as JSON, for people to look at."""

import base64
import json
import math
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

import feedline as fl
from feedline.runtime.readers.dealing import Delivery
from feedline_service.refusals import failing_as
from feedline_service.sending.outlets import Outlet
from feedline_service.sending.streaming import while_connected
from feedline_wire import FeedlineError, Ragged, RunError, Sparse, TooLargeError

MOST_ELEMENTS = 1000
_MOST_BYTES = 1 << 26
_MOST_VALUES = 1 << 16
_SHOWN_OF_LARGE = 16


async def preview(
    dataset: fl.Dataset, count: int, outlet: Outlet, show: Callable[[Any], Any]
) -> str:
    """A JSON list of what `show` makes of each of the first elements."""
    size = 0

    def written(element: Any) -> str:
        nonlocal size
        text = json.dumps(show(element))
        if (size := size + len(text)) > _MOST_BYTES:
            raise TooLargeError(
                f"a preview holds at most {_MOST_BYTES >> 20} MiB; ask for a smaller `count`, or "
                "read the stream"
            )
        return text

    def package(delivery: Delivery) -> list[str]:
        elements = islice(delivery.block.elements(), max(0, count - delivery.index))
        return [written(element) for element in elements]

    shown: list[str] = []
    failures: list[FeedlineError] = []
    run = dataset.plan.open(package)

    async def collect() -> None:
        try:
            with failing_as(RunError, "the preview"):
                while len(shown) < count and (texts := await run.receive()) is not None:
                    shown.extend(texts)
        except FeedlineError as error:
            failures.append(error)

    await while_connected(outlet, collect, run)
    if failures:
        raise failures[0]
    return f"[{', '.join(shown)}]"


def as_json(value: Any) -> Any:
    """An element in the notation of a spec's values, with large arrays cut short."""
    if isinstance(value, dict):
        return {key: as_json(child) for key, child in value.items()}
    if isinstance(value, tuple):
        return {"$tuple": list(map(as_json, value))}
    if isinstance(value, Sparse | Ragged):
        parts = [as_json(getattr(value, name)) for name in value.__match_args__]
        return {f"${type(value).__name__.lower()}": parts}
    if isinstance(value, np.ndarray) and value.size > _MOST_VALUES:
        first = as_json(value.flat[:_SHOWN_OF_LARGE])
        return {"$first": first, "dtype": value.dtype.name, "shape": value.shape}
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "f" and value.dtype.itemsize != 8:
            value = value.astype(str).astype(float)  # 0.1, not 0.10000000149011612
        return as_json((value.astype(str) if value.dtype.kind in "cmM" else value).tolist())
    if isinstance(value, list):
        return list(map(as_json, value))
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # strict JSON has NaN and Infinity only as text
    return value
