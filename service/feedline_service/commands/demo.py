"""`feedline demo`: a server, a pipeline over generated CSV files, and two trainer processes."""

import multiprocessing
import signal
import tempfile
import time
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import Progress

from feedline_client import Client
from feedline_service.embedded import serve
from feedline_wire import RunError

_FILES, _ROWS_A_FILE, _BATCH, _EPOCHS, _RANKS = 4, 32_768, 1024, 8, 2
_COLUMNS = ("price", "views", "age", "rating")
_LEARNING_RATE = 0.05

_FEATURES = f"np.log1p(np.stack([row[name] for name in {list(_COLUMNS)}])).astype(np.float32) - 2"
SPEC = {
    "name": "clicks",
    "steps": [
        {"op": "from_csv", "files": "clicks-*.csv"},
        {"op": "map", "fn": f"lambda row: {{'x': {_FEATURES}, 'y': row['clicked']}}"},
        {"op": "shuffle", "buffer_size": 10_000},
        {"op": "batch", "batch_size": _BATCH},
    ],
}


def run_demo() -> None:
    console = Console(highlight=False, markup=False, soft_wrap=True)
    with tempfile.TemporaryDirectory() as folder, serve(data=folder) as client:
        _write_clicks(Path(folder))
        console.print(
            f"Wrote {_FILES * _ROWS_A_FILE:,} rows of CSV, and serve them at {client.url}"
        )
        pipeline = client.register(SPEC)
        console.print(f"Registered {pipeline['name']} as {pipeline['id']}, with this plan:")
        for step in pipeline["plan"]:
            console.print(f"  {step}")
        console.print(f"Training a logistic regression in {_RANKS} processes")
        with ExitStack() as stack:
            trainers = [_start_trainer(stack, client, rank) for rank in range(_RANKS)]
            try:
                _coordinate(trainers, console)
            except (EOFError, ConnectionError):
                raise RunError("a trainer process ended early") from None


def _write_clicks(folder: Path) -> None:
    rng = np.random.default_rng(0)
    weights = np.array([-2.0, 3.0, -1.0, 1.5])
    for number in range(_FILES):
        features = rng.lognormal(2, 1, (_ROWS_A_FILE, len(_COLUMNS))).round(2)
        clicked = rng.random(_ROWS_A_FILE) < _sigmoid((np.log1p(features) - 2) @ weights)
        np.savetxt(
            folder / f"clicks-{number}.csv",
            np.column_stack([features, clicked]),
            "%.2f," * len(_COLUMNS) + "%d",
            header=",".join([*_COLUMNS, "clicked"]),
            comments="",
        )


def _start_trainer(stack: ExitStack, client: Client, rank: int) -> Any:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_train, args=(client.url, client.token, rank, theirs))
    with theirs:
        process.start()
    stack.enter_context(ours)
    stack.callback(process.join)
    stack.callback(process.terminate)
    return ours


def _coordinate(trainers: list[Any], console: Console) -> None:
    """Averages the trainers' weights after each epoch, and reports."""
    for trainer in trainers:
        trainer.recv()
    weights, total, began = np.zeros(len(_COLUMNS)), 0, time.perf_counter()
    with Progress(console=console, transient=True) as progress:
        for epoch in progress.track(range(_EPOCHS), description="Training"):
            start = time.perf_counter()
            for trainer in trainers:
                trainer.send(weights)
            learned, losses, rows = zip(*(trainer.recv() for trainer in trainers), strict=True)
            weights, total = np.mean(learned, axis=0), total + sum(rows)
            console.print(
                f"epoch {epoch}: loss {sum(losses) / sum(rows):.4f}, "
                f"{' + '.join(f'{count:,}' for count in rows)} rows, "
                f"{sum(rows) / (time.perf_counter() - start):,.0f} rows/s"
            )
    rate = total / (time.perf_counter() - began)
    console.print(f"Done: {total:,} rows at {rate:,.0f} rows/s. Weights: {weights.round(2)}")


def _train(url: str, token: str, rank: int, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    with Client(url, token) as client:
        stream = client.stream("clicks", rank=rank, world_size=_RANKS)
        pipe.send("ready")
        for _ in range(_EPOCHS):
            weights, loss, rows = pipe.recv(), 0.0, 0
            for batch in stream:
                x, y = batch["x"], batch["y"]
                logits = x @ weights
                loss += float((np.logaddexp(0, logits) - y * logits).sum())
                weights -= _LEARNING_RATE * x.T @ (_sigmoid(logits) - y) / len(y)
                rows += len(y)
            pipe.send((weights, loss, rows))


def _sigmoid(logits: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))
