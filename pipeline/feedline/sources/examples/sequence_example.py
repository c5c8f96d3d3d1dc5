"""`parse_sequence_example`: serialized tf.SequenceExample records to two dicts."""

from typing import Any

import numpy as np

from feedline.elements.block import Block
from feedline.elements.segments import Indices, offsets_of, run_indices
from feedline.elements.spec import ArraySpec, RaggedSpec
from feedline.elements.tree import Tree
from feedline.graph.context import Context
from feedline.operators.rowwise import RowWise
from feedline.remembering import cached_property
from feedline.sources.examples.example_maps import Maps, infer
from feedline.sources.examples.example_parser import (
    ExampleParser,
    grouped,
    read_column,
    records_of,
    rows_of,
)
from feedline.sources.examples.features import Feature, as_features, features_argument, features_of
from feedline_wire import SpecError


class ParseSequenceExample(RowWise, op="parse_sequence_example"):
    """Parses a serialized tf.SequenceExample into (context, sequences)."""

    context_features: dict[str, dict[str, Any]] | None = features_argument()
    sequence_features: dict[str, dict[str, Any]] | None = features_argument()

    def prepare(self) -> Tree:
        if self.input.spec != ArraySpec(bytes):
            raise SpecError(
                f"expected elements that are bytes, found {self.input.spec!r:.200}; "
                "parse single records, and then use padded_batch or ragged_batch"
            )
        if self.context_features is None and self.sequence_features is None:
            found = infer(self.input, "`context_features` or `sequence_features`", True)
            context, lists = (as_features(some) if some else None for some in found)
            self.settle(context_features=context, sequence_features=lists)
        return (
            {f.name: ArraySpec(f.dtype, f.shape) for f in self._context},
            {
                f.name: (RaggedSpec if f.size is None else ArraySpec)(f.dtype, (None, *f.shape))
                for f in self._lists
            },
        )

    @cached_property
    def _context(self) -> list[Feature]:
        return features_of(self.context_features)

    @cached_property
    def _lists(self) -> list[Feature]:
        return features_of(self.sequence_features)

    @cached_property
    def _parser(self) -> ExampleParser:
        return ExampleParser(self._context)

    def apply(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        records = records_of(block.columns)
        context, errors = self._parser.parse(records) if self._context else ({}, {})
        maps, lists = Maps(records, lists=True), []
        invalid = "the record is not a valid tf.SequenceExample"
        errors.update(dict.fromkeys(np.flatnonzero(maps.malformed).tolist(), invalid))
        for feature in self._lists:
            steps, counts = maps.steps(feature.name.encode(errors="surrogatepass"))
            for record in np.flatnonzero(counts < 0).tolist():
                errors.setdefault(record, f"the feature list {feature.name!r} is malformed")
            offsets, step_errors = offsets_of(np.maximum(counts, 0)), dict[int, str]()
            lists.append((feature, read_column(feature, maps.data, steps, step_errors), offsets))
            for step, cause in sorted(step_errors.items()):
                record = int(np.searchsorted(offsets, step, "right")) - 1
                errors.setdefault(record, f"step {step - offsets[record]}: {cause}")
        kept, sequences = np.delete(np.arange(block.rows), list(errors)), {}
        if errors:
            context = {f.name: rows_of(f, context[f.name], kept) for f in self._context}
        for feature, column, offsets in lists:
            if errors:
                rows, offsets = run_indices(offsets[kept], np.diff(offsets)[kept])
                column = rows_of(feature, column, rows)
            sequences[feature.name] = grouped(feature, column, np.diff(offsets)[:, None], offsets)
        return block.mapped((context, sequences), errors, self.label)
