"""What can be told about a Python function without calling it."""

import dis
import functools
import hashlib
import random
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import msgpack
import numpy as np

_DEPTH = 8
_SEARCHED_ITEMS = 256  # a larger container holds data, not functions or generators
_CHANGING_METHODS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popleft"}
    | {"popitem", "put", "put_nowait", "remove", "setdefault", "update", "write"}
)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


@functools.cache
def _library_folders() -> tuple[str, ...]:
    ours = str(Path(__file__).parents[1])
    folders = [
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        ours,
    ]
    return (*(str(Path(folder) / "_")[:-1] for folder in folders), "<frozen")


def is_users_file(path: str | None) -> bool:
    """Whether a source file is the user's own, which may be edited, and not an installed one."""
    return path is not None and not path.startswith(_library_folders())


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _captured(fn: FunctionType) -> dict[str, Any]:
    names = (name for code in _codes(fn.__code__) for name in code.co_names)
    found = {name: fn.__globals__[name] for name in names if name in fn.__globals__}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return found


def _members(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        if not is_users_file(value.__code__.co_filename):
            return [getattr(value, "__wrapped__", None)]
        return [*_captured(value).values(), value.__defaults__, value.__kwdefaults__]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return list(items) if len(items) <= _SEARCHED_ITEMS else []
    if isinstance(value, type):
        return [member for member in vars(value).values() if isinstance(member, FunctionType)]
    if isinstance(value, ModuleType):
        return []
    return (
        [type(value), *vars(value).values()]
        if hasattr(value, "__dict__")
        else [getattr(value, "__self__", None)]
    )


def reachable(fn: Callable[..., Any]) -> list[Any]:
    """The function and what it refers to, through the user's own code and objects."""
    found: dict[int, Any] = {}
    pending = deque([(fn, 0)])
    while pending:
        value, depth = pending.popleft()
        if id(value) not in found:
            found[id(value)] = value
            if depth < _DEPTH:
                pending.extend((member, depth + 1) for member in _members(value))
    return list(found.values())


def users_functions(fn: Callable[..., Any]) -> list[FunctionType]:
    found = (value for value in reachable(fn) if isinstance(value, FunctionType))
    return [value for value in found if is_users_file(value.__code__.co_filename)]


def users_modules(fn: Callable[..., Any]) -> set[ModuleType]:
    """The imported modules in which its code was written."""
    names = {value.__module__ for value in users_functions(fn)} - {"__main__"}
    return {sys.modules[name] for name in names if name in sys.modules}


def generators(fn: Callable[..., Any]) -> list[Any]:
    """The random generators that it holds on to."""
    found = (value for value in reachable(fn) if isinstance(value, _GENERATORS))
    return [value for value in found if not isinstance(value, random.SystemRandom)]


def mentions_random(fn: Callable[..., Any]) -> bool:
    codes = (code for value in users_functions(fn) for code in _codes(value.__code__))
    return any("rand" in name for code in codes for name in code.co_names) or bool(generators(fn))


def changed_state(fn: Callable[..., Any]) -> str | None:
    """The name of something outside the function that it evidently changes, if there is one."""
    if (
        isinstance(getattr(fn, "__self__", None), list | dict | set | deque)
        and fn.__name__ in _CHANGING_METHODS
    ):
        return fn.__name__
    for value in users_functions(fn):
        if value.__name__ not in ("__init__", "__post_init__", "__setstate__") and (
            name := _changed_by(value)
        ):
            return name
    return None


def _changed_by(fn: FunctionType) -> str | None:
    captured = {k: v for k, v in _captured(fn).items() if not isinstance(v, ModuleType | type)}
    for name, value in captured.items():
        if isinstance(value, Iterator):
            return name
    outside = {*captured, "self"}
    for code in _codes(fn.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            name = (
                step.argval[-1] if isinstance(step.argval, tuple) and step.argval else step.argval
            )
            if step.opname == "STORE_GLOBAL" or (
                step.opname == "STORE_DEREF" and name in fn.__code__.co_freevars
            ):
                return str(name)
            loads = step.opname.startswith(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST"))
            if loads and name in outside and _changes_what_is_loaded(steps[index + 1 : index + 6]):
                return str(name)
    return None


def _changes_what_is_loaded(following: list[dis.Instruction]) -> bool:
    """`x.append(...)`, `x.a = ...`, `x.a += ...`, `x[k] = ...` or `x[k] += ...`, also on `x.b`."""
    while following and following[0].opname in ("LOAD_ATTR", "LOAD_METHOD"):
        if following[0].argval in _CHANGING_METHODS:
            return True
        following = following[1:]
    names = [step.opname for step in following]
    return (
        names[:1] == ["STORE_ATTR"]
        or names[:2] == ["COPY", "LOAD_ATTR"]
        or names[1:2] == ["STORE_SUBSCR"]
        or names[1:3] == ["COPY", "COPY"]
    )


def code_digest(fn: Callable[..., Any]) -> str:
    """Changes with the function's code and with the plain values that it refers to."""
    with_values = changed_state(fn) is None
    digest = hashlib.sha256()
    for value in reachable(fn):
        if isinstance(value, FunctionType) and is_users_file(value.__code__.co_filename):
            for code in _codes(value.__code__):
                constants = [
                    sorted(map(repr, c)) if isinstance(c, frozenset) else c
                    for c in code.co_consts
                    if not isinstance(c, CodeType)
                ]
                digest.update(code.co_code + ascii((constants, code.co_names)).encode())
        elif callable(value):
            digest.update(ascii(getattr(value, "__name__", "")).encode())
        elif with_values:
            digest.update(_plain_bytes(value))
    return digest.hexdigest()[:32]


def _plain_bytes(value: Any) -> bytes:
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return value.tobytes()
    try:
        return bytes(msgpack.packb(value))
    except (TypeError, ValueError, OverflowError):
        return b""
