"""Waiting for other threads and processes by condition rather than by the clock."""

import subprocess
import sys
import textwrap
import time


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def settled(measure, seconds=60):
    """The value of `measure` once it has stopped changing."""
    readings = [measure()]

    def is_still():
        readings.append(measure())
        return len(readings) > 20 and len(set(readings[-20:])) == 1

    until(is_still, seconds)
    return readings[-1]


def run_script(folder, source, **options):
    """Runs Python source as a script of its own, and gives what it printed."""
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    done = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, timeout=60, cwd=folder, **options
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
