from feedline.graph.node import Node
from feedline.operators.passing import Prefetch
from feedline.optimizer.setting import Setting


def inject_prefetch(node: Node, setting: Setting) -> Node | None:
    """Has the pipeline work while its reader does.

    Before: a plan that does not end in `prefetch`.

    After: one that does.

    Safe: a prefetch changes only when elements are made. A user's own is left as it is.
    """
    if not setting.is_root or setting.is_nested or isinstance(node, Prefetch):
        return None
    return Prefetch(input=node, number=max(step.number for step in node.walk()) + 1)
