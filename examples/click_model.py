"""A click model, from Hive-partitioned Parquet with nulls. The last day validates it.

torchrun --nproc-per-node 2 examples/click_model.py data/clicks clicks.pt
"""

import ddp
import numpy as np
from torch import nn

import feedline as fl

BUCKETS, BATCH, WIDTH = 1000, 96, 4


def features(row, sites):
    price = np.float32(row["price"])
    return {
        "user": fl.text.hash_bucket(row["user_id"], BUCKETS),
        "ad": fl.text.hash_bucket(row["ad_id"], BUCKETS),
        "site": fl.text.lookup(row["site"], sites),
        "numbers": np.array([np.log1p(np.nan_to_num(price)), np.isnan(price)], np.float32),
        "clicked": np.float32(row["clicked"]),
    }


class ClickModel(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.tables = nn.ModuleDict({key: nn.Embedding(size, WIDTH) for key, size in sizes.items()})
        self.numbers = nn.Linear(2, WIDTH)
        self.head = nn.Sequential(nn.Tanh(), nn.Linear(WIDTH, 1))

    def forward(self, batch):
        ids = sum(table(batch[key]) for key, table in self.tables.items())
        logits = self.head(ids + self.numbers(batch["numbers"])).squeeze(1)
        return nn.functional.binary_cross_entropy_with_logits(
            logits, batch["clicked"], reduction="none"
        )


def prepare(folder):
    *earlier, last = sorted(folder.glob("day=*"))
    # A null is "" in text and NaN in floats. Integer ids need a default to stay integers.
    training, validation = (
        fl.Dataset.from_parquet(days, defaults={"ad_id": -1}) for days in (earlier, last)
    )
    sites = fl.text.build_vocabulary(training.map(lambda row: row["site"]), min_count=5)
    sizes = {"user": BUCKETS, "ad": BUCKETS, "site": len(sites) + 1}  # one more for unknown sites
    return (
        ClickModel(sizes),
        training.shuffle().map(lambda row: features(row, sites)).batch(BATCH, drop_remainder=True),
        validation.map(lambda row: features(row, sites)).batch(BATCH),
    )


if __name__ == "__main__":
    ddp.main(prepare)
