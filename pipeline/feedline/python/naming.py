"""Functions by name, `module:function`: the only way that Python code reaches a server."""

import functools
import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from feedline.graph.arguments import expected
from feedline.graph.node import suggestion
from feedline.graph.scope import current_scope
from feedline.python.inspection import is_users_file
from feedline_wire import AccessError, SpecError

HOW_TO_TRAVEL = (
    "define it at the top level of an importable module (give its settings with "
    "functools.partial and keywords), and start the server with `--functions MODULE`"
)


@dataclass(frozen=True)
class Name:
    module: str
    function: str
    kwargs: dict[str, Any]
    source: bytes | None = None
    """On a server, the module's text when the pipeline was registered, which its workers run."""

    def load(self) -> Callable[..., Any]:
        module = (
            importlib.import_module(self.module)
            if self.source is None
            else _module_from(self.module, self.source)
        )
        fn = vars(module).get(self.function)
        if not callable(fn):
            known = [
                key for key, value in vars(module).items() if _is_offered(key, value, self.module)
            ]
            raise SpecError(
                f"{self.module} has no function {self.function!r}; "
                f"{suggestion(self.function, known)}"
            )
        return functools.partial(fn, **self.kwargs) if self.kwargs else fn

    def to_spec(self) -> dict[str, Any]:
        return {"call": f"{self.module}:{self.function}"} | (
            {"kwargs": self.kwargs} if self.kwargs else {}
        )


def _is_offered(key: str, value: Any, module: str) -> bool:
    """Whether the module defines this itself, in public, and did not merely import it."""
    defined_in = getattr(
        value.func if isinstance(value, functools.partial) else value, "__module__", None
    )
    return callable(value) and not key.startswith("_") and defined_in == module


@functools.lru_cache(maxsize=64)
def _module_from(name: str, source: bytes) -> ModuleType:
    """A module of its own for each version of the text, so that older pipelines keep theirs."""
    found = importlib.util.find_spec(name)
    if found is None:
        raise ModuleNotFoundError(f"No module named {name!r}")
    module, imported = importlib.util.module_from_spec(found), sys.modules.get(name)
    sys.modules[name] = module  # dataclasses look for it there
    try:
        exec(compile(source, found.origin or name, "exec", dont_inherit=True), vars(module))
    finally:  # a server inside a notebook must leave the user's own import as it is
        if imported is None:
            del sys.modules[name]
        else:
            sys.modules[name] = imported
    return module


def resolve(form: dict[str, Any]) -> tuple[Name, Callable[..., Any]]:
    """The function that `{"call": ..., "kwargs": ...}` names, if the current scope allows it."""
    call, kwargs = form.get("call"), form.get("kwargs", {})
    module, _, function = str(call).partition(":")
    words = [*module.split("."), function]
    if (
        form.keys() - {"call", "kwargs"}
        or not isinstance(kwargs, dict)
        or not all(map(str.isidentifier, words))
    ):
        raise expected('{"call": "package.module:function", "kwargs": {...}}', form)
    scope = current_scope()
    if scope.functions is not None and module not in scope.functions:
        raise AccessError(
            f"the module {module!r} is not allowed; start the server with `--functions {module}`"
        )
    try:
        name = Name(
            module, function, kwargs, None if scope.functions is None else _pinned_source(module)
        )
        fn = name.load()
    except SpecError:
        raise
    except (Exception, SystemExit) as error:
        raise SpecError(f"importing {module} failed: {type(error).__name__}: {error}") from error
    if scope.functions is not None and not _is_offered(function, fn.func if kwargs else fn, module):  # type: ignore[attr-defined]
        raise AccessError(
            f"{call} is private, or only imported there; define a public function in {module}"
        )
    return name, fn


def _pinned_source(module: str) -> bytes | None:
    importlib.invalidate_caches()
    found = importlib.util.find_spec(module)
    origin = found.origin if found else None
    if origin is None or not origin.endswith(".py"):
        return None
    source = Path(origin).read_bytes()
    digest = hashlib.sha256(source).hexdigest()
    if current_scope().pin(f"code:{module}", lambda: digest) != digest:
        raise SpecError(
            f"{module} was edited after this pipeline was registered; register it again"
        )
    return source if is_users_file(origin) else None


def name_of(fn: Callable[..., Any]) -> Name | None:
    """The name by which another process can import this very function, if it has one."""
    kwargs: dict[str, Any] = {}
    if isinstance(fn, functools.partial) and not fn.args:
        kwargs, fn = fn.keywords, fn.func
    module = getattr(fn, "__module__", None) or "__main__"
    function = getattr(fn, "__qualname__", "")
    is_there = module != "__main__" and getattr(sys.modules.get(module), function, None) is fn
    return Name(module, function, kwargs) if is_there else None
