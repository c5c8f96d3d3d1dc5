"""The tables in the benchmark of the sources. A column's first letter tells its type."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet

import feedline as fl
from benchmarks.definitions.source_case import Case, sliced

PART_ROWS, PARTS = 50_000, 4


def parts(scale: float, texts: int = 4, marks: str = "") -> Iterator[pa.Table]:
    """Four integers and four floats a row, two categories, and phrases that may hold `marks`."""
    rng = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = ["".join(rng.choice(letters, size)) for size in rng.integers(3, 10, 5000)]
    words[: len(marks) * 50] = [f"so{mark}" for mark in marks] * 50
    phrases = [" ".join(words[i] for i in row) for row in rng.integers(5000, size=(PART_ROWS, 6))]
    pools = [pa.array(words[-20:]), pa.array(words[-2000:]), *[pa.array(phrases)] * 2][:texts]
    for _ in range(max(1, round(PARTS * scale))):
        columns = {f"i{n}": rng.integers(10 ** (1 + 2 * n), size=PART_ROWS) for n in range(4)}
        columns |= {f"f{n}": rng.lognormal(2, 1.5, PART_ROWS).round(3) for n in range(4)}
        for n, pool in enumerate(pools):
            columns[f"s{n}"] = pool.take(rng.integers(len(pool), size=PART_ROWS))
        yield pa.table(columns)


def write_with(
    writer: Callable[..., Any], name: str, **content: object
) -> Callable[[Path, float], None]:
    def write(folder: Path, scale: float) -> None:
        with writer(str(folder / name), next(parts(1, **content)).schema) as file:
            for part in parts(scale, **content):
                file.write_table(part)

    return write


def arrow_case(
    write: Callable[[Path, float], None],
    dataset: Callable[[Path], fl.Dataset],
    read: Callable[[Path], Iterable[pa.RecordBatch]],
    **more: Any,
) -> Case:
    def arrays(folder: Path) -> Iterator[dict[str, np.ndarray]]:
        for batch in read(folder):
            named = zip(batch.column_names, batch.columns, strict=True)
            yield {name: each.to_numpy(zero_copy_only=False, writable=True) for name, each in named}

    return Case(write, dataset, lambda folder: map(len, read(folder)), sliced(arrays), **more)


def csv_case(quoting: str, **content: object) -> Case:
    options = pa.csv.WriteOptions(quoting_style=quoting)
    parsing = pa.csv.ParseOptions(newlines_in_values=quoting != "none")
    return arrow_case(
        write_with(partial(pa.csv.CSVWriter, write_options=options), "table.csv", **content),
        fl.Dataset.from_csv,
        lambda folder: pa.csv.read_csv(folder / "table.csv", parse_options=parsing).to_batches(),
        in_tfdata=True,
    )


def write_jsonl(folder: Path, scale: float) -> None:
    with (folder / "table.jsonl").open("w") as file:
        for part in parts(scale):
            file.writelines(f"{json.dumps(row)}\n" for row in part.to_pylist())


def columnar_case(writer: Callable[..., Any], read: Any, **content: object) -> Case:
    return arrow_case(write_with(writer, "table", **content), fl.Dataset.from_parquet, read)


def bare_parquet(folder: Path) -> Iterator[pa.RecordBatch]:
    return pa.parquet.ParquetFile(folder / "table").iter_batches()


def bare_arrow(folder: Path) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(folder / "table")) as file:
        yield from pa.ipc.open_stream(file)


def write_numpy(folder: Path, scale: float) -> None:
    shape = (round(20_000 * scale), 32, 32, 3)
    np.save(folder / "images.npy", np.random.default_rng(0).integers(256, size=shape, dtype="u1"))


CASES = {
    "csv-numbers": csv_case("none", texts=0),
    "csv-text": csv_case("none"),
    "csv-quoted": csv_case("needed", marks=',"\n'),
    "jsonl": arrow_case(
        write_jsonl,
        fl.Dataset.from_jsonl,
        lambda folder: pa.json.read_json(folder / "table.jsonl").to_batches(),
    ),
    "parquet-numbers": columnar_case(pa.parquet.ParquetWriter, bare_parquet, texts=0),
    "parquet-text": columnar_case(pa.parquet.ParquetWriter, bare_parquet),
    "arrow-numbers": columnar_case(pa.ipc.new_stream, bare_arrow, texts=0),
    "arrow-text": columnar_case(pa.ipc.new_stream, bare_arrow),
    "numpy": Case(
        write_numpy,
        fl.Dataset.from_numpy,
        lambda folder: [len(np.load(folder / "images.npy"))],
        sliced(lambda folder: [{"image": np.load(folder / "images.npy")}]),
        batch_size=256,
    ),
}
