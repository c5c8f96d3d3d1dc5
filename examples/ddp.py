"""The DistributedDataParallel loop that the PyTorch examples share. It may be killed at any time.

The global batches do not depend on the number of ranks. So a job that is started again, on any
number that divides the batch size, ends with the model of an unbroken run, up to the rounding of
the gradients' sums.
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist

# DDP would import this later, and its default arguments would then keep the process group alive.
# A Gloo thread that outlives `destroy_process_group` can abort the interpreter's exit.
import torch.distributed.nn
from torch.nn.parallel import DistributedDataParallel

from feedline_client import Client
from feedline_client.torch import TorchDataset

SAVE_EVERY = 10


def served(client, dataset, **how):
    """All ranks register one pipeline and get one id, so the server computes it once."""
    return TorchDataset(client.stream(client.register(dataset)["id"], **how))


def report(message):
    if dist.get_rank() == 0:
        print(message, flush=True)


def save(checkpoint, path):
    partial = path.with_name(path.name + ".partial")
    torch.save(checkpoint, partial)
    partial.replace(path)  # a kill leaves the old checkpoint or the new one, never half of one


def train(model, data, path, steps):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    parts = {"model": model, "optimizer": optimizer, "data": data}
    step = 0
    if path.exists():
        checkpoint = torch.load(path)
        step = checkpoint["step"]
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])
    report(f"starting after step {step} on {data.world_size} ranks")

    parallel = DistributedDataParallel(model)
    while step < steps:
        if data.epoch > step:  # an epoch was empty, so this loop would never end
            raise SystemExit("the training data does not fill one batch")
        for batch in data:  # the rest of the checkpoint's epoch, then each following one
            loss = parallel(batch).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if data.rank == 0 and (step % SAVE_EVERY == 0 or step == steps):
                # One rank's state resumes them all.
                save({name: p.state_dict() for name, p in parts.items()} | {"step": step}, path)
                report(f"saved step {step}, loss {loss.item():.3f}")
            if step == steps:
                break


@torch.no_grad()
def validate(model, data):
    model.eval()
    totals = torch.zeros(2, dtype=torch.float64)
    for batch in data:
        losses = model(batch)
        totals += torch.tensor([losses.sum(), len(losses)])
    dist.all_reduce(totals)
    report(f"validation loss {totals[0] / totals[1]:.4f} over {totals[1]:.0f} rows")


def main(prepare):
    """`prepare(folder)` gives a model, a training dataset and a validation dataset.

    The model takes a batch, and gives a loss for each row.
    """
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path, help="the data, under the server's --data")
    parser.add_argument("checkpoint", type=Path, help="resumed if it exists")
    parser.add_argument("--steps", type=int, default=1000)
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    # Absolute, so that it means the same folder here and on the server.
    model, training, validation = prepare(arguments.folder.resolve())
    with Client() as client:  # the server at FEEDLINE_URL, or else this machine's
        batches = served(client, training, global_batch=True)
        train(model, batches, arguments.checkpoint, arguments.steps)
        validate(model, served(client, validation, uneven=True))
    dist.destroy_process_group()
