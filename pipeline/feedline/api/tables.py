"""The `Dataset` methods that read tables."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from feedline.api.base import DatasetBase
from feedline.api.files import Files
from feedline.graph.arguments import Workers


class TableMethods(DatasetBase):
    @classmethod
    def from_csv(
        cls,
        files: Files,
        columns: Sequence[str] | None = None,
        types: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        names: Sequence[str] | None = None,
        missing: str | Sequence[str] | None = None,
        skip_rows: int = 0,
        comment: str | None = None,
        quote: str = '"',
        decimal: str = ".",
        thousands: str | None = None,
        encoding: str = "utf-8",
        compression: str = "auto",
        shuffle_files: bool = False,
        seed: int | None = None,
        num_parallel_reads: Workers = "auto",
        name: str | None = None,
    ) -> Self:
        """The rows of CSV files, as dicts by column name.

        A column that `types` leaves out becomes int64, float64, bool or str, whichever changes
        none of its values. A gap (an empty cell or a `missing` marker) takes the column's value
        in `defaults`; without one it is NaN among numbers, and stays as written in text.
        """
        return cls._source(
            "from_csv",
            files=files,
            columns=columns,
            types=types,
            defaults=defaults,
            delimiter=delimiter,
            header=header,
            names=names,
            missing=missing,
            skip_rows=skip_rows,
            comment=comment,
            quote=quote,
            decimal=decimal,
            thousands=thousands,
            encoding=encoding,
            compression=compression,
            shuffle_files=shuffle_files,
            seed=seed,
            num_parallel_reads=num_parallel_reads,
            name=name,
        )
