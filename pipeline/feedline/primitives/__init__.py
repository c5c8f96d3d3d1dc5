"""Everything that a function can call. Importing this package fills the table."""

from feedline.primitives import (
    audio,
    casts,
    composites,
    containers,
    creation,
    elementwise,
    image,
    indexing,
    joining,
    linalg,
    random,
    reductions,
    searching,
    shaping,
    signals,
    text,
)

__all__ = [
    "audio",
    "casts",
    "composites",
    "containers",
    "creation",
    "elementwise",
    "image",
    "indexing",
    "joining",
    "linalg",
    "random",
    "reductions",
    "searching",
    "shaping",
    "signals",
    "text",
]
