"""`@fl.function`: what a Python function wants and promises."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feedline.elements.spec import as_spec
from feedline.elements.tree import Tree
from feedline.graph.arguments import expected


@dataclass(frozen=True)
class Declaration:
    rng: bool = False
    batched: bool = False
    thread_safe: bool = False
    pure: bool = False
    element_spec: Tree = None


def function(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    rng: bool = False,
    batched: bool = False,
    thread_safe: bool = False,
    pure: bool = False,
    element_spec: Any = None,
) -> Any:
    """Declares what a Python function wants and promises.

    rng: it takes a further argument `rng`, a NumPy Generator seeded for each element.
    batched: it takes and returns many elements at once, along a leading axis.
    thread_safe: it may run on several threads of this process, rather than on worker processes.
    pure: its result depends on its arguments alone.
    element_spec: the spec of its result, which is otherwise learned from the first element.
    """
    spec = None if element_spec is None else as_spec(element_spec)

    def declare(plain: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(plain):
            raise expected("fl.function to get a callable, and all else by keyword", plain)

        @functools.wraps(plain, updated=())
        def declared(*args: Any, **kwargs: Any) -> Any:
            return plain(*args, **kwargs)

        declared.__dict__["feedline"] = Declaration(rng, batched, thread_safe, pure, spec)
        return declared

    return declare if fn is None else declare(fn)


def undeclared(fn: Callable[..., Any]) -> tuple[Callable[..., Any], Declaration]:
    """The function as it was written, and its declaration."""
    if isinstance(fn, functools.partial):
        inner, declaration = undeclared(fn.func)
        return functools.partial(inner, *fn.args, **fn.keywords), declaration
    found = getattr(fn, "feedline", None)
    if not isinstance(found, Declaration):
        return fn, Declaration()
    inner = getattr(fn, "__wrapped__", fn)
    is_ours = getattr(getattr(fn, "__code__", None), "co_filename", "") == __file__
    return inner if is_ours and not hasattr(fn, "__self__") else fn, found
