"""A contestant's process: reads its orders from a file, and adds a JSON line for each job."""

import dataclasses
import faulthandler
import gc
import json
import pkgutil
import sys
import traceback
from pathlib import Path

from benchmarks.harness.job import Job, Run
from benchmarks.harness.timing import measure

PATIENCE_S = 90  # past its planned time, a job has hung


def main(orders_file: str, results_file: str) -> None:
    orders = json.loads(Path(orders_file).read_text())
    name, warm_up, seconds = orders["name"], orders["warm_up"], orders["seconds"]
    program = pkgutil.resolve_name(orders["program"])
    with Path(results_file).open("w", buffering=1) as results:
        for job in (Job(**fields) for fields in orders["jobs"]):
            faulthandler.dump_traceback_later(warm_up + seconds + PATIENCE_S, exit=True)
            try:
                batches = program(**job.arguments, **orders["options"])
                run = measure(batches, job, name, warm_up, seconds)
            except Exception as error:
                traceback.print_exc()
                run = Run(job.name, name, error=f"{type(error).__name__}: {error}")
            gc.collect()  # so that this job's threads do not run beside the next job
            print(json.dumps(dataclasses.asdict(run)), file=results)


if __name__ == "__main__":
    main(*sys.argv[1:])
