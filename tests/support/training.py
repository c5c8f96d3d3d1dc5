"""What the tests of the framework adapters share."""

import contextlib
import os
import socket
import subprocess
import sys
import textwrap

import psutil


def lists(batches):
    return [batch.tolist() for batch in batches]


def epoch_of(dataset, epoch, rank=0, world_size=1, **how):
    return lists(dataset.iterate(rank, world_size, epoch, **how))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def environment_for(server):
    return os.environ | {"FEEDLINE_URL": server.url, "FEEDLINE_TOKEN": server.token}


@contextlib.contextmanager
def python(*arguments, **options):
    """A Python process whose output is piped. It is killed afterwards, with its descendants."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                root = psutil.Process(process.pid)
                for member in [*root.children(recursive=True), root]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()


def output_of(process):
    output = process.communicate(timeout=100)[0]
    assert process.returncode == 0, output
    return output


def script_in(folder, source):
    script = folder / "job.py"
    script.write_text(textwrap.dedent(source))
    return script
