from feedline.graph.node import Node
from feedline.operators.passing import Prefetch


def inject_prefetch(root: Node) -> Node | None:
    """Ends the plan with a prefetch, unless the user did, so it works while the reader does."""
    return None if isinstance(root, Prefetch) else Prefetch(input=root, number=root.number + 1)
