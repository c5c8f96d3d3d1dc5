"""The numeric dtypes: NumPy's own, and bfloat16 from ml_dtypes, which is imported on first use."""

from functools import cache
from typing import Any

import numpy as np


def numpy_dtype(value: Any) -> np.dtype[Any]:
    """Like `np.dtype`, which knows the name bfloat16 only once ml_dtypes has been imported."""
    if isinstance(value, str) and value == "bfloat16":
        import ml_dtypes

        value = ml_dtypes.bfloat16
    dtype: np.dtype[Any] = np.dtype(value)
    return dtype


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "V" and dtype.name == "bfloat16"


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufcmM" or is_bfloat16(dtype)


def kind_of(dtype: np.dtype[Any]) -> str:
    """`dtype.kind`, except that bfloat16 is a float. To NumPy it is raw bytes."""
    return "f" if is_bfloat16(dtype) else dtype.kind


@cache
def wire_dtype(dtype: np.dtype[Any]) -> tuple[str, np.dtype[Any]]:
    """Its name in a message, and its little-endian form."""
    if not is_numeric(dtype):
        raise ValueError(f"the wire has no form for the dtype {dtype}")
    return dtype.name, dtype.newbyteorder("<")
