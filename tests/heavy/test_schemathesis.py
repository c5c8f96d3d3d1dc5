"""Requests generated from the API description. `SCHEMATHESIS_EXAMPLES=100` makes a long run."""

import os
import subprocess
import sys

import pytest

import feedline as fl
from tests.support.servers import ServerProcess

CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance,ignored_auth"
# Reads go to a real pipeline, as a generated name would only ever give 404. An `analyze` of
# up to a minute would be obeyed. Listing the boundary cases of the spec's recursive schema takes
# Schemathesis too long, so specs are left to the other phases.
CONFIG = """
[[operations]]
include-name = ["POST /pipelines", "POST /analyze"]
phases.coverage.enabled = false

[[operations]]
include-method = "DELETE"
parameters = { "path.pipeline" = "doomed" }

[[operations]]
include-path-regex = "^/pipelines/.*/"
parameters = { "path.pipeline" = "known", "query.analyze" = "0.01" }
"""


@pytest.mark.timeout(3600)
def test_the_server_answers_as_described(tmp_path):
    flags = ["--memory-budget", "200MB", "--max-element-size", "64MiB"]
    with ServerProcess(tmp_path, tmp_path / "state", *flags) as server, server.client() as client:
        client.register(fl.Dataset.range(20).batch(2), name="known")
        client.register(fl.Dataset.range(1), name="doomed")
        (tmp_path / "schemathesis.toml").write_text(CONFIG)
        command = [
            sys.executable,
            "-c",
            "from schemathesis.cli import schemathesis as s; s()",
            "run",
        ]
        command += [f"{server.url}/openapi.json", "--checks", CHECKS, "--seed", "0"]
        command += ["--header", f"Authorization: Bearer {server.token}"]
        command += ["--max-examples", os.environ.get("SCHEMATHESIS_EXAMPLES", "5")]
        command += ["--suppress-health-check", "all", "--request-timeout", "60", "--no-shrink"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout[-6000:] + result.stderr + server.log()
        assert client.stats("known")["readers"]
        assert "traceback" not in server.log()
