"""`parse_example`: serialized tf.Example records to dicts of arrays."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from feedline.elements.block import Block
from feedline.elements.columns import Column, Dense, Objects, Strings, Varying
from feedline.elements.segments import Indices, run_indices
from feedline.elements.spec import BYTES, ArraySpec, RaggedSpec
from feedline.elements.tree import Tree
from feedline.graph.context import Context
from feedline.loading import lazy
from feedline.operators.rowwise import RowWise
from feedline.sources.example_parser import ExampleParser
from feedline.sources.features import Feature, feature_of, features_argument
from feedline_wire import Ragged, SpecError

pa = lazy("pyarrow")


class ParseExample(RowWise, op="parse_example"):
    """Parses a serialized tf.Example, or a batch of them, into a dict of features."""

    features: dict[str, dict[str, Any]] = features_argument()

    def prepare(self) -> Tree:
        records = self.input.spec
        if not isinstance(records, ArraySpec) or records.dtype != BYTES or records.shape is None:
            raise SpecError(
                f"expected elements that are bytes, or batches of bytes, found {records!r:.200}; "
                "select the record with map first"
            )
        spec: dict[str, Tree] = {}
        for feature in self._features:
            ragged = feature.size is None and records.shape != ()
            if ragged and len(records.shape) > 1:
                raise SpecError(
                    f"the variable-length feature {feature.name!r} needs one record or a 1-D "
                    f"batch, found {records!r}; parse before the second batching"
                )
            kind = RaggedSpec if ragged else ArraySpec
            spec[feature.name] = kind(feature.dtype, (*records.shape, *feature.shape))
        return spec

    @cached_property
    def _features(self) -> list[Feature]:
        return [feature_of(name, given) for name, given in self.features.items()]

    @cached_property
    def _parser(self) -> ExampleParser:
        return ExampleParser(self._features)

    def apply(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        if self.input.spec.shape != ():
            return self._apply_to_batches(block)
        column = block.columns
        records = column.arrow if isinstance(column, Strings) else _binary(list(column.rows()))
        columns, errors = self._parser.parse(records)
        if errors:
            columns = self._rows(columns, np.delete(np.arange(block.rows), list(errors)))
        return block.mapped(columns, errors, self.label)

    def _apply_to_batches(self, block: Block) -> Block:
        """One bad record fails its batch."""
        batches = block.columns.as_varying()
        columns, record_errors = self._parser.parse(_binary(batches.values))
        offsets, errors = batches.offsets, dict[int, str]()
        for record, cause in sorted(record_errors.items()):
            batch = int(np.searchsorted(offsets, record, "right")) - 1
            errors.setdefault(batch, f"item {record - offsets[batch]} of the batch: {cause}")
        shapes = batches.shapes
        if errors:
            kept = np.delete(np.arange(block.rows), list(errors))
            records, offsets = run_indices(offsets[kept], np.diff(offsets)[kept])
            columns, shapes = self._rows(columns, records), shapes[kept]
        batched = {f.name: _batched(f, columns[f.name], shapes, offsets) for f in self._features}
        return block.mapped(batched, errors, self.label)

    def _rows(self, columns: dict[str, Column], rows: Indices) -> dict[str, Column]:
        taken = {name: column.take(rows) for name, column in columns.items()}
        for feature in self._features:
            # A fixed shape was held as a varying one, so that failed records took no room.
            if feature.size is not None and isinstance(column := taken[feature.name], Varying):
                shape = [dimension or 0 for dimension in feature.shape]
                taken[feature.name] = Dense(column.values.reshape(len(rows), *shape))
        return taken


def _binary(items: Any) -> Any:
    return pa.array(items, pa.large_binary())


def _batched(feature: Feature, column: Any, shapes: Indices, offsets: Indices) -> Column:
    """A row for each batch, from a row for each record."""
    if feature.size is None:
        pieces = (column.slice(start, stop) for start, stop in pairwise(offsets.tolist()))
        return Objects([Ragged(piece.values, piece.offsets) for piece in pieces])
    array = column.as_dense().array
    if len(shapes) and (shapes == shapes[0]).all():
        return Dense(array.reshape(len(shapes), *shapes[0], *feature.shape))
    inner = np.tile(np.array(feature.shape, np.int64), (len(shapes), 1))
    return Varying(array.reshape(-1), np.hstack([shapes, inner]))
