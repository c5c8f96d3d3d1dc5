"""What the tests of ranks, checkpoints and framework adapters share."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import textwrap

import psutil


def lists(batches):
    return [batch.tolist() for batch in batches]


def state_after(dataset, count, *rank, **how):
    with dataset.iterate(*rank, **how) as batches:
        assert len(list(itertools.islice(batches, count))) == count
        return json.loads(json.dumps(batches.state_dict()))


def epoch_of(dataset, epoch, rank=0, world_size=1, **how):
    return lists(dataset.iterate(rank, world_size, epoch, **how))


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
