"""Sources that read files, and the parsing of their records. Importing this registers them."""

import pkgutil
from collections.abc import Callable

from feedline.loading import load
from feedline.sources import attachments, kernels
from feedline.sources.arrays.source import FromNumpy
from feedline.sources.columnar.source import FromParquet
from feedline.sources.csv.source import FromCsv
from feedline.sources.examples.parse_example import ParseExample
from feedline.sources.examples.sequence_example import ParseSequenceExample
from feedline.sources.fixed_length import FromFixedLength
from feedline.sources.image_folder import FromImageFolder
from feedline.sources.jsonl import FromJsonl
from feedline.sources.list_files import ListFiles
from feedline.sources.lmdb.source import FromLmdb
from feedline.sources.snapshots.saved import Load
from feedline.sources.snapshots.snapshot import Snapshot
from feedline.sources.sql.source import FromSql
from feedline.sources.text import FromText
from feedline.sources.tfrecord import FromTFRecord
from feedline.sources.webdataset import FromWebDataset
from feedline.sources.whole_files import FromFiles

__all__ = [
    "FromCsv",
    "FromFiles",
    "FromFixedLength",
    "FromImageFolder",
    "FromJsonl",
    "FromLmdb",
    "FromNumpy",
    "FromParquet",
    "FromSql",
    "FromTFRecord",
    "FromText",
    "FromWebDataset",
    "ListFiles",
    "Load",
    "ParseExample",
    "ParseSequenceExample",
    "Snapshot",
    "attachments",
    "warm_up",
]


def warm_up(stopped: Callable[[], bool] = bool) -> None:
    """Loads Arrow and the kernels, so that no first batch waits for them. For a server's start."""
    compiled = pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}.")
    names = [*(module.name for module in compiled), "feedline.primitives.image.kernels"]
    for name in ("pyarrow.compute", "pyarrow.csv", *names):
        if not stopped():
            load(name)
