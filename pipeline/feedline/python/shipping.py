"""Pickles a function for a worker process."""

import functools
import io
import linecache
import marshal
import threading
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle

from feedline.python import inspection
from feedline.python.workers import Parcel

_registering = threading.Lock()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the file name from tracebacks
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def parcel_of(fn: Callable[..., Any]) -> Parcel | None:
    """The user's own code goes by value, so that workers see it as it is in this process."""
    files = {each.__code__.co_filename for each in inspection.users_functions(fn)}
    # A notebook's cells are in no file; they are in this cache, with no modification time.
    cells = {
        name: entry for name in files if (entry := linecache.cache.get(name, ()))[1:2] == (None,)
    }
    with _registering:
        registered = cloudpickle.list_registry_pickle_by_value()
        modules = [m for m in inspection.users_modules(fn) if m.__name__ not in registered]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            pickled = io.BytesIO()
            _Pickler(pickled).dump(functools.partial(_unpacked, fn, cells))
            return Parcel(pickled.getvalue())
        except Exception:  # objects may raise anything when they are pickled
            return None
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


def _unpacked(fn: Callable[..., Any], cells: dict[str, Any]) -> Callable[..., Any]:
    linecache.cache.update(cells)
    return fn
