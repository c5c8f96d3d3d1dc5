"""A Python function that is declared pure, with its results going through the automatic cache."""

import functools
import secrets
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import msgpack

from feedline.elements.columns import Column
from feedline.elements.tree import Tree, as_arguments, leaves, map_tree, rebuild
from feedline.expr.outcome import Outcome
from feedline.graph.costly import CostlyWork, Source
from feedline.graph.fingerprint import digest
from feedline.python.opaque import Opaque

_tokens: dict[int, str] = {}


def _token(fn: Callable[..., Any]) -> Any:
    """Equal only for this very function, as its digest cannot see all that it refers to."""
    if isinstance(fn, functools.partial):
        try:
            return [_token(fn.func), msgpack.packb([list(fn.args), fn.keywords], strict_types=True)]
        except (TypeError, ValueError, OverflowError):
            pass
    if id(fn) not in _tokens:
        weakref.finalize(fn, _tokens.pop, id(fn), None)
    return _tokens.setdefault(id(fn), secrets.token_hex(16))


class CachedOpaque(Opaque):
    def __init__(self, plain: Opaque, input_spec: Tree, source: Source) -> None:
        vars(self).update(vars(plain))
        function = digest([_token(self._fn), self.identity(), repr(input_spec), repr(self.spec)])
        self._about, self._parameters = (function, source), as_arguments(input_spec)

    def evaluate(self, arguments: tuple[Tree, ...], rows: int, *more: Any, **named: Any) -> Outcome:
        def step(columns: Sequence[Column], rows: int) -> Outcome:
            return Opaque.evaluate(self, rebuild(self._parameters, columns), rows, *more, **named)

        in_order = map_tree(lambda _, column: column, self._parameters, arguments)
        return CostlyWork(*self._about, step, step, time.perf_counter)(leaves(in_order), rows)
