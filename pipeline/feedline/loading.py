"""Heavy libraries and kernels, imported on first use and by one thread at a time.

Two threads that enter a package with circular imports at once can each see the other's half-made
modules. So write `pa = lazy("pyarrow")` at the top of a file, not an import inside a function.
"""

import importlib
import threading
from types import ModuleType
from typing import Any

from feedline_wire import SpecError

_importing = threading.RLock()
_compiling = threading.RLock()  # kernels take seconds at first, which no library should wait for
_loaded: dict[str, ModuleType] = {}


def load(name: str, extra: str | None = None) -> Any:
    """A module. `extra` names the optional part of Feedline that installs it."""
    if name not in _loaded:
        if is_kernel := name.startswith("feedline."):
            load("numba")
        with _compiling if is_kernel else _importing:
            try:
                _loaded[name] = importlib.import_module(name)
            except ModuleNotFoundError as error:
                if extra is None:
                    raise
                raise SpecError(
                    f"{error}; install it with: pip install 'feedline[{extra}]'"
                ) from None
    return _loaded[name]


def is_loaded(name: str) -> bool:
    return name in _loaded


class _Lazy:
    def __init__(self, name: str, extra: str | None) -> None:
        self.__module_named = name, extra

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # asked by tools that look through a module's globals
            raise AttributeError(attribute)
        vars(self)[attribute] = value = getattr(load(*self.__module_named), attribute)
        return value


def lazy(name: str, extra: str | None = None) -> Any:
    """Stands for a module, which is loaded when one of its names is first used."""
    return _Lazy(name, extra)
