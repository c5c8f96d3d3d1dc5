"""One call of a user's function: its random state, its retries and the text of its failure."""

import errno
import inspect
import random
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from feedline import keys
from feedline.elements.tree import Tree
from feedline.primitives.random import drawing
from feedline.python.declaration import undeclared
from feedline.python.inspection import generators
from feedline_wire import DataError, RunError, SpecError

_TRIES = 3
# These say something about a path that the data named, not about the machine.
_DATA_ERRNOS = (None, errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EINVAL, errno.ENAMETOOLONG)


def is_outage(error: BaseException) -> bool:
    """Whether the machine failed rather than the element, so that another try may succeed."""
    if isinstance(error, MemoryError | ConnectionError | TimeoutError | RunError):
        return True
    return isinstance(error, OSError) and error.errno not in _DATA_ERRNOS


def described(error: BaseException) -> str:
    """The error, and the traceback from the user's function on."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = str(Path(__file__).parents[1])
    shown = [frame for frame in frames if not frame.filename.startswith(ours)]
    summary = str(error) if isinstance(error, SpecError) else f"{type(error).__name__}: {error}"
    if not shown:
        return summary
    lines = "".join(traceback.format_list(shown)).rstrip()
    return f"{summary}\nTraceback (most recent call last):\n{lines}"


class Caller:
    """A function, ready to be called. With `seeded`, ordinary random code draws by element."""

    def __init__(self, fn: Callable[..., Any], seeded: bool) -> None:
        self._fn, self.declaration = undeclared(fn)
        self.is_seeded = seeded
        self._generators = generators(self._fn) if seeded else []
        self._rng_by_name = self.declaration.rng and "rng" in inspect.signature(self._fn).parameters

    def call(self, arguments: Sequence[Tree], key: int, rng: Any = None) -> Any:
        """The raw result. An element's failure is a `DataError`, the machine's a `RunError`."""
        attempt = 0
        while True:
            attempt += 1
            try:
                return self.call_once(arguments, key, rng)
            except (Exception, SystemExit) as error:
                if not is_outage(error):
                    raise DataError(described(error)) from None
                if attempt == _TRIES:
                    raise RunError(
                        f"the function failed {_TRIES} times with {described(error)}"
                    ) from None
            time.sleep(0.05 * attempt)

    def call_once(self, arguments: Sequence[Tree], key: int, rng: Any = None) -> Any:
        if self.is_seeded:
            _seed(self._generators, key)
        with drawing(key):
            if not self.declaration.rng:
                return self._fn(*arguments)
            rng = np.random.default_rng(keys.derive(key, 1)) if rng is None else rng()
            return self._fn(*arguments, rng=rng) if self._rng_by_name else self._fn(*arguments, rng)


def _seed(held: list[Any], key: int) -> None:
    random.seed(key)
    np.random.seed(divmod(key, 1 << 32))
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.manual_seed(key)
    for index, generator in enumerate(held):
        own = keys.derive(key, 2, index)
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own).state
        elif hasattr(generator, "manual_seed"):
            generator.manual_seed(own)
        else:
            generator.seed(own if isinstance(generator, random.Random) else divmod(own, 1 << 32))


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Gives the program its own global random state back after seeded calls."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch is not None:
            torch.set_rng_state(states[2])
