"""Feedline's clients: register pipelines on a server, and read their batches."""

from feedline_client.clients import AsyncClient, Client
from feedline_client.streams import AsyncStream, Stream
from feedline_wire import (
    AccessError,
    AuthError,
    BusyError,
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
    "AccessError",
    "AsyncClient",
    "AsyncStream",
    "AuthError",
    "BusyError",
    "CheckpointError",
    "Client",
    "DataError",
    "FeedlineError",
    "NotFoundError",
    "Ragged",
    "RunError",
    "Sparse",
    "SpecError",
    "Stream",
    "TooLargeError",
    "TransportError",
]
