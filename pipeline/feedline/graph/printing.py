"""A plan as text: a line a step, with other inputs indented above the step that joins them."""

from typing import Any

import numpy as np

from feedline.graph.node import Node, Transform

_SHOWN_ITEMS = 6


def plan_lines(root: Node, numbered: bool = False) -> list[str]:
    chain = [root]
    while isinstance(chain[-1], Transform):
        chain.append(chain[-1].input)
    lines = []
    for node in reversed(chain):
        for other in node.inputs[isinstance(node, Transform) :]:
            first, *rest = plan_lines(other, numbered)
            lines += [f"+ {first}", *(f"| {line}" for line in rest)]
        lines.append(f"{node.number}. " * numbered + describe(node))
    return lines


def describe(node: Node) -> str:
    workers = getattr(node, "workers", 1)
    return _call(node) + ("" if workers == 1 else f" [workers={workers}]")


def _call(node: Node) -> str:
    if node.parts != (node,):
        shown = [_call(part) for part in node.parts]
    else:
        shown = [f"{key}={_brief(value)}" for key, value in node.arguments().items()]
    return f"{node.op}({', '.join(shown)})"


def _brief(value: Any) -> str:
    if isinstance(value, Node):
        return "<dataset>"
    if isinstance(value, np.ndarray):
        return f"<{value.dtype}{list(value.shape)}>"
    if isinstance(value, np.generic):
        return str(value)
    if isinstance(value, dict | list | tuple):
        shown = list(value)[:_SHOWN_ITEMS]
        items = (
            [f"{key!r}: {_brief(value[key])}" for key in shown]
            if isinstance(value, dict)
            else [*map(_brief, shown)]
        )
        more = [f"... {len(value)} in all"] * (len(value) > _SHOWN_ITEMS)
        start, end = "{}" if isinstance(value, dict) else "[]" if isinstance(value, list) else "()"
        return start + ", ".join(items + more) + end
    return str(value.text) if hasattr(value, "text") else f"{value!r:.120}"
