"""Everything that a function can call. Importing this package fills the table."""

from feedline.primitives import (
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
)

__all__ = [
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
]
