"""What every family of `Dataset` methods builds on."""

from collections.abc import Mapping
from typing import Any, Self

from feedline.api.plan import Plan
from feedline.graph.node import OPERATORS, Node, build
from feedline.graph.options import Options
from feedline.graph.scope import Scope, current_scope
from feedline.remembering import cached_property


class DatasetBase:
    def __init__(self, node: Node, options: Mapping[str, Any] | None = None) -> None:
        self.node = node
        self._options = dict(options or {})
        self._scope: Scope = current_scope()

    @cached_property
    def plan(self) -> Plan:
        """The optimized pipeline."""
        return Plan(self.node, Options(**self._options), self._scope)

    @classmethod
    def _source(cls, op: str, /, **arguments: Any) -> Self:
        return cls(build(op, None, arguments), _options_among(arguments))

    @classmethod
    def _reading(cls, op: str, parameters: Mapping[str, Any]) -> Self:
        """A source of files, from the `locals()` of its method."""
        return cls._source(op, **{key: parameters[key] for key in OPERATORS[op].declared()})

    def _then(self, op: str, /, **arguments: Any) -> Self:
        return self._with(
            build(op, self.node, arguments), _options_among(arguments) | self._options
        )

    def _with(self, node: Node, options: Mapping[str, Any]) -> Self:
        derived = type(self)(node, options)
        derived._scope = self._scope
        return derived


def _options_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The options of the datasets that a step joins. Where two differ, the earlier one's count."""
    options: dict[str, Any] = {}
    pending = [arguments.get(key) for key in ("choice_dataset", "datasets", "dataset")]
    while pending:
        value = pending.pop()
        if isinstance(value, DatasetBase):
            options |= value._options
        elif isinstance(value, list | tuple | dict):
            pending += value.values() if isinstance(value, dict) else value
    return options
