"""Short, seeded runs. For longer ones, see `__main__.py`."""

import subprocess
import sys

import pytest

from tests.support.servers import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="it needs resource limits")
@pytest.mark.parametrize(
    ("target", "cases"), [("specs", 80), ("checkpoints", 64), ("lambdas", 600), ("wire", 2000)]
)
def test_no_crash_hang_or_5xx(target, cases):
    command = [sys.executable, "-m", "tests.fuzz", target, f"0:{cases}"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    begun = result.stdout.splitlines()
    assert (result.returncode, len(begun)) == (0, cases), f"{begun[-1:]}\n{result.stderr[-5000:]}"
