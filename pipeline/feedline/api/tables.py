"""The `Dataset` methods that read tables."""

import os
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
        date_format: str | None = None,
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
        return cls._reading("from_csv", locals())

    @classmethod
    def from_jsonl(
        cls,
        files: Files,
        columns: Sequence[str] | None = None,
        types: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
        encoding: str = "utf-8",
        compression: str = "auto",
        shuffle_files: bool = False,
        seed: int | None = None,
        num_parallel_reads: Workers = "auto",
        name: str | None = None,
    ) -> Self:
        """The objects in JSON Lines files, as dicts. A missing key or a null is a gap.

        An array of objects becomes a dict of arrays.
        """
        return cls._reading("from_jsonl", locals())

    @classmethod
    def from_parquet(
        cls,
        files: Files,
        columns: Sequence[str] | None = None,
        types: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
        shuffle_files: bool = False,
        seed: int | None = None,
        num_parallel_reads: Workers = "auto",
        name: str | None = None,
    ) -> Self:
        """The rows of Parquet or Arrow files, as dicts, with random access.

        Folders such as `year=2024` below `files` add columns.
        """
        return cls._reading("from_parquet", locals())

    @classmethod
    def from_numpy(
        cls,
        files: Files,
        columns: Sequence[str] | None = None,
        types: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
        shuffle_files: bool = False,
        seed: int | None = None,
        num_parallel_reads: Workers = "auto",
        name: str | None = None,
    ) -> Self:
        """The rows of .npy files as arrays, or of .npz files as dicts, with random access."""
        return cls._reading("from_numpy", locals())

    @classmethod
    def from_sql(
        cls,
        database: str | os.PathLike[str],
        query: str,
        columns: Sequence[str] | None = None,
        types: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> Self:
        """The rows of a SELECT, as dicts, in an order that is the same each time.

        `database` is an SQLite file, or a name set with `--database NAME=URL` on a server and
        with FEEDLINE_DATABASE in process.
        """
        return cls._reading("from_sql", locals())
