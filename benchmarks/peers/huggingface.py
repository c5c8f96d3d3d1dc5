"""Tokenizing and packing with Hugging Face `datasets`, streaming. Run it to fetch the tokenizer."""

import itertools
import sys
from pathlib import Path
from typing import Any

import datasets
import huggingface_hub
import numpy as np
import pyarrow as pa
import tokenizers

from benchmarks.definitions.workloads import CONTEXT, END_OF_TEXT, TOKENIZER, WORKLOADS, shards
from benchmarks.harness.job import Batches

ROWS = WORKLOADS["tokens"].rows


def opened(data: str) -> tuple[Any, Any]:
    files = shards(data, "tokens")
    texts = datasets.load_dataset("json", data_files=files, split="train", streaming=True)
    return texts.repeat(None), tokenizers.Tokenizer.from_file(Path(data, TOKENIZER)).compile()


def plain(workload: str, data: str) -> Batches:
    """As language-model scripts do it: batched maps over lists. Each drops its last tokens."""
    texts, tokenizer = opened(data)
    end = tokenizer.token_to_id(END_OF_TEXT)

    def tokenized(batch: Any) -> Any:
        return {"ids": [[*each.ids, end] for each in tokenizer.encode_batch(batch["text"])]}

    def packed(batch: Any) -> Any:
        ids = list(itertools.chain.from_iterable(batch["ids"]))
        return {"ids": [ids[i : i + CONTEXT] for i in range(0, len(ids) - CONTEXT + 1, CONTEXT)]}

    rows = texts.map(tokenized, batched=True, remove_columns=["text"]).map(packed, batched=True)
    for batch in rows.iter(ROWS):
        yield np.array(batch["ids"], np.int32)


def tuned(workload: str, data: str) -> Batches:
    """One map over Arrow tables, in which no token becomes a Python object."""
    texts, tokenizer = opened(data)
    end = np.array([tokenizer.token_to_id(END_OF_TEXT)])

    def packed(table: pa.Table) -> pa.Table:
        encodings = tokenizer.encode_batch(table["text"].to_pylist())
        parts = [part for each in encodings for part in (np.from_dlpack(each.ids_dlpack), end)]
        ids = np.concatenate(parts, dtype=np.int32)
        rows = pa.FixedSizeListArray.from_arrays(ids[: len(ids) // CONTEXT * CONTEXT], CONTEXT)
        return pa.table({"ids": rows})

    for table in texts.with_format("arrow").map(packed, batched=True).iter(ROWS):
        yield table["ids"].combine_chunks().flatten().to_numpy().reshape(ROWS, CONTEXT)


if __name__ == "__main__":
    huggingface_hub.hf_hub_download("openai-community/gpt2", TOKENIZER, local_dir=sys.argv[1])
