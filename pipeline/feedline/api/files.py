"""The `Dataset` methods that read files and parse their records."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

from feedline.api.base import DatasetBase
from feedline.graph.arguments import Workers

Files: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class FileMethods(DatasetBase):
    @classmethod
    def list_files(
        cls,
        files: Files,
        shuffle_files: bool = False,
        seed: int | None = None,
        name: str | None = None,
    ) -> Self:
        """The paths of files as `str`, sorted, or in a new order each epoch with `shuffle_files`.

        `files` is a path, a folder, a glob pattern, or a list of them. They are listed now.
        """
        return cls._source(
            "list_files", files=files, shuffle_files=shuffle_files, seed=seed, name=name
        )

    @classmethod
    def from_text(
        cls,
        files: Files,
        encoding: str = "utf-8",
        compression: str = "auto",
        shuffle_files: bool = False,
        seed: int | None = None,
        num_parallel_reads: Workers = "auto",
        name: str | None = None,
    ) -> Self:
        """The lines of text files as `str`, without their line ends."""
        return cls._source(
            "from_text",
            files=files,
            encoding=encoding,
            compression=compression,
            shuffle_files=shuffle_files,
            seed=seed,
            num_parallel_reads=num_parallel_reads,
            name=name,
        )

    @classmethod
    def from_tfrecord(
        cls,
        files: Files,
        compression: str = "auto",
        shuffle_files: bool = False,
        seed: int | None = None,
        num_parallel_reads: Workers = "auto",
        name: str | None = None,
    ) -> Self:
        """The records of TFRecord files as `bytes`. Both checksums of each are verified."""
        return cls._source(
            "from_tfrecord",
            files=files,
            compression=compression,
            shuffle_files=shuffle_files,
            seed=seed,
            num_parallel_reads=num_parallel_reads,
            name=name,
        )

    def parse_example(self, features: Mapping[str, Any], name: str | None = None) -> Self:
        """Parses each serialized tf.Example, or each batch of them, into a dict.

        `features` maps a name to `{"dtype": ..., "shape": [], "default": None}`. The dtype is
        int64, float32 or bytes. The shape `[None]` takes any number of values: a 1-D array for
        one record, and a `Ragged` for a batch.
        """
        return self._then("parse_example", features=features, name=name)
