"""A real Ray cluster on this machine, for a process that has a network namespace of its own."""

import contextlib
import os
import subprocess
import sys
import time

import psutil

from tests.support.servers import ROOT

HEAD = "127.0.0.1:6379"
LOOPBACK_ONLY = [
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"),
]
"""A command prefix. Whatever the command starts ends with it."""
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_memory_monitor_refresh_ms": "0",
}


class Node:
    """Started by `ray start`, as an operator would. Its tasks find its name in NODE_NAME."""

    def __init__(self, name, folder, *flags, **variables):
        assert list(psutil.net_if_addrs()) == ["lo"], "Ray probes for an address of its own"
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *flags]
        command += ["--num-cpus=1", "--num-gpus=0", "--object-store-memory=100000000"]
        command += ["--node-ip-address=127.0.0.1", "--disable-usage-stats"]
        log = folder / f"{name}.log"
        variables |= _SETTINGS | {"NODE_NAME": name, "PYTHONUNBUFFERED": "1"}
        with log.open("w") as output:
            self._process = subprocess.Popen(
                command, stdout=output, stderr=output, cwd=ROOT, env=os.environ | variables
            )
        try:
            while "Ray runtime started" not in log.read_text():
                assert self._process.poll() is None, log.read_text()
                time.sleep(0.1)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        """All its processes at once, as when a machine loses power."""
        if self._process.poll() is None:
            root = psutil.Process(self._process.pid)
            for member in [root, *root.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        self._process.wait()


def head(folder):
    flags = ["--head", "--include-dashboard=false", f"--temp-dir={folder}"]
    return Node("head", folder, *flags, f"--port={HEAD.partition(':')[2]}")


def member(folder, **variables):
    return Node("member", folder, f"--address={HEAD}", **variables)
