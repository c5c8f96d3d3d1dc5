"""Everything that a function can call. Importing this package fills the table."""

from feedline.primitives import (
    casts,
    composites,
    containers,
    creation,
    elementwise,
    indexing,
    joining,
    linalg,
    random,
    reductions,
    searching,
    shaping,
)

__all__ = [
    "casts",
    "composites",
    "containers",
    "creation",
    "elementwise",
    "indexing",
    "joining",
    "linalg",
    "random",
    "reductions",
    "searching",
    "shaping",
]
