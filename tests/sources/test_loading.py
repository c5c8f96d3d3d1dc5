"""First use of the libraries and kernels, each in a process of its own."""

import os
import subprocess
import sys

import pytest

from tests.support.servers import ROOT
from tests.support.waiting import run_script


def test_threads_may_all_be_the_first_to_need_a_library(tmp_path):
    script = """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        from feedline.loading import lazy

        assert not {"numba", "pyarrow", "fsspec", "httpx"} & sys.modules.keys()
        sys.setswitchinterval(1e-5)
        names = ["numba.core.utils", "numba", "numba.extending", "pyarrow.compute", "pyarrow.csv"]
        with ThreadPoolExecutor(len(names)) as pool:
            print(list(pool.map(lambda name: hasattr(lazy(name), "absent"), names)))
    """
    assert run_script(tmp_path, script) == f"{[False] * 5}\n"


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
