"""Feedline's side, as a new user would write it: per element, default options, no tuning."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

import feedline as fl
from benchmarks.definitions.burn import BATCH_SIZE, Burn
from benchmarks.definitions.operator_cases import CASES, Ingredients
from benchmarks.definitions.workloads import (
    BOUNDARIES,
    CLICK_DTYPES,
    CONTEXT,
    END_OF_TEXT,
    ENDLESS,
    FLOATS,
    INTS,
    MEAN,
    SIDE,
    STD,
    TOKENIZER,
    after_epochs,
    bulk_batch,
    labelled_images,
    picture_count,
    shards,
)
from benchmarks.harness.job import AsyncBatches, Batches
from feedline_client import Client


def click_features(row: Any) -> Any:
    dense = np.log1p(np.stack([row[name] for name in FLOATS]).astype(np.float32))
    return dense, np.stack([row[name] for name in INTS]) % 100000, row["label"]


def augmented(data: bytes, reduced: bool) -> Any:
    if reduced:
        image = fl.image.decode_random_resized_crop(data, SIDE, antialias=False)
    else:
        image = fl.image.random_resized_crop(fl.image.decode(data), SIDE, antialias=False)
    return fl.image.normalize(fl.image.random_flip(image), MEAN, STD)


def pictures(records: fl.Dataset, reduced: bool = False) -> fl.Dataset:
    features = {"image": {"dtype": "bytes"}, "label": {"dtype": "int64"}}
    rows = records.shuffle(1000).parse_example(features)
    return rows.map(lambda row: (augmented(row["image"], reduced), row["label"])).batch(64)


def dataset(workload: str, data: str) -> fl.Dataset:
    """The small data repeats, so the automatic cache would replay what is to be timed."""
    return steps(workload, data).with_options(auto_cache=False)


def steps(workload: str, data: str) -> fl.Dataset:
    files = shards(data, workload)
    match workload:
        case "scalars":
            numbers = fl.Dataset.range(ENDLESS).map(lambda x: x * 2 + 1)
            return numbers.filter(lambda x: x % 3 != 0).batch(1024)
        case "csv":
            rows = fl.Dataset.from_csv(files).repeat()
            return rows.map(click_features).shuffle(10000).batch(1024)
        case "examples":
            records = fl.Dataset.from_tfrecord(files).repeat().shuffle(10000)
            rows = records.parse_example({n: {"dtype": d} for n, d in CLICK_DTYPES.items()})
            return rows.map(click_features).batch(1024)
        case "sequences":
            records = fl.Dataset.from_tfrecord(files).repeat().shuffle(10000)
            rows = records.parse_example({"tokens": {"dtype": "int64", "shape": [None]}})
            tokens = rows.map(lambda row: row["tokens"])
            return tokens.bucket_by_sequence_length(lambda x: len(x), BOUNDARIES, [64] * 5)
        case "images" | "photos" | "photos-reduced":
            return pictures(fl.Dataset.from_tfrecord(files).repeat(), workload.endswith("reduced"))
        case "tokens":
            rows, path = fl.Dataset.from_jsonl(files).repeat(), f"{data}/{TOKENIZER}"
            ids = rows.map(lambda row: fl.text.tokenize(row["text"], path, append=END_OF_TEXT))
            return ids.pack(CONTEXT).map(lambda row: row["tokens"]).batch(64)
        case "arrays":
            rows = fl.Dataset.from_tensor_slices(labelled_images(data)).shuffle().repeat()
            return rows.map(lambda image, label: (image.astype(np.float32) / 255, label)).batch(256)
        case "sparse":
            rows = fl.Dataset.range(ENDLESS).map(lambda x: np.full(x % 50, x))
            return rows.dense_to_sparse_batch(256, [50])
        case "bulk":
            return fl.Dataset.from_tensors(bulk_batch()).repeat()
    raise ValueError(f"no workload is called {workload}")


def in_process(workload: str, data: str) -> Batches:
    yield from dataset(workload, data)


async def in_process_async(workload: str, data: str) -> AsyncBatches:
    async for batch in dataset(workload, data):
        yield batch


def epochs(data: str, count: int, repeat: bool = False, cache: bool = True) -> Batches:
    records = fl.Dataset.from_tfrecord(shards(data, "images"))
    batches = pictures(records.repeat(count) if repeat else records).with_options(auto_cache=cache)
    warm_up, total = dataset("images", data).take(4), count * picture_count(data)
    yield from after_epochs(warm_up, [batches] * (1 if repeat else count), total)


def served(workload: str, data: str, transport: Literal["http", "websocket"]) -> Batches:
    token = secrets.token_hex()
    with server(data, token) as url, Client(url, token=token) as client:
        client.register(dataset(workload, data), name=workload)
        yield from client.stream(workload, transport=transport)


@contextlib.contextmanager
def server(data: str, token: str, *flags: str) -> Iterator[str]:
    """A real server in another process. Gives its URL once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    with tempfile.TemporaryDirectory() as state:
        command = [sys.executable, "-m", "feedline_service", "serve"]
        command += ["--host", host, "--port", str(port), "--data", data, "--state", state]
        command += ["--log-level", "warning", *flags]
        with subprocess.Popen(
            command, env=os.environ | {"FEEDLINE_TOKEN": token}, stdout=subprocess.DEVNULL
        ) as process:
            try:
                while not listens(host, port):
                    if process.poll() is not None:
                        raise RuntimeError(f"the server ended with status {process.returncode}")
                    time.sleep(0.02)
                yield f"http://{host}:{port}"
            finally:
                process.kill()


def listens(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def operator(case: str, size: str, data: str) -> Batches:
    pipeline = CASES[case].pipeline(Ingredients(fl.Dataset, np.take, size, data))
    while callable(pipeline):
        yield pipeline()
    yield from pipeline


def opaque(loops: int, length: int, workers: int | Literal["auto"]) -> Batches:
    results = fl.Dataset.range(ENDLESS).map(Burn(loops, length), num_parallel_calls=workers)
    yield from results.batch(BATCH_SIZE)
