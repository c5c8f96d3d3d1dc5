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
_STORES = (
    ("STORE_ATTR", 0),
    ("STORE_SUBSCR", 1),
    ("DELETE_SUBSCR", 1),
    ("STORE_SLICE", 2),
)
_AUGMENTS = (
    (("COPY", 0), ("LOAD_ATTR", 1)),
    (("COPY", 1), ("COPY", 2)),
    (("COPY", 2), ("COPY", 3)),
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


@functools.lru_cache(1024)
def _global_names(code: CodeType) -> list[str]:
    """`co_names` has attributes too, which may be spelled like an unrelated global."""
    steps = (step for inner in _codes(code) for step in dis.get_instructions(inner))
    return [step.argval for step in steps if step.opname.endswith(("_GLOBAL", "LOAD_NAME"))]


def _captured(fn: FunctionType) -> dict[str, Any]:
    names = _global_names(fn.__code__)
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
    torch = sys.modules.get("torch")
    kinds = (*_GENERATORS, torch.Generator) if torch else _GENERATORS
    found = (value for value in reachable(fn) if isinstance(value, kinds))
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
    partials = [value for value in reachable(fn) if isinstance(value, functools.partial)]
    for value in users_functions(fn):
        if value.__name__ not in ("__init__", "__post_init__", "__setstate__") and (
            name := _changed_by(value, _kept_parameters(value, partials))
        ):
            return name
    return None


def _kept_parameters(fn: FunctionType, partials: list[functools.partial[Any]]) -> set[str]:
    """The parameters that get the same object in every call: a default, or a partial's value."""
    names = fn.__code__.co_varnames[: fn.__code__.co_argcount]
    values = dict(zip(names[::-1], (fn.__defaults__ or ())[::-1], strict=False))
    values |= fn.__kwdefaults__ or {}
    for each in partials:
        if each.func is fn:
            values |= dict(zip(names, each.args, strict=False)) | each.keywords
    rebound = {step.argval for step in dis.get_instructions(fn) if step.opname == "STORE_FAST"}
    return {name for name, value in values.items() if value is not None} - rebound


def _changed_by(fn: FunctionType, kept: set[str]) -> str | None:
    captured = {k: v for k, v in _captured(fn).items() if not isinstance(v, ModuleType)}
    for name, value in captured.items():
        if isinstance(value, Iterator):
            return name
    outside = {*captured, *kept, "self", *({"cls"} & {*fn.__code__.co_varnames[:1]})}
    for code in _codes(fn.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            if step.opname == "STORE_GLOBAL" or (
                step.opname == "STORE_DEREF" and step.argval in fn.__code__.co_freevars
            ):
                return str(step.argval)
            for above, name in enumerate(reversed(_loaded_by(step))):
                following = (steps[later] for later in range(index + 1, len(steps)))
                is_class = name == "cls" or isinstance(captured.get(name), type)
                if name in outside and _changes_what_is_loaded(following, above, is_class):
                    return name
    return None


def _loaded_by(step: dis.Instruction) -> tuple[str, ...]:
    if step.opname == "STORE_FAST_LOAD_FAST":
        return (step.argval[1],)
    if not step.opname.startswith(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")):
        return ()
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _changes_what_is_loaded(steps: Iterator[dis.Instruction], above: int, is_class: bool) -> bool:
    """`x.append(...)`, `x.a = ...`, `x[k] += ...` and the like, also on `x.b` and `x[j]`.

    It follows the value on the stack, where `above` other values lie on top of it.
    """
    previous = ("", 0)
    for step in steps:
        here = step.opname, above
        if step.opname in ("COPY", "SWAP") and step.argval > above + 1:
            break  # the target lies below it, as in `row[x] += 1`
        # An augmented assignment starts by copying its target.
        if here in _STORES or (previous, here) in _AUGMENTS:
            return True
        previous = here
        if here in (("LOAD_ATTR", 0), ("LOAD_METHOD", 0)):
            if step.argval in _CHANGING_METHODS and not is_class:
                return True
            is_class = False
        elif here == ("BINARY_SUBSCR", 1):
            above = 0
        elif (above := above + dis.stack_effect(step.opcode, step.arg)) <= 0:
            break
    return False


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
