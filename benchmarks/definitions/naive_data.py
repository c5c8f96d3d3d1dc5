"""Seeded files for the optimizer's benchmarks, and a web server that answers late."""

import functools
import struct
import tempfile
import threading
import time
from collections.abc import Callable
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.definitions.records import masked
from benchmarks.harness.launch import WORK, note

LATENCY = 0.02
FEATURES = {f"f{i}": {"dtype": "float32", "shape": [8]} for i in range(40)}
PICTURES, CLASSES, TEXT_FILES = 2000, 10, 400


def _written_once(write: Callable[[Path], None]) -> Callable[[], str]:
    @functools.wraps(write)
    def folder() -> str:
        path = WORK / "naive" / write.__name__
        if not path.exists():
            note(f"Writing data to {path}")
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                draft = Path(scratch, "data")  # so that an interrupted write is never used
                draft.mkdir()
                write(draft)
                draft.replace(path)
        return str(path)

    return folder


@_written_once
def wide_table(folder: Path) -> None:
    """A rising `day`, and 60 columns of floats."""
    rng, rows = np.random.default_rng(0), 200_000
    columns = {f"c{i}": rng.random(rows, np.float32) for i in range(60)}
    table = pa.table({"day": np.arange(rows) // 2000, **columns})
    pq.write_table(table, folder / "0.parquet", row_group_size=20_000, use_dictionary=False)


def _field(number: int, payload: bytes) -> bytes:
    """A protobuf field of fewer than 2**14 bytes."""
    size = len(payload)
    length = [size] if size < 128 else [size & 127 | 128, size >> 7]
    return bytes([number << 3 | 2, *length]) + payload


@_written_once
def wide_examples(folder: Path) -> None:
    rng = np.random.default_rng(0)

    def record() -> bytes:
        lists = (_field(2, _field(1, rng.random(8, np.float32).tobytes())) for _ in FEATURES)
        entries = zip(FEATURES, lists, strict=True)
        data = _field(
            1, b"".join(_field(1, _field(1, k.encode()) + _field(2, v)) for k, v in entries)
        )
        length = struct.pack("<Q", len(data))
        return length + masked(length) + data + masked(data)

    (folder / "0.tfrecord").write_bytes(b"".join(record() for _ in range(500)) * 40)


@_written_once
def pictures(folder: Path) -> None:
    """JPEGs of 256 x 320 pixels and about 20 kB, in a folder for each class."""
    rng = np.random.default_rng(0)
    for index in range(PICTURES):
        coarse = rng.integers(256, size=(24, 30, 3), dtype=np.uint8)
        pixels = cv2.resize(coarse, (320, 256), interpolation=cv2.INTER_CUBIC)
        path = folder / str(index % CLASSES) / f"{index}.jpg"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 75])[1].tobytes())


@_written_once
def photos(folder: Path) -> None:
    """JPEGs of 1536 x 2048 pixels, with a camera's noise."""
    rng = np.random.default_rng(0)
    (folder / "0").mkdir()
    for index in range(16):
        coarse = rng.integers(240, size=(96, 128, 3), dtype=np.uint8)
        pixels = cv2.resize(coarse, (2048, 1536)) + rng.integers(
            8, size=(1536, 2048, 1), dtype="u1"
        )
        cv2.imwrite(str(folder / "0" / f"{index}.jpg"), pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])


@_written_once
def short_texts(folder: Path) -> None:
    for file in range(TEXT_FILES):
        (folder / f"{file}.txt").write_text("".join(f"line {i} of {file}\n" for i in range(64)))


class _Late(SimpleHTTPRequestHandler):
    def send_head(self):  # type: ignore[no-untyped-def]
        time.sleep(LATENCY)
        return super().send_head()

    def log_message(self, *_: object) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_: object) -> None:
        """Readers leave in the middle of answers."""


@functools.cache
def late_urls() -> list[str]:
    """Those of `short_texts`, on a loopback server that lasts as long as this process."""
    server = _Server(("127.0.0.1", 0), functools.partial(_Late, directory=short_texts()))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return [f"http://127.0.0.1:{server.server_port}/{file}.txt" for file in range(TEXT_FILES)]
