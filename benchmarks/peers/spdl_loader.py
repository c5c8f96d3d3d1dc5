"""SPDL, with a thread for each core and a batch for each task."""

from spdl.pipeline import PipelineBuilder

from benchmarks.definitions.workloads import CORES
from benchmarks.harness.job import Batches
from benchmarks.peers.bare_pictures import load_pictures, normalized, shuffled_paths


def tuned(workload: str, data: str) -> Batches:
    builder = PipelineBuilder().add_source(shuffled_paths(data, workload))
    builder.pipe(lambda paths: normalized(load_pictures(workload, paths)), concurrency=CORES)
    pipeline = builder.add_sink(2).build(num_threads=CORES)
    with pipeline.auto_stop():
        yield from pipeline
