"""Checkpoints: a position in one stream, with a cursor as a short cut to it."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgpack

from feedline.elements.block import Cursor
from feedline.graph.arguments import INT64_MAX
from feedline.graph.fingerprint import StepPrint, digest
from feedline_wire import CheckpointError

VERSION = 1
_LARGEST_CURSOR = 1 << 13  # characters; a checkpoint is valid without one, only slower to resume
_MARK = 4  # hex digits that tell which step changed


@dataclass(frozen=True)
class Place:
    """Where a run starts. Its plan is opened at `cursor`, which lies at or before `position`."""

    epoch: int
    position: int = 0
    cursor: Cursor = Cursor()
    cursor_position: int = 0


class Checkpoints:
    """Writes and reads the checkpoints of one plan."""

    def __init__(self, prints: Sequence[StepPrint], seed: int, layout: Any) -> None:
        """`layout` stands for the optimized plan: a cursor is of use under the same one only."""
        self._prints, self._seed, self._layout = prints, seed, layout
        self.fingerprint = digest([[step[1:] for step in prints], seed])

    def _marks(self) -> str:
        return "".join(step.arguments[:_MARK] + step.data[:_MARK] for step in self._prints[:256])

    def _seal(self, epoch: int, position: Any, packed: Any) -> str:
        return digest([self.fingerprint, self._layout, epoch, position, packed], 16)

    def write(self, place: Place) -> dict[str, Any]:
        state = {
            "version": VERSION,
            "fingerprint": self.fingerprint,
            "steps": self._marks(),
            "seed": self._seed,
            "epoch": place.epoch,
            "position": place.position,
        }
        packed = base64.b64encode(
            zlib.compress(msgpack.packb(place.cursor, default=_plain), 1)
        ).decode()
        if place.cursor_position and len(packed) <= _LARGEST_CURSOR:
            seal = self._seal(place.epoch, place.cursor_position, packed)
            state["cursor"] = {"position": place.cursor_position, "data": packed, "seal": seal}
        return state

    def read(self, state: Any) -> Place:
        if not isinstance(state, dict) or not isinstance(state.get("fingerprint"), str):
            raise CheckpointError(f"expected what state_dict() gave, found {state!r:.80}")
        if state.get("version") != VERSION:
            raise CheckpointError(
                f"the checkpoint has version {state.get('version')!r:.20}, but this release reads "
                f"version {VERSION}"
            )
        if state["fingerprint"] != self.fingerprint:
            raise CheckpointError(f"the checkpoint is of another stream: {self._difference(state)}")
        epoch, position = _count(state, "epoch"), _count(state, "position")
        short_cut = state.get("cursor")
        if not isinstance(short_cut, dict):
            return Place(epoch, position)
        at, packed = _count(short_cut, "position"), str(short_cut.get("data"))
        if (
            at > position
            or len(packed) > _LARGEST_CURSOR
            or short_cut.get("seal") != self._seal(epoch, at, packed)
        ):
            return Place(epoch, position)
        try:
            return Place(
                epoch,
                position,
                Cursor(*msgpack.unpackb(zlib.decompress(base64.b64decode(packed)))),
                at,
            )
        except (ValueError, TypeError, zlib.error, msgpack.UnpackException) as error:
            raise CheckpointError(f"the checkpoint's cursor is damaged: {error}") from None

    def _difference(self, state: dict[str, Any]) -> str:
        if state.get("seed") != self._seed:
            return f"its seed is {state.get('seed')!r:.30}, and this pipeline's is {self._seed}"
        theirs, ours = str(state.get("steps")), self._marks()
        for index in range(0, min(len(theirs), len(ours)), _MARK):
            if theirs[index : index + _MARK] != ours[index : index + _MARK]:
                step, of_data = divmod(index // _MARK, 2)
                what = (
                    "reads other files, or they changed"
                    if of_data
                    else "is another step, or its arguments, code or columns changed"
                )
                return f"{self._prints[step].label} {what}"
        return "steps were added or removed" if len(theirs) != len(ours) else "the pipeline changed"


def _plain(value: Any) -> Any:
    """NumPy's scalars, as msgpack's."""
    return value.item()


def _count(state: dict[str, Any], key: str) -> int:
    value = state.get(key)
    if type(value) is not int or not 0 <= value <= INT64_MAX:
        raise CheckpointError(f"the checkpoint's `{key}` must be a count, found {value!r:.40}")
    return value
