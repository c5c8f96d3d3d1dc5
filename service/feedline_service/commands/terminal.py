"""Output that holds text from files, which a terminal must show and never obey."""

from typing import Any

import numpy as np
from rich.console import Console
from rich.pretty import pretty_repr

_MOST_VALUES, _MOST_CHARACTERS = 64, 200


def printable(text: str) -> str:
    """The text with each control character written as its escape, apart from line ends."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(text: str) -> None:
    print(printable(text))


def show(value: Any) -> None:
    """An element or a spec, with long strings and large arrays cut short."""

    def cut(item: Any) -> str:
        return pretty_repr(item, max_string=_MOST_CHARACTERS)

    with np.printoptions(threshold=_MOST_VALUES, formatter={"object": cut}):
        say(pretty_repr(value, max_width=Console().width, max_string=_MOST_CHARACTERS))
