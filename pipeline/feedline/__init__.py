"""Feedline: input pipelines for ML training, in this process or as a service."""

from feedline.api.dataset import Dataset
from feedline.api.iterator import DatasetIterator
from feedline.api.recipes import make_csv_dataset
from feedline.elements.spec import ArraySpec, DatasetSpec, RaggedSpec, SparseSpec
from feedline.graph.node import INFINITE, UNKNOWN
from feedline.primitives import audio, image, random, text
from feedline.python.declaration import function
from feedline.stats.aggregator import StatsAggregator
from feedline_wire import (
    AccessError,
    AuthError,
    CheckpointError,
    DataError,
    FeedlineError,
    NotFoundError,
    Ragged,
    RunError,
    Sparse,
    SpecError,
    TooLargeError,
    TransportError,
)

__all__ = [
    "INFINITE",
    "UNKNOWN",
    "AccessError",
    "ArraySpec",
    "AuthError",
    "CheckpointError",
    "DataError",
    "Dataset",
    "DatasetIterator",
    "DatasetSpec",
    "FeedlineError",
    "NotFoundError",
    "Ragged",
    "RaggedSpec",
    "RunError",
    "Sparse",
    "SparseSpec",
    "SpecError",
    "StatsAggregator",
    "TooLargeError",
    "TransportError",
    "audio",
    "function",
    "image",
    "make_csv_dataset",
    "random",
    "text",
]
