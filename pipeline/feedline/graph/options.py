"""The options of a whole pipeline."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from feedline.graph.arguments import argument, as_list, as_text, expected, flag, integer
from feedline.graph.node import suggestion
from feedline_wire import SpecError


@dataclass(frozen=True)
class Options:
    optimize: bool = flag(default=True)
    auto_cache: bool = flag(default=True)
    seed: int = integer(default=0)
    max_block_rows: int | None = integer(minimum=1, default=None)
    disabled_rules: tuple[str, ...] = argument(
        lambda names: tuple(sorted({as_text(name) for name in as_list(names)})),
        {"type": "array", "items": {"type": "string"}},
        default=(),
    )
    latency_stats: bool = flag(default=False)


OPTIONS = {field.name: field for field in fields(Options)}


def checked_options(given: Any) -> dict[str, Any]:
    """The options that a user gave, each converted as it is declared."""
    if not isinstance(given, Mapping):
        raise expected("`options` to be an object", given)
    checked = {}
    for key, value in given.items():
        if key not in OPTIONS:
            raise SpecError(f"unknown option {key!r:.80}; {suggestion(str(key), list(OPTIONS))}")
        try:
            unset = value is None and OPTIONS[key].default is None
            checked[key] = None if unset else OPTIONS[key].metadata["convert"](value)
        except SpecError as error:
            raise SpecError(f"the option `{key}`: {error}") from None
    return checked
