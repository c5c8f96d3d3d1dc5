"""Resumes a mixture under other weights or inputs.

The old weights hold for every draw that the steps downstream had already taken in, so their
buffers come back as they were. The new ones hold from there on.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from feedline.elements.block import Block
from feedline.graph.arguments import INT64_MAX
from feedline.graph.context import Context, Endings, Era, cursor_of
from feedline.graph.node import INFINITE, Node, Transform
from feedline.graph.scope import Scope
from feedline.operators.batching import Batching
from feedline.operators.mixing import SampleFromDatasets
from feedline.operators.rowwise import RowWise
from feedline.runtime.places.evening import Rounds, evened
from feedline.runtime.places.place import Place
from feedline.runtime.worker import check_cancelled
from feedline_wire import CheckpointError

_GRAIN = 64  # draws; a replay finds how many were taken in to within this


def mixture_under(root: Node) -> tuple[SampleFromDatasets, list[Node]] | None:
    """The mixture that the plan passes over exactly once, and the steps after it."""
    steps: list[Node] = []
    while isinstance(root, Transform) and len(root.inputs) == 1:
        if root.op == "repeat" or root.fixes_input or (root.only_reorders and root.indexed):
            return None
        steps += root.parts
        root = root.input
    return (root, steps) if isinstance(root, SampleFromDatasets) else None


def remixed(
    root: Node, scope: Scope, seed: int, place: Place, weights: Sequence[float], gone: set[int]
) -> Place:
    """The place under the old `weights`, made ready for this plan. Inputs in `gone` are no more."""
    found = mixture_under(root)
    assert found is not None
    mixture, steps = found
    if gone and place.endings is None:
        raise CheckpointError(
            f"input {min(gone)} of the mixture changed or is gone, but the checkpoint had no room "
            "to tell which inputs ran out; keep it with the weight 0, and add new ones at the end"
        )
    endings = place.endings or ()
    eras = tuple(
        _without(gone, era, endings) for era in (*place.eras, Era(INT64_MAX, tuple(weights), ()))
    )
    replay = _Replay(scope, seed, replace(place, eras=eras), mixture)
    draws = place.position
    for step in steps:
        if isinstance(step, Batching):
            draws *= step.batch_size
        elif not (isinstance(step, RowWise) or step.only_tunes or step.does_nothing):
            if gone:
                raise CheckpointError(
                    f"input {min(gone)} of the mixture changed or is gone, but {step.label} needs "
                    "it to be rebuilt; keep it with the weight 0, and add new inputs at the end"
                )
            draws = replay.draws_for(root)
            break
    else:
        sources = zip(mixture.datasets, weights, strict=False)
        if not any(weight and source.cardinality == INFINITE for source, weight in sources):
            replay.draws_for(root)
    # Rows of further inputs would be drawn into batches that were already taken, and be lost.
    if replay.ran_out_at is not None and replay.ran_out_at < draws:
        raise CheckpointError(
            "the checkpoint's mixture had run out, so further inputs cannot join its epoch; read "
            "the new mixture from the start of the next epoch"
        )
    until = max([draws, *(era.until for era in place.eras)])
    # Endings that a run met while it read ahead would not come about under the new weights.
    eras = tuple(
        era._replace(until=min(era.until, until), endings=_before(until, era.endings))
        for era in eras
    )
    kept = place.endings and _before(until, (each for each in endings if each[0] not in gone))
    return replace(place, eras=eras, endings=kept)


def _without(gone: set[int], era: Era, endings: Endings) -> Era:
    """An index that the era has lost already now stands for a later input, which it never had."""
    lost = (each for each in endings if each[0] in gone and each[0] not in era.gone)
    return era._replace(
        gone=tuple(sorted({*era.gone, *gone})), endings=tuple(sorted([*era.endings, *lost]))
    )


def _before(until: int, endings: Iterable[tuple[int, int]]) -> Endings:
    return tuple((index, draw) for index, draw in endings if draw < until)


class _Replay(Context):
    """Runs on one thread, so that nothing reads ahead, and watches how far the mixture gets."""

    def __init__(self, scope: Scope, seed: int, place: Place, mixture: Node) -> None:
        super().__init__(scope, seed, place.epoch, eras=place.eras)
        self._start, self._mixture, self._reached = place, mixture, [0]
        self._past_the_end: list[int] = []

    @property
    def ran_out_at(self) -> int | None:
        """The first draw that the old weights had no input left for, if one was made."""
        return min(self._past_the_end, default=None)

    def check_cancelled(self) -> None:
        check_cancelled()

    def open(self, node: Node, cursor: Sequence[Any] | None = None) -> Iterator[Block]:
        blocks = super().open(node, cursor)
        return self._watched(blocks) if node is self._mixture else blocks

    def _watched(self, blocks: Iterator[Block]) -> Iterator[Block]:
        for block in blocks:
            position = SampleFromDatasets.position_of(cursor_of(block))
            _, inputs = cursor_of(block).state
            weighted = zip(self.eras[-1].weights, inputs, strict=False)
            if len(inputs) >= len(self.eras[-1].weights) and all(
                ended or not weight for weight, (_, ended) in weighted
            ):
                self._past_the_end.append(position)
            for piece in block.cut_at(*range(-position % _GRAIN, len(block), _GRAIN)):
                position += len(piece)
                self._reached[0] = position + -position % _GRAIN
                yield piece

    def draws_for(self, root: Node) -> int:
        """The draws that the elements up to and including the next one need."""
        position = self._start.cursor_position
        for block in self.open(evened(root, Rounds(1, 0, ())), self._start.cursor):
            position += len(block)
            if position > self._start.position:
                break
        return self._reached[0]
