import runpy

import torch

from tests.support.servers import ROOT
from tests.support.training import environment_for, free_port, output_of, python

DDP = ROOT / "examples" / "torch_ddp.py"


def torchrun(ranks, checkpoint, epochs, server):
    flags = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    job = DDP, checkpoint, f"--epochs={epochs}"
    return python("-m", "torch.distributed.run", *flags, *job, env=environment_for(server))


def trained_alone(epochs):
    torch.manual_seed(0)
    model, dataset = torch.nn.Linear(3, 1), runpy.run_path(str(DDP))["pipeline"]()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.9)
    for _ in range(epochs):
        for x, y in dataset:
            optimizer.zero_grad()
            (model(torch.tensor(x))[:, 0] - torch.tensor(y)).square().mean().backward()
            optimizer.step()
    return model.state_dict()


def test_a_killed_ddp_job_continues_on_fewer_ranks_and_ends_with_the_same_model(server, tmp_path):
    checkpoint = tmp_path / "run.pt"
    with torchrun(3, checkpoint, 10_000, server) as job:
        assert any(line.startswith("saved step 30,") for line in job.stdout)
    step = torch.load(checkpoint)["step"]
    epochs = step // 50 * 2 + 2  # of 25 steps, so that the last step is saved
    with torchrun(2, checkpoint, epochs, server) as job:
        assert f"starting after step {step} on 2 ranks" in output_of(job)
    final = torch.load(checkpoint)
    assert final["step"] == 25 * epochs
    torch.testing.assert_close(final["model"], trained_alone(epochs), atol=1e-5, rtol=0)


def test_the_jax_loop_learns_on_four_devices():
    with python(ROOT / "examples" / "jax_loop.py") as job:
        *_, last_epoch, weights = output_of(job).splitlines()
    assert last_epoch.endswith("on 4 devices")
    assert weights == "weights 2.0 -3.0 1.0"
