import itertools
import runpy

import pytest
import torch

from feedline_client.torch import to_torch
from tests.support.servers import ROOT, free_port
from tests.support.training import environment_for, output_of, python, script_in

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    runpy.run_path(str(EXAMPLES / "sample_data.py"))["write_all"](folder)
    return folder


def torchrun(server, ranks, *job):
    flags = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return python("-m", "torch.distributed.run", *flags, *job, env=environment_for(server))


def train_unbroken(model, dataset, steps):
    """In this process, with no server, ranks or checkpoints."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    epochs = itertools.chain.from_iterable(itertools.repeat(dataset))
    for batch in itertools.islice(epochs, steps):
        optimizer.zero_grad()
        model(to_torch(batch)).mean().backward()
        optimizer.step()


@torch.no_grad()
def losses_of(model, dataset):
    return torch.cat([model(to_torch(batch)) for batch in dataset])


@pytest.mark.parametrize(
    ("name", "folder", "ranks_before", "ranks_after"),
    [
        ("image_classifier", "pets", 2, 1),
        ("language_model", "corpus", 1, 2),
        ("click_model", "clicks", 2, 2),
    ],
)
def test_a_killed_job_resumes_and_ends_with_the_model_of_an_unbroken_one(
    name, folder, ranks_before, ranks_after, data, server, tmp_path, monkeypatch
):
    script, checkpoint = EXAMPLES / f"{name}.py", tmp_path / "run.pt"
    command = script, data / folder, checkpoint
    with torchrun(server, ranks_before, *command, "--steps=1000000") as job:
        assert any(line.startswith("saved step 10,") for line in job.stdout)
    killed_at = torch.load(checkpoint)["step"]
    steps = killed_at + 25
    with torchrun(server, ranks_after, *command, f"--steps={steps}") as job:
        first, *_, last = output_of(job).splitlines()
    assert first == f"starting after step {killed_at} on {ranks_after} ranks"

    monkeypatch.syspath_prepend(EXAMPLES)
    torch.manual_seed(0)
    model, training, validation = runpy.run_path(str(script))["prepare"](data / folder)
    untrained = losses_of(model, validation)
    train_unbroken(model, training, steps)
    resumed = torch.load(checkpoint)["model"]
    torch.testing.assert_close(resumed, model.state_dict(), atol=1e-4, rtol=0)

    trained = losses_of(model, validation)
    assert trained.mean() < untrained.mean()
    _, _, loss, _, rows, _ = last.split()
    assert (float(loss), int(rows)) == pytest.approx(
        (trained.mean().item(), len(trained)), abs=1e-3
    )


def test_a_job_leaves_no_gloo_thread_to_abort_its_exit(data, server, tmp_path):
    source = f"""
        import sys
        from contextlib import suppress
        from pathlib import Path

        sys.path.insert(0, {str(EXAMPLES)!r})
        import click_model, ddp

        def count_threads():
            names = []
            for thread in Path("/proc/self/task").iterdir():
                with suppress(OSError):  # it has just ended
                    names.append((thread / "comm").read_text())
            print("threads", sum("gloo" in name for name in names))

        def prepare(folder):
            count_threads()
            return click_model.prepare(folder)

        ddp.main(prepare)
        count_threads()
    """
    command = script_in(tmp_path, source), data / "clicks", tmp_path / "run.pt", "--steps=2"
    with torchrun(server, 1, *command) as job:
        during, *_, after = output_of(job).splitlines()
    assert during != after == "threads 0"


def test_the_jax_loop_learns_on_four_devices():
    with python(EXAMPLES / "jax_loop.py") as job:
        *_, last_epoch, weights = output_of(job).splitlines()
    assert last_epoch.endswith("on 4 devices")
    assert weights == "weights 2.0 -3.0 1.0"
