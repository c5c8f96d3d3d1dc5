"""The dataset inside torch's DataLoader, torchdata's StatefulDataLoader and Lightning."""

from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import feedline as fl
from feedline_client.torch import TorchDataset
from tests.support.training import epoch_of, lists

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.filterwarnings("ignore:'set_vital' is deprecated"),
    pytest.mark.filterwarnings(r"ignore:.*fork\(\)"),
]


def loader_of(data, workers, persistent=False, kind=DataLoader, context="fork"):
    options = {"persistent_workers": persistent, "multiprocessing_context": context}
    return kind(data, batch_size=None, num_workers=workers, **options if workers else {})


@pytest.mark.parametrize("persistent", [False, True])
def test_forked_workers_keep_the_order_and_epochs_advance(numbers, source_of, persistent):
    data = TorchDataset(source_of(numbers), rank=1, world_size=2)
    loader = loader_of(data, 3, persistent)
    assert len(loader) == 5
    assert lists(islice(data, 2)) == epoch_of(numbers, 0, 1, 2)[:2]
    state = data.state_dict()
    assert lists(loader) == epoch_of(numbers, 1, 1, 2)
    assert lists(islice(loader, 1)) == epoch_of(numbers, 2, 1, 2)[:1]
    assert lists(loader) == epoch_of(numbers, 3, 1, 2)
    with pytest.raises(fl.CheckpointError, match="StatefulDataLoader"):
        data.state_dict()
    data.load_state_dict(state)
    assert lists(loader) == epoch_of(numbers, 0, 1, 2)[2:]


@pytest.mark.parametrize(("remote", "persistent"), [(True, False), (False, True)])
def test_spawned_workers_do_too(numbers, client, remote, persistent):
    data = TorchDataset(client.stream(client.register(numbers)["id"]) if remote else numbers)
    loader = loader_of(data, 1 + persistent, persistent, context="spawn")
    assert [lists(loader), lists(loader)] == [epoch_of(numbers, 0), epoch_of(numbers, 1)]


def test_a_worker_runs_python_functions_and_passes_on_every_leaf():
    def noisy(n):
        return np.arange(n) + np.random.randint(100)

    rows = fl.Dataset.range(1, 9).map(noisy, num_parallel_calls=2)
    dataset = fl.Dataset.zip([rows.ragged_batch(4), rows.dense_to_sparse_batch(4, [None])])
    with torch.sparse.check_sparse_tensor_invariants():
        found = list(loader_of(TorchDataset(dataset), 2))
    for (ragged, sparse), (true_ragged, true_sparse) in zip(found, dataset, strict=True):
        assert lists(ragged.unbind()) == true_ragged.to_list()
        assert sparse.to_dense().tolist() == true_sparse.to_dense().tolist()


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
@pytest.mark.parametrize("taken", [3, 10, None])
def test_torchdata_resumes_exactly(numbers, source_of, workers, persistent, taken):
    def make():
        return loader_of(TorchDataset(source_of(numbers)), workers, persistent, StatefulDataLoader)

    loader, resumed = make(), make()
    lists(loader)
    first = lists(islice(loader, taken))
    resumed.load_state_dict(loader.state_dict())
    rest = [] if taken is None else lists(resumed)
    assert first + rest == epoch_of(numbers, 1)
    assert lists(resumed) == epoch_of(numbers, 2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("sized", "fetching", "saved_step"),
    [
        *[(sized, not sized, step) for sized in (True, False) for step in (14, 20, None)],
        (False, False, None),
    ],
)
def test_lightning_goes_through_the_epochs_and_resumes_unless_it_reads_ahead(
    numbers, tmp_path, sized, fetching, saved_step
):
    import pytorch_lightning as lightning

    dataset = numbers if sized else numbers.filter("lambda batch: batch[0] >= 0")

    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def training_step(self, batch):
            self.seen.append(batch.tolist())
            return self.weight * batch.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    class Fetcher(Recorder):
        def training_step(self, dataloader_iter):
            batch, _, _ = next(dataloader_iter)
            return super().training_step(batch)

    def fit(epochs, **options):
        saver = lightning.callbacks.ModelCheckpoint(
            tmp_path, "{step}", every_n_train_steps=saved_step, save_top_k=-1
        )
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(max_epochs=epochs, callbacks=saver, accelerator="cpu", **quiet)
        model = Fetcher() if fetching else Recorder()
        trainer.fit(model, TorchDataset(dataset), **options)
        return model.seen

    unbroken = [batch for epoch in range(4) for batch in epoch_of(dataset, epoch)]
    assert fit(2) == unbroken[:20]
    if sized or fetching:
        step = saved_step or 20
        assert fit(4, ckpt_path=tmp_path / f"step={step}.ckpt") == unbroken[step:]
