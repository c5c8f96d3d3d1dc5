"""Jobs of several processes, which meet on loopback."""

import json
from contextlib import ExitStack

from tests.support.servers import free_port
from tests.support.training import (
    environment_for,
    epoch_of,
    output_of,
    python,
    script_in,
)

TORCH_JOB = """
    import json, sys
    import torch, torch.distributed as dist
    from torch.utils.data import DataLoader
    from feedline_client import Client, SpecError
    from feedline_client.torch import TorchDataset

    pipeline, port = sys.argv[1:]
    made_early = TorchDataset(Client().stream(pipeline))

    def lists(batches):
        return [batch.tolist() for batch in batches]

    def work(rank):
        dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", world_size=4, rank=rank)
        # Ranks 0 and 1 hold the halves of one model, and so need the same batches.
        groups = [dist.new_group([0, 2]), dist.new_group([1, 3])]
        loader = DataLoader(made_early, batch_size=None, num_workers=2)
        found = {"world": [lists(loader), lists(loader)], "grid": []}
        for batch in TorchDataset(Client().stream(pipeline), group=groups[rank % 2]):
            found["grid"].append(batch.tolist())
            dist.barrier()
        try:
            TorchDataset(Client().stream(pipeline), group=groups[1 - rank % 2])
        except SpecError as error:
            found["outsider"] = str(error)
        everyones = [None] * 4
        dist.all_gather_object(everyones, found)
        if rank == 0:
            print(json.dumps(everyones), flush=True)
        dist.destroy_process_group()

    torch.multiprocessing.start_processes(work, nprocs=4, start_method="fork")
"""

JAX_JOB = """
    import json, sys
    import jax, numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec
    from feedline_client import Client, SpecError
    from feedline_client.devices import prefetch_to_device
    from feedline_client.jax import JaxDataset

    fixed, unfixed, port, process = sys.argv[1:]
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, int(process), cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    mesh = Mesh(np.reshape(jax.devices(), (2, 4)), ("across", "within"))
    found = {}
    for axis in mesh.axis_names:
        data = prefetch_to_device(Client().stream(fixed), NamedSharding(mesh, PartitionSpec(axis)))
        found[axis] = [
            [batch.shape, {s.index[0].start: s.data.tolist() for s in batch.addressable_shards}]
            for batch in data
        ]
    try:
        JaxDataset(Client().stream(unfixed), NamedSharding(mesh, PartitionSpec("across")))
    except SpecError as error:
        found["unfixed"] = str(error)
    print(json.dumps(found))
"""


def test_torch_ranks_come_from_the_world_or_from_a_data_parallel_group(
    numbers, server, client, tmp_path
):
    arguments = script_in(tmp_path, TORCH_JOB), client.register(numbers)["id"], free_port()
    with python(*arguments, env=environment_for(server)) as job:
        everyones = json.loads(output_of(job).splitlines()[-1])
    for rank, found in enumerate(everyones):
        assert found["world"] == [epoch_of(numbers, epoch, rank, 4) for epoch in (0, 1)]
        assert found["grid"] == epoch_of(numbers, 0, rank // 2, 2)
        assert "not a member" in found["outsider"]


def test_jax_processes_read_the_rows_that_their_devices_hold(numbers, server, client, tmp_path):
    fixed, unfixed = numbers.rebatch(4, drop_remainder=True), numbers.rebatch(6)
    ids = [client.register(dataset)["id"] for dataset in (fixed, unfixed)]
    arguments = script_in(tmp_path, JAX_JOB), *ids, free_port()
    with ExitStack() as stack:
        environment = environment_for(server) | {"JAX_CPU_COLLECTIVES_IMPLEMENTATION": "gloo"}
        jobs = [stack.enter_context(python(*arguments, n, env=environment)) for n in (0, 1)]
        everyones = [json.loads(output_of(job).splitlines()[-1]) for job in jobs]
    for process, found in enumerate(everyones):
        own = epoch_of(fixed, 0, process, 2)
        assert found["across"] == [[[8], {str(4 * process): batch}] for batch in own]
        assert found["within"] == [
            [[4], {str(row): [n] for row, n in enumerate(batch)}] for batch in epoch_of(fixed, 0)
        ]
        assert "drop_remainder=True" in found["unfixed"]
