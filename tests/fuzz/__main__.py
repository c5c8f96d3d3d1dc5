"""`python -m tests.fuzz TARGET FIRST:LAST` runs those cases, under caps on memory and time.

A case fails by a 5xx, an error that is not Feedline's, a hang or a crash. Its number alone decides
it, and the last one begun is shown.
"""

import faulthandler
import random
import resource
import signal
import sys
import tempfile
from pathlib import Path

from tests.fuzz import local, served

TARGETS = {
    "specs": served.specs,
    "checkpoints": served.checkpoints,
    "lambdas": local.lambdas,
    "wire": local.wire,
}
_MOST_BYTES = 6 << 30  # a server inherits it
_CPU_SECONDS_A_CASE = 20


class Case(random.Random):
    def __init__(self, case):
        super().__init__(case)
        self.case = case


def main(target, cases):
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)  # shows where it hangs, and then ends it
    with tempfile.TemporaryDirectory() as folder, TARGETS[target](Path(folder).resolve()) as run:
        for case in range(*map(int, cases.split(":"))):
            signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_A_CASE)
            for given in run(Case(case)):
                print(case, *f"{given!r:.3000}".splitlines(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
