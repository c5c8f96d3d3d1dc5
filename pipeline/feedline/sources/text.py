"""`from_text`: one `str` for each line."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from feedline.elements.columns import Strings
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree
from feedline.expr.outcome import Outcome
from feedline.sources import lines
from feedline.sources.reader import Cut
from feedline.sources.records import Records, are_large, as_bytes, objects
from feedline.sources.storage.streams import Stream


class FromText(lines.LineSource, op="from_text"):
    """The lines of text files, without their line ends."""

    encoding: str = lines.encoding_argument()

    @classmethod
    def spec_without_files(cls, arguments: Mapping[str, Any]) -> Tree:
        return ArraySpec(str)

    def cut(self, stream: Stream, layout: bool, size: int) -> Cut:
        data = lines.peek_lines(stream, size)
        return lines.cut_at(stream, data, lines.line_ends(data, layout), layout)

    def decode(self, records: Records, layout: bool) -> Outcome:
        data, stops = as_bytes(records.data), records.stops - 1
        if lines.CR in records.data:
            stops -= (
                (data[stops] == lines.LF) & (data[stops - 1] == lines.CR) & (stops > records.starts)
            )
        if are_large(records.starts, stops):  # they become the very objects that the user gets
            view, spans = (
                memoryview(records.data),
                zip(records.starts.tolist(), stops.tolist(), strict=True),
            )
            with suppress(UnicodeDecodeError):
                return Outcome(objects([str(view[a:b], "utf-8") for a, b in spans]), {})
        strings, invalid = lines.as_strings(records._replace(stops=stops).as_binary())
        if invalid:
            strings = strings.take(np.delete(np.arange(records.size), invalid))
        return Outcome(Strings(strings), dict.fromkeys(invalid, f"the line {lines.NOT_UTF8}"))
