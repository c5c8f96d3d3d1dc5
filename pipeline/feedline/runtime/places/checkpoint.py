"""Checkpoints: a position in one stream, with a cursor as a short cut to it."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgpack

from feedline.elements.block import Cursor
from feedline.graph.arguments import INT64_MAX
from feedline.graph.context import Endings, Era
from feedline.graph.fingerprint import StepPrint, digest
from feedline.runtime.places.place import Place
from feedline_wire import CheckpointError

VERSION = 1
# In characters of JSON. Room is left for the keys that a server and the adapters add.
_LARGEST = 15_500
_LARGEST_MIXTURE = 8_000
_LARGEST_HISTORY = 12_000  # the mixture with its eras
_SEAL_ROOM = 32
_LONGEST_REPLAY = 1 << 40  # elements
_LARGEST_UNPACKED = 1 << 20
_MARK = 4  # hex digits that tell which step changed
_MARKED_STEPS = 256
_MOST_ENTRIES = 4096
_SEALED = ("cuts", "mixture", "eras")


class Mixture(NamedTuple):
    """What a checkpoint says of the mixture that its pipeline starts with."""

    rest: str
    """A digest of all but the inputs and their weights."""
    inputs: list[str]
    weights: list[float]


class Checkpoints:
    """Writes and reads the checkpoints of one plan."""

    def __init__(
        self, prints: Sequence[StepPrint], seed: int, layouts: list[str], mixture: Mixture | None
    ) -> None:
        """A cursor is of use under the same optimized plan only. `layouts` has a digest of that,
        and then one for each input of the mixture.
        """
        self._is_too_wide = len(json.dumps(mixture)) > _LARGEST_MIXTURE
        if self._is_too_wide:
            layouts, mixture = [digest(layouts, len(layouts[0]))], None
        self._prints, self._seed, self._layouts, self._mixture = prints, seed, layouts, mixture
        self.fingerprint = digest([[step[1:] for step in prints], seed])
        marks = (step.arguments[:_MARK] + step.data[:_MARK] for step in prints[:_MARKED_STEPS])
        self._marks = "".join(marks)

    def write(self, place: Place) -> dict[str, Any]:
        state: dict[str, Any] = {
            "version": VERSION,
            "fingerprint": self.fingerprint,
            "steps": self._marks,
            "seed": self._seed,
            "epoch": place.epoch,
            "position": place.position,
        }
        if place.cuts:
            state["cuts"] = _listed(place.cuts)
        if self._mixture:
            state["mixture"] = [
                self._mixture.rest,
                list(self._mixture.inputs),
                list(self._mixture.weights),
            ]
        if place.eras:
            state["eras"] = [
                [era.until, list(era.weights), list(era.gone), *_listed(era.endings)]
                for era in place.eras
            ]
        if self._mixture and place.endings != ():
            state["mixture"].append(place.endings and _listed(place.endings))
            if len(json.dumps(state)) > _LARGEST - _SEAL_ROOM:
                state["mixture"][-1] = None
        if state.keys() & _SEALED:
            state["seal"] = _seal_of_history(state)
        # A checkpoint is valid without a cursor, only slower to resume.
        if place.cursor_position and (packed := _packed(place.cursor)):
            cursor = [place.cursor_position, "".join(self._layouts), packed]
            state["cursor"] = dict(
                zip(("position", "plan", "data"), cursor, strict=True), seal=_seal(state, *cursor)
            )
            if len(json.dumps(state)) > _LARGEST:
                del state["cursor"]
        return state

    def check_room(self, place: Place) -> None:
        if len(json.dumps([self._mixture, place.eras])) > _LARGEST_HISTORY:
            raise CheckpointError(
                f"a checkpoint has no room for the weights of {len(place.eras)} earlier mixtures; "
                "change the mixture at the start of an epoch instead"
            )

    def is_ours(self, state: Any) -> bool:
        if not isinstance(state, dict) or not isinstance(state.get("fingerprint"), str):
            raise CheckpointError(f"expected what state_dict() gave, found {state!r:.80}")
        if state.get("version") != VERSION:
            raise CheckpointError(
                f"the checkpoint has version {state.get('version')!r:.20}, but this release reads "
                f"version {VERSION}"
            )
        return bool(state["fingerprint"] == self.fingerprint)

    def read(self, state: Any) -> Place:
        if not self.is_ours(state):
            raise CheckpointError(f"the checkpoint is of another stream: {self._difference(state)}")
        return self._place(state, set())

    def read_remixed(self, state: dict[str, Any]) -> tuple[Place, list[float], set[int]]:
        """A checkpoint of another mixture: its place, its weights, and its inputs that are gone."""
        ours, theirs = self._mixture, state.get("mixture")
        if self._is_too_wide:
            raise CheckpointError(
                "remix cannot be used: the mixture has too many inputs to list in a checkpoint"
            )
        if ours is None or theirs is None:
            raise CheckpointError(
                "remix needs pipelines that start with sample_from_datasets and pass over it once "
                f"(repeat its inputs, not the mixture); here {self._difference(state)}"
            )
        rest, inputs, weights = _entries(theirs, "mixture", 3, 4)[:3]
        if rest != ours.rest:
            raise CheckpointError(
                "remix allows other weights and inputs, but a seed or a step after the mixture "
                "changed"
            )
        inputs, weights = _entries(inputs, "mixture"), _weights(weights)
        gone = {
            index for index, old in enumerate(inputs) if ours.inputs[index : index + 1] != [old]
        }
        for index in sorted(gone):
            if inputs[index] in ours.inputs and inputs.count(inputs[index]) == 1:
                raise CheckpointError(
                    f"input {index} of the mixture has moved; keep each input at its index (with "
                    "the weight 0 if it is not wanted), and add new ones at the end"
                )
        place = self._place(state, gone)
        if place.cuts or len(weights) != len(inputs):
            raise CheckpointError("a checkpoint from an epoch's last two steps cannot be remixed")
        return place, weights, gone

    def _place(self, state: dict[str, Any], gone: set[int]) -> Place:
        epoch = _count(state.get("epoch"), "epoch")
        position = _count(state.get("position"), "position")
        cuts = [_entries(cut, "cuts", 2, 2) for cut in _entries(state.get("cuts", []), "cuts")]
        # A cut that no rank has reached yet is made afresh, perhaps for another number of ranks.
        made = tuple(
            (start, _count(ranks, "cuts", 1, 1 << 20))
            for start, ranks in cuts
            if _count(start, "cuts") < position
        )
        eras = tuple(
            Era(
                _count(until, "eras"),
                tuple(_weights(weights)),
                tuple(_count(index, "eras") for index in _entries(lost, "eras")),
                _endings(ended, "eras"),
            )
            for until, weights, lost, *ended in (
                _entries(era, "eras", 3) for era in _entries(state.get("eras", []), "eras")
            )
        )
        if state.keys() & {"seal", *_SEALED} and not _is_sealed(state):
            raise CheckpointError(
                "the checkpoint's `cuts`, `mixture`, `eras` or `epoch` is not as state_dict() gave "
                "it; resume from an unchanged checkpoint"
            )
        cursor, cursor_position = self._short_cut(state, gone)
        if position - cursor_position > _LONGEST_REPLAY:
            raise CheckpointError(
                f"the checkpoint's `position` {position} is too far to reach by replay; it or its "
                "`cursor` is damaged"
            )
        told = _entries(state["mixture"], "mixture", 3, 4)[3:] if "mixture" in state else []
        ended = told[0] if told and position else []
        endings = None if ended is None else _endings(ended, "mixture")
        return Place(epoch, position, cursor, cursor_position, made, eras, endings)

    def _short_cut(self, state: dict[str, Any], gone: set[int]) -> tuple[Cursor, int]:
        given = state.get("cursor")
        if not isinstance(given, dict):
            return Cursor(), 0
        position = _count(given.get("position"), "cursor")
        plan = str(given.get("plan"))
        packed = str(given.get("data"))
        width = len(self._layouts[0])
        layouts = [plan[at : at + width] for at in range(0, len(plan), width)]
        pairs = enumerate(zip(layouts, self._layouts, strict=False), -1)
        fits = bool(layouts) and all(old == new for index, (old, new) in pairs if index not in gone)
        if (
            not fits
            or position > state["position"]
            or given.get("seal") != _seal(state, position, plan, packed)
        ):
            return Cursor(), 0
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(packed), _LARGEST_UNPACKED)
            cursor, skip = msgpack.unpackb(data)
        except (ValueError, TypeError, zlib.error, msgpack.UnpackException) as error:
            raise CheckpointError(f"the checkpoint's cursor is damaged: {error}") from None
        return Cursor(cursor, _count(skip, "cursor")), position

    def _difference(self, state: dict[str, Any]) -> str:
        if state.get("seed") != self._seed:
            return f"its seed is {state.get('seed')!r:.30}, and this pipeline's is {self._seed}"
        theirs, ours = str(state.get("steps")), self._marks
        for index in range(0, min(len(theirs), len(ours)), _MARK):
            if theirs[index : index + _MARK] != ours[index : index + _MARK]:
                step, of_data = divmod(index // _MARK, 2)
                what = (
                    "reads other files, or they changed"
                    if of_data
                    else "is another step, or its arguments, code or columns changed"
                )
                advice = "; to change a mixture on purpose, resume with remix=True" * bool(
                    self._mixture
                )
                return f"{self._prints[step].label} {what}{advice}"
        return "steps were added or removed" if len(theirs) != len(ours) else "the pipeline changed"


def _seal(state: dict[str, Any], *cursor: Any) -> str:
    """Shows that a cursor is whole and belongs to its checkpoint. It is no signature."""
    return digest([state["fingerprint"], state["epoch"], *cursor], 16)


def _seal_of_history(state: dict[str, Any]) -> str:
    """Covers what decides the elements, yet cannot be checked against the pipeline."""
    # A checkpoint that passes through another language may come back with 1 for 1.0.
    history = json.loads(json.dumps([state.get(key) for key in _SEALED]), parse_int=float)
    # Cuts and eras belong to one epoch.
    epoch = state["epoch"] if state.keys() & {"cuts", "eras"} else None
    return digest([state["fingerprint"], epoch, history], 16)


def _is_sealed(state: dict[str, Any]) -> bool:
    try:
        return state.get("seal") == _seal_of_history(state)
    except (TypeError, ValueError, RecursionError):
        return False


def _packed(cursor: Cursor) -> str | None:
    try:
        data = msgpack.packb(cursor, default=_plain)
    except ValueError:  # nested too deeply
        return None
    if len(data) >= _LARGEST_UNPACKED:
        return None
    return base64.b64encode(zlib.compress(data, 1)).decode()


def _plain(value: Any) -> Any:
    """NumPy's scalars, as msgpack's."""
    return value.item()


def _malformed(key: str, found: Any) -> CheckpointError:
    return CheckpointError(f"the checkpoint's `{key}` is malformed: found {found!r:.60}")


def _count(value: Any, key: str, least: int = 0, most: int = INT64_MAX) -> int:
    if type(value) is not int or not least <= value <= most:
        raise _malformed(key, value)
    return value


def _entries(value: Any, key: str, least: int = 0, most: int = _MOST_ENTRIES) -> list[Any]:
    if not isinstance(value, list) or not least <= len(value) <= most:
        raise _malformed(key, value)
    return value


def _listed(pairs: Sequence[tuple[int, int]]) -> list[list[int]]:
    return [list(pair) for pair in pairs]


def _endings(value: Any, key: str) -> Endings:
    pairs = (_entries(pair, key, 2, 2) for pair in _entries(value, key))
    return tuple((_count(index, key), _count(draw, key)) for index, draw in pairs)


def _weights(value: Any) -> list[float]:
    weights = _entries(value, "weights")
    if not all(
        type(weight) in (int, float) and 0 <= weight < 1e300 for weight in weights
    ) or not any(weights):
        raise _malformed("weights", value)
    return weights
