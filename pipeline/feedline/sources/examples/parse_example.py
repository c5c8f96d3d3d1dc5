"""`parse_example`: serialized tf.Example records to dicts of arrays."""

from typing import Any

import numpy as np

from feedline.elements.block import Block, concat_blocks
from feedline.elements.columns import Column, Dense
from feedline.elements.segments import Indices, run_indices
from feedline.elements.spec import BYTES, ArraySpec, RaggedSpec
from feedline.elements.tree import Tree
from feedline.graph.context import Context
from feedline.operators.rowwise import RowWise
from feedline.remembering import cached_property
from feedline.sources.examples.example_maps import infer
from feedline.sources.examples.example_parser import ExampleParser, grouped, records_of, rows_of
from feedline.sources.examples.features import Feature, as_features, features_argument, features_of
from feedline.sources.narrowing import Narrowable
from feedline_wire import SpecError

_MOST_JOINED_BYTES = 3 << 23  # glibc maps fresh pages for every buffer over 32 MB


class ParseExample(Narrowable, RowWise, op="parse_example"):
    """Parses a serialized tf.Example, or a batch of them, into a dict of features."""

    features: dict[str, dict[str, Any]] | None = features_argument()

    def prepare(self) -> Tree:
        records = self.input.spec
        if not isinstance(records, ArraySpec) or records.dtype != BYTES or records.shape is None:
            raise SpecError(
                f"expected elements that are bytes, or batches of bytes, found {records!r:.200}; "
                "select the record with map first"
            )
        if self.features is None:
            self.settle(features=as_features(infer(self.input, "`features`", False)[0]))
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

    def choosing(self, names: list[str]) -> dict[str, Any]:
        return {"features": {name: (self.features or {})[name] for name in names}}

    @cached_property
    def _features(self) -> list[Feature]:
        return features_of(self.features)

    @cached_property
    def _parser(self) -> ExampleParser:
        return ExampleParser(self._features)

    def apply(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        if self.input.spec.shape != ():
            return self._apply_to_batches(block)
        if block.rows > 1 and block.nbytes > _MOST_JOINED_BYTES:
            halves = block.cut_at(int(block.row_slots()[block.rows // 2]))
            return concat_blocks([self.apply(ctx, half, None) for half in halves])
        columns, errors = self._parser.parse(records_of(block.columns))
        if errors:
            columns = self._rows(columns, np.delete(np.arange(block.rows), list(errors)))
        return block.mapped(columns, errors, self.label)

    def _apply_to_batches(self, block: Block) -> Block:
        """One bad record fails its batch."""
        batches = block.columns.as_varying()
        columns, record_errors = self._parser.parse(records_of(Dense(batches.values)))
        offsets, errors = batches.offsets, dict[int, str]()
        for record, cause in sorted(record_errors.items()):
            batch = int(np.searchsorted(offsets, record, "right")) - 1
            errors.setdefault(batch, f"item {record - offsets[batch]} of the batch: {cause}")
        shapes = batches.shapes
        if errors:
            kept = np.delete(np.arange(block.rows), list(errors))
            records, offsets = run_indices(offsets[kept], np.diff(offsets)[kept])
            columns, shapes = self._rows(columns, records), shapes[kept]
        batched = {f.name: grouped(f, columns[f.name], shapes, offsets) for f in self._features}
        return block.mapped(batched, errors, self.label)

    def _rows(self, columns: dict[str, Column], rows: Indices) -> dict[str, Column]:
        return {f.name: rows_of(f, columns[f.name], rows) for f in self._features}
