"""A DistributedDataParallel job that can be killed, and continued on any number of ranks.

    feedline serve &
    torchrun --nproc-per-node 3 examples/torch_ddp.py run.pt    # kill it at any time
    torchrun --nproc-per-node 2 examples/torch_ddp.py run.pt

The global batches do not depend on the number of ranks, so it ends with the model of an unbroken
run, up to the rounding of the gradients' sums.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import feedline as fl
from feedline_client import Client
from feedline_client.torch import TorchDataset

SAVE_EVERY = 10


def example(_):
    x = fl.random.normal(size=3).astype(np.float32)
    noise = fl.random.normal(scale=0.5)
    return x, np.float32(2 * x[0] - 3 * x[1] + x[2] + 1 + noise)


def pipeline():
    return fl.Dataset.range(2400).map(example).shuffle(1000).batch(96, drop_remainder=True)


def save(checkpoint, path):
    partial = path.with_name(path.name + ".partial")
    torch.save(checkpoint, partial)
    partial.replace(path)  # a kill leaves the old checkpoint or the new one, never half of one


def train(client, path, epochs):
    torch.manual_seed(0)
    model = DistributedDataParallel(torch.nn.Linear(3, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.9)
    registered = client.register(pipeline())
    data = TorchDataset(client.stream(registered["id"], global_batch=True))
    parts = {"model": model.module, "optimizer": optimizer, "data": data}

    step = 0
    if path.exists():
        checkpoint = torch.load(path)
        step = checkpoint["step"]
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])
    if data.rank == 0:
        print(f"starting after step {step} on {data.world_size} ranks", flush=True)

    while data.epoch < epochs:
        for x, y in data:
            loss = torch.nn.functional.mse_loss(model(x).squeeze(1), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if step % SAVE_EVERY == 0 and data.rank == 0:  # one rank's state resumes them all
                save({name: p.state_dict() for name, p in parts.items()} | {"step": step}, path)
                print(f"saved step {step}, loss {loss.item():.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--epochs", type=int, default=100)
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    with Client() as local_client:  # the server at FEEDLINE_URL, or else this machine's
        train(local_client, arguments.checkpoint, arguments.epochs)
    dist.destroy_process_group()
