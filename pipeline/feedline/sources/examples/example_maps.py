"""The named values of serialized records, without knowing their names, and what they suggest."""

from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from feedline.elements.segments import Indices
from feedline.elements.spec import ArraySpec
from feedline.graph.fingerprint import digest, step_prints
from feedline.graph.node import Node
from feedline.graph.scope import current_scope
from feedline.loading import lazy
from feedline.python.probe import first_elements
from feedline.sources.examples.features import DTYPES
from feedline.sources.records import NO_INDICES, buffers_of, spans_as_binary
from feedline_wire import SpecError

pa = lazy("pyarrow")
example = lazy("feedline.sources.kernels.example")
sequence = lazy("feedline.sources.kernels.sequence")

INFERRED_RECORDS, INFERRED_BYTES = 1000, 32 << 20
MOST_INFERRED = 4096


class Maps:
    """The features, or the feature lists, of each record in an Arrow array."""

    def __init__(self, records: Any, lists: bool) -> None:
        self.data, offsets = buffers_of(records)
        self.malformed = np.empty(len(records), bool)
        given = self.data, offsets, sequence.FEATURE_LISTS if lists else sequence.FEATURES
        count = sequence.list_entries(*given, np.empty((0, 5), np.int64), self.malformed)
        self._entries = np.empty((count, 5), np.int64)
        sequence.list_entries(*given, self._entries, self.malformed)
        self._entries = self._entries[~self.malformed[self._entries[:, 0]]]
        keys = spans_as_binary(self.data, *self._entries[:, 1:3].T).dictionary_encode()
        self._codes = keys.indices.to_numpy()
        self.names: dict[bytes, int] = {k: i for i, k in enumerate(keys.dictionary.to_pylist())}

    def spans(self, name: bytes) -> Indices:
        """Where each record has the value of this name; empty if it has none. The last counts."""
        entries = self._entries[self._codes == self.names.get(name, -1)]
        spans = np.zeros((len(self.malformed), 2), np.int64)
        spans[entries[:, 0]] = entries[:, 3:]
        return spans

    def steps(self, name: bytes) -> tuple[Indices, Indices]:
        """The span of every step of a feature list, and each record's count, negative if bad."""
        spans, counts = self.spans(name), np.empty(len(self.malformed), np.int64)
        total = sequence.list_steps(self.data, spans, np.empty((0, 2), np.int64), counts)
        steps = np.empty((total, 2), np.int64)
        sequence.list_steps(self.data, spans, steps, counts)
        return steps, counts


def infer(source: Node, argument: str, with_lists: bool) -> list[dict[str, Any]]:
    """The features in a step's first records and, if asked for, their feature lists."""

    def find() -> list[dict[str, Any]]:
        records = _first_records(source)
        features, lists = Maps(records, lists=False), Maps(records, lists=True)
        if lists.names and not with_lists:
            raise SpecError(
                "the records are tf.SequenceExample; use parse_sequence_example, "
                "or give `features` to read their context alone"
            )
        if not 0 < (count := len(features.names) + len(lists.names)) <= MOST_INFERRED:
            found = f"{len(records):,} records, with {count:,} features"
            raise SpecError(f"found {found} to infer from; give {argument}")
        sound = ~features.malformed
        return [
            _described(features.data, {n: features.spans(n)[sound] for n in features.names}),
            _described(lists.data, {n: lists.steps(n)[0] for n in lists.names}),
        ]

    scope = current_scope()
    if scope.pins is None:
        return find()
    prints = [(step.arguments, step.data) for step in step_prints(source)]
    return scope.pin(f"features:{digest([prints, with_lists])}", find)


def _first_records(source: Node) -> Any:
    records, nbytes = [], 0
    with closing(first_elements(source)) as elements:  # type: ignore[type-var]
        each = (
            elements if source.spec == ArraySpec(bytes) else (r for e in elements for r in e.flat)
        )
        for record in islice(each, INFERRED_RECORDS):
            records.append(record)
            if (nbytes := nbytes + len(record)) > INFERRED_BYTES:
                break
    return pa.array(records, pa.large_binary())


def _described(data: Any, spans: dict[bytes, Indices]) -> dict[str, Any]:
    """A fixed shape where every record has as many values, and otherwise `[None]`."""
    features = {}
    for key, some in sorted(spans.items()):
        name, counts = key.decode(errors="replace"), np.empty((len(DTYPES), len(some)), np.int64)
        no_room = np.zeros(len(some) + 1, np.int64)
        for kind, row in enumerate(counts, 1):
            example.read_lists(data, some, kind, no_room, NO_INDICES, row)
        kinds = np.flatnonzero((counts >= 0).any(axis=1)).tolist() or [0]
        if len(kinds) > 1:
            found = " and ".join(DTYPES[kind] for kind in kinds)
            raise SpecError(f"the feature {name!r} holds both {found}; state the features to read")
        sizes = set(counts[kinds[0]].tolist()) - {example.MALFORMED}
        size = max(sizes) if len(sizes) == 1 and max(sizes) > 0 else None
        features[name] = {"dtype": DTYPES[kinds[0]], "shape": [] if size == 1 else [size]}
    return features
