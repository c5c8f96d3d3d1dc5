"""Feedline: input pipelines for ML training, in this process or as a service."""

from feedline.api.dataset import Dataset
from feedline.api.iterator import DatasetIterator
from feedline.api.recipes import make_csv_dataset
from feedline.elements.spec import ArraySpec, DatasetSpec, RaggedSpec, SparseSpec
from feedline.graph.node import INFINITE, UNKNOWN
from feedline.primitives import image, random
from feedline.python.declaration import function
from feedline_wire import (
    AccessError,
    CheckpointError,
    DataError,
    FeedlineError,
    Ragged,
    RunError,
    Sparse,
    SpecError,
)

__all__ = [
    "INFINITE",
    "UNKNOWN",
    "AccessError",
    "ArraySpec",
    "CheckpointError",
    "DataError",
    "Dataset",
    "DatasetIterator",
    "DatasetSpec",
    "FeedlineError",
    "Ragged",
    "RaggedSpec",
    "RunError",
    "Sparse",
    "SparseSpec",
    "SpecError",
    "function",
    "image",
    "make_csv_dataset",
    "random",
]
