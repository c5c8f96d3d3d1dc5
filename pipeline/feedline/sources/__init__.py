"""Sources that read files, and the parsing of their records. Importing this registers them."""

import pkgutil
from collections.abc import Callable

from feedline.loading import load
from feedline.sources import kernels
from feedline.sources.csv.source import FromCsv
from feedline.sources.list_files import ListFiles
from feedline.sources.parse_example import ParseExample
from feedline.sources.text import FromText
from feedline.sources.tfrecord import FromTFRecord

__all__ = ["FromCsv", "FromTFRecord", "FromText", "ListFiles", "ParseExample", "warm_up"]


def warm_up(stopped: Callable[[], bool] = bool) -> None:
    """Loads Arrow and the kernels, so that no first batch waits for them. For a server's start."""
    compiled = pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}.")
    for name in ("pyarrow.compute", "pyarrow.csv", *(module.name for module in compiled)):
        if not stopped():
            load(name)
