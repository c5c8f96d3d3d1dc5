"""What, besides a pipeline and its data, decides the last bits of floating-point results."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np

_LIBRARIES = (
    "feedline",
    "ml-dtypes",
    "numba",
    "numpy",
    "opencv-python-headless",
    "pillow",
    "pyarrow",
    "simplejpeg",
    "soundfile",
    "soxr",
    "tokenizers",
)


@cache
def environment() -> dict[str, str]:
    """This process's CPU features and library versions. Two that agree give the same bits."""
    config: Any = np.show_config(mode="dicts")
    simd = config["SIMD Extensions"]
    features = [platform.machine(), *simd.get("baseline", ()), *simd.get("found", ())]
    found = {
        "CPU features": " ".join(features),
        "C library": " ".join(platform.libc_ver()).strip() or platform.system(),
        "Python": ".".join(platform.python_version_tuple()[:2]),
    }
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[library] = metadata.version(library)
    return found


def differences(ours: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    """A line for each fact that differs. A library that only one side has is not compared."""
    return [
        f"{name}: {ours[name]} instead of {theirs[name]}"
        for name in ours
        if theirs.get(name, ours[name]) != ours[name]
    ]
