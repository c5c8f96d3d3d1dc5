"""Writes small, made-up data for the PyTorch examples, with the flaws that real data has.

python examples/sample_data.py data
"""

import argparse
import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

SENTENCE = ["Ann", "Bo", "Zoë"], ["feeds", "follows"], ["the", "a"], ["cat.", "dog.", "parrot."]


def write_pets(folder, rng):
    """Each class has its own tint, mixed sizes, formats and modes, and a file cut short."""
    for channel, name in enumerate(["cat", "dog", "guinea pig"]):
        (folder / name).mkdir(parents=True)
        for number in range(40):
            pixels = rng.integers(0, 128, (*rng.integers(40, 100, 2), 3), np.uint8)
            pixels[..., channel] += 127
            image = Image.fromarray(pixels).convert({0: "RGBA", 1: "L"}.get(number, "RGB"))
            image.save(folder / name / f"{number}.{'JPG' if number % 4 else 'png'}")
        (folder / name / "cut.jpg").write_bytes((folder / name / "2.JPG").read_bytes()[:900])


def write_corpus(folder, rng):
    """Many short documents and a few long ones, in compressed shards. Some texts are null."""
    for name, documents, longest in [("web", 100, 4), ("books", 15, 30)]:
        (folder / name).mkdir(parents=True)
        for shard in range(2):
            lengths = rng.integers(1, longest, documents)
            texts = [" ".join(map(rng.choice, SENTENCE * length)) for length in lengths]
            with gzip.open(folder / name / f"part-{shard}.jsonl.gz", "wt") as file:
                for number, text in enumerate([*texts, None]):
                    print(json.dumps({"id": number, "text": text}), file=file)


def write_tokenizer(path):
    words = ["<unk>", *(word for choices in SENTENCE for word in choices)]
    ids = {word: number for number, word in enumerate(words)}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(path))


def write_clicks(folder, rng, rows=1200):
    """The site decides the chance of a click. A tenth of each feature is null."""
    sites = rng.zipf(1.7, rows)
    features = {
        "user_id": [f"u{user}" for user in rng.integers(0, 200, rows)],
        "ad_id": rng.choice(rng.integers(0, 2**62, 50), rows),
        "site": [f"site{site}.example" for site in sites],
        "price": rng.lognormal(size=rows),
    }
    columns = {key: pa.array(cells, mask=rng.random(rows) < 0.1) for key, cells in features.items()}
    columns["clicked"] = rng.random(rows) < np.where(sites == 1, 0.8, 0.1)
    columns["day"] = rng.choice(["2024-01-01", "2024-01-02", "2024-01-03"], rows)
    pq.write_to_dataset(
        pa.table(columns), folder, partition_cols=["day"], basename_template="part-{i}.parquet"
    )


def write_all(folder):
    rng = np.random.default_rng(0)
    write_pets(folder / "pets", rng)
    write_corpus(folder / "corpus", rng)
    write_tokenizer(folder / "corpus/tokenizer.json")
    write_clicks(folder / "clicks", rng)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    write_all(parser.parse_args().folder)
