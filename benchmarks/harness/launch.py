"""The one way of starting a process: fresh, in its own environment, cut off from the network."""

import contextlib
import dataclasses
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness.job import Contestant, Run

CHECKOUT = Path(__file__).resolve().parents[2]
WORK = CHECKOUT / "benchmarks" / ".work"
REQUIREMENTS = CHECKOUT / "benchmarks" / "peers" / "requirements.txt"
LOOPBACK_ONLY = [
    *("unshare", "--map-root-user", "--net"),
    *("sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"),
]
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "PYTHONPATH": str(CHECKOUT),
}


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@functools.cache
def isolation() -> list[str]:
    """The command prefix that leaves a process only loopback, where the system has one."""
    try:
        subprocess.run([*LOOPBACK_ONLY, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        note("No network namespace here (`unshare` or `ip` failed): contestants are NOT isolated.")
        return []
    return LOOPBACK_ONLY


def run_module(python: Path, module: str, *arguments: object, log: Path) -> int:
    """Run a module to its end, then end whatever it left running. Gives its exit status."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a") as output:
        process = subprocess.Popen(
            [*isolation(), python, "-m", module, *map(str, arguments)],
            cwd=CHECKOUT,
            env=os.environ | ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        return process.wait()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@dataclasses.dataclass
class Launcher:
    given_peer_python: Path | None
    warm_up: float
    seconds: float
    log: Path

    @functools.cached_property
    def peer_python(self) -> Path:
        if self.given_peer_python:
            return self.given_peer_python.absolute()
        folder = WORK / "peers"
        python, installed = folder / "bin" / "python", folder / REQUIREMENTS.name
        if not installed.exists() or installed.read_text() != REQUIREMENTS.read_text():
            note(f"Installing the peers in {folder}")
            venv.create(folder, clear=True, symlinks=True, with_pip=True)
            install = [str(python), "-m", "pip", "install", "-r", str(REQUIREMENTS)]
            subprocess.run(install, stdout=sys.stderr, check=True)
            installed.write_text(REQUIREMENTS.read_text())
        return python

    def data(self, kind: str, folder: Path, seed: int = 0, scale: float = 1.0) -> str:
        """The absolute path of `folder`, filled first if it is missing or empty."""
        folder = folder.resolve()
        if not any(folder.glob("*")):
            note(f"Writing data to {folder}")
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                draft = Path(scratch, "data")  # so that an interrupted write is never used
                maker = ("benchmarks.peers.make_data", kind, draft, seed, scale)
                if run_module(self.peer_python, *maker, log=self.log):
                    raise SystemExit(f"Writing the data failed: see {self.log}")
                draft.replace(folder)
        return str(folder)

    def runs(self, contestant: Contestant) -> Iterator[Run]:
        """Run all of a contestant's jobs in one process; after a crash, the rest in another."""
        python = self.peer_python if contestant.is_peer else Path(sys.executable)
        spans = {"warm_up": self.warm_up, "seconds": self.seconds}
        left = list(contestant.jobs)
        while left:
            plan = dataclasses.asdict(dataclasses.replace(contestant, jobs=left)) | spans
            with tempfile.TemporaryDirectory() as scratch:
                orders, results = Path(scratch, "orders.json"), Path(scratch, "results.jsonl")
                orders.write_text(json.dumps(plan))
                results.touch()
                trial = ("benchmarks.harness.trial", orders, results)
                status = run_module(python, *trial, log=self.log)
                finished = [Run(**json.loads(line)) for line in results.read_text().splitlines()]
            yield from finished
            del left[: len(finished)]
            if left:
                error = f"the process crashed or hung (exit status {status})"
                yield Run(left.pop(0).name, contestant.name, error=error)
