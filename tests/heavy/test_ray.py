import os
import secrets
import subprocess
import sys

import pytest

from tests.support.ray_nodes import LOOPBACK_ONLY
from tests.support.servers import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a network namespace")
@pytest.mark.timeout(900)
def test_a_cluster_of_two_nodes(tmp_path):
    """Ray probes for its own address, so the cases run where there is only loopback."""
    cases = ["-m", "pytest", "-x", f"--basetemp={tmp_path}/in", "tests/heavy/ray_cases.py"]
    command = [*LOOPBACK_ONLY, sys.executable, *cases]
    variables = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
