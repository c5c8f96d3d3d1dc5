"""The kernels' fuzzing again, compiled with bounds checks."""

import os
import subprocess
import sys

import pytest

from tests.support.servers import ROOT


@pytest.mark.timeout(600)  # the first run compiles them
def test_the_kernels_are_fuzzed_with_bounds_checks_on():
    """An access out of bounds is then an IndexError. Checked code has a cache of its own."""
    cache = ROOT / ".pytest_cache" / "checked-kernels"
    tests = [
        f"test_{name}.py"
        for name in ("parse_example", "sequence_example", "tfrecord", "webdataset")
    ]
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-k",
            "mutated or huge or large or (every and whole)",
            *tests,
        ],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(cache)},
        cwd=ROOT / "tests" / "sources",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
