"""Digests of what decides a pipeline's output. Names and tuning are left out."""

import hashlib
from collections.abc import Container
from typing import Any, NamedTuple

import msgpack

from feedline.graph.codec import encode
from feedline.graph.node import Node, Transform


class StepPrint(NamedTuple):
    label: str
    arguments: str
    data: str


def digest(value: Any, length: int = 32) -> str:
    """A hex digest of anything that msgpack can hold."""
    return hashlib.sha256(msgpack.packb(value, unicode_errors="surrogatepass")).hexdigest()[:length]


def step_prints(root: Node, without: Container[Node] = ()) -> list[StepPrint]:
    """One for each step that has a bearing on the output, as they stand in the spec.

    The steps in `without` are left out, with all that is upstream of them.
    """
    prints: list[StepPrint] = []
    pending = [root]

    def identity(value: Any) -> Any:
        if isinstance(value, Node):
            pending.append(value)
            return "dataset"
        return value.identity() if hasattr(value, "identity") else value.to_spec()

    while pending:
        if (node := pending.pop()) in without:
            continue
        if isinstance(node, Transform):
            pending.append(node.input)
        if not node.only_tunes:
            declared = node.declared()
            given = {
                k: v for k, v in node.arguments().items() if declared[k].metadata["changes_result"]
            }
            arguments = digest([node.op, encode(given, True, identity)])
            prints.append(StepPrint(node.label, arguments, digest(node.data_identity())))
    return prints[::-1]
