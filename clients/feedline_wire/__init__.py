"""What Feedline's server and clients share: the message codec, leaves and errors. No I/O."""

from feedline_wire.errors import (
    AccessError,
    AuthError,
    BusyError,
    CheckpointError,
    DataError,
    FeedlineError,
    NotFoundError,
    RunError,
    SpecError,
    TooLargeError,
    TransportError,
)
from feedline_wire.leaves import Ragged, Sparse

__all__ = [
    "AccessError",
    "AuthError",
    "BusyError",
    "CheckpointError",
    "DataError",
    "FeedlineError",
    "NotFoundError",
    "Ragged",
    "RunError",
    "Sparse",
    "SpecError",
    "TooLargeError",
    "TransportError",
]
