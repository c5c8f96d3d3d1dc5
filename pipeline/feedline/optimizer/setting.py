"""What a rule must know of the plan around a step."""

from dataclasses import dataclass, field, replace

from feedline.graph.node import Node
from feedline.graph.options import Options
from feedline.operators.batching import Batching, Unbatch
from feedline.operators.bucketing import BucketBySequenceLength
from feedline.operators.nested.inner import Flattening
from feedline.operators.nested.windows import Window
from feedline.operators.rebatching import Rebatch

_MAKE_BATCHES = Batching | Rebatch | BucketBySequenceLength


@dataclass(frozen=True)
class Setting:
    options: Options
    is_nested: bool = False
    """The plan is a dataset that a function gave. It runs on one thread."""
    consumer: Node | None = None
    """The next step, as it was before the rule's pass."""
    may_spare_failures: bool = True
    """A failure here ends the stream, so that of a value which nothing reads may be left out."""
    is_shuffled_later: bool = False
    is_split_later: bool = False
    in_last_batches: bool = False
    """Its elements are batches that ranks may cut smaller. Where depends on the steps' order."""
    is_cached_later: bool = field(default=False, repr=False)  # the repr is in checkpoints

    @property
    def is_root(self) -> bool:
        return self.consumer is None

    @property
    def ends_at_failure(self) -> bool:
        """Whether nothing that comes after a failure here can reach the reader."""
        return self.may_spare_failures and not self.is_shuffled_later


def settings_of(steps: list[Node], last: Setting) -> dict[Node, Setting]:
    """The setting of each step of a plan, given in the order of `walk`, and that of the last."""
    batched: set[Node] = set()
    for node in steps:
        is_kept = not isinstance(node, Unbatch) and not batched.isdisjoint(node.inputs)
        if is_kept or _makes_batches(node):
            batched.add(node)
    cut = set() if last.is_nested else {steps[-1]}
    settings = {steps[-1]: replace(last, in_last_batches=steps[-1] in cut & batched)}
    for node in reversed(steps):
        own = settings[node]
        for source in node.inputs:
            if node in cut and not _makes_batches(node) and not isinstance(node, Unbatch):
                cut.add(source)
            # A step that several read gets the strictest of their settings.
            known = settings.get(source, own)
            settings[source] = Setting(
                own.options,
                own.is_nested,
                node,
                own.may_spare_failures
                and known.may_spare_failures
                and not _outlives_failures(node),
                own.is_shuffled_later
                or known.is_shuffled_later
                or any(part.only_reorders for part in node.parts),
                own.is_split_later or known.is_split_later or node.op == "split",
                source in cut and source in batched,
                own.is_cached_later or known.is_cached_later or node.op == "cache",
            )
    return settings


def _outlives_failures(node: Node) -> bool:
    """Whether it drops failures, or stores them for pipelines that may."""
    if isinstance(node, Window):  # a failure in a slot that no window has is never seen
        return node.stride > 1 or (node.shift or 0) > node.size
    return node.op in ("ignore_errors", "snapshot")


def _makes_batches(node: Node) -> bool:
    if isinstance(node, Flattening):
        return node.ends_in_batching
    return isinstance(node.parts[-1], _MAKE_BATCHES)
