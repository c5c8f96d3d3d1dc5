"""The `Dataset` methods that read files and parse their records."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

from feedline.api.base import DatasetBase
from feedline.graph.arguments import Workers
from feedline.sources.image_folder import FromImageFolder
from feedline_wire import SpecError

Files: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class NoClasses(SpecError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` works."""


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
        return cls._reading("list_files", locals())

    @classmethod
    def from_files(
        cls, files: Files, num_parallel_reads: Workers = "auto", name: str | None = None
    ) -> Self:
        """`{"path": str, "data": bytes}` for each whole file, with random access."""
        return cls._reading("from_files", locals())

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
        return cls._reading("from_text", locals())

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
        return cls._reading("from_tfrecord", locals())

    @classmethod
    def from_webdataset(
        cls,
        files: Files,
        extensions: Sequence[str] | None = None,
        defaults: Mapping[str, bytes | str] | None = None,
        compression: str = "auto",
        shuffle_files: bool = False,
        seed: int | None = None,
        num_parallel_reads: Workers = "auto",
        name: str | None = None,
    ) -> Self:
        """The samples of tar shards: a dict of `bytes` by extension, and the `str` `__key__`.

        `extensions` are those of the first samples unless given; "jpg;png" takes either as "jpg".
        A sample that lacks one takes its value in `defaults`, or is an error.
        """
        return cls._reading("from_webdataset", locals())

    @classmethod
    def from_fixed_length(
        cls,
        files: Files,
        record_bytes: int,
        header_bytes: int = 0,
        footer_bytes: int = 0,
        compression: str = "auto",
        shuffle_files: bool = False,
        seed: int | None = None,
        num_parallel_reads: Workers = "auto",
        name: str | None = None,
    ) -> Self:
        """The records of binary files as `bytes`, all of one size."""
        return cls._reading("from_fixed_length", locals())

    @classmethod
    def from_lmdb(
        cls,
        files: Files,
        database: str | None = None,
        num_parallel_reads: Workers = "auto",
        name: str | None = None,
    ) -> Self:
        """The entries of LMDB folders or files as `(key, value)` in `bytes`, sorted by key.

        `database` picks a named database within each file.
        """
        return cls._reading("from_lmdb", locals())

    @classmethod
    def from_image_folder(
        cls,
        files: Files,
        classes: Files | None = None,
        num_parallel_reads: Workers = "auto",
        name: str | None = None,
    ) -> Self:
        """`{"image": bytes, "label": int64}` for each image in a folder of class folders.

        Labels count the sorted class names. For splits to agree, give `classes`: a list of names,
        such as another dataset's `class_names`, or the folder whose folders they are.
        """
        return cls._reading("from_image_folder", locals())

    @property
    def class_names(self) -> list[str]:
        """The name of each label of this pipeline's `from_image_folder`."""
        found = {tuple(n.class_names) for n in self.node.walk() if isinstance(n, FromImageFolder)}
        if len(found) != 1:
            raise NoClasses(
                f"expected one list of classes from from_image_folder, found {len(found)}"
            )
        return list(found.pop())

    def parse_example(
        self, features: Mapping[str, Any] | None = None, name: str | None = None
    ) -> Self:
        """Parses each serialized tf.Example, or each batch of them, into a dict.

        `features` maps a name to `{"dtype": ..., "shape": [], "default": None}`. The dtype is
        int64, float32 or bytes. The shape `[None]` takes any number of values: a 1-D array for
        one record, and a `Ragged` for a batch. Left out, they are inferred from the first records.
        """
        return self._then("parse_example", features=features, name=name)

    def parse_sequence_example(
        self,
        context_features: Mapping[str, Any] | None = None,
        sequence_features: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> Self:
        """Parses each serialized tf.SequenceExample into two dicts, `(context, sequences)`.

        Features are given as for `parse_example`, a sequence's by the shape of one step. With
        both left out, they are inferred from the first records.
        """
        return self._then(
            "parse_sequence_example",
            context_features=context_features,
            sequence_features=sequence_features,
            name=name,
        )
