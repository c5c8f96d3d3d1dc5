"""Logs as JSON lines, each with the ids of the pipeline and the stream that it is about."""

import json
import logging
import queue
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from logging.handlers import QueueHandler
from threading import Thread
from typing import Any

from feedline_wire.hiding import hidden

_MOST_UNWRITTEN = 10_000
_FLUSH_SECONDS = 1.0

logger = logging.getLogger("feedline.service")
_subject: ContextVar[Mapping[str, str] | None] = ContextVar("subject", default=None)


@contextmanager
def about(**ids: str) -> Iterator[None]:
    """Adds the ids to all that this task and its threads log."""
    token = _subject.set(ids)
    try:
        yield
    finally:
        _subject.reset(token)


def log(event: str, level: int = logging.INFO, /, **fields: Any) -> None:
    logger.log(level, event, extra={"fields": fields})


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "event": record.getMessage(),
            **(_subject.get() or {}),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        # It is ASCII, so no text can end a line or steer a terminal.
        return json.dumps({key: _shown(value) for key, value in line.items()})


def _shown(value: Any) -> Any:
    return value if value is None or isinstance(value, int | float) else hidden(str(value))


class _Lossy(QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            super().enqueue(record)


@contextmanager
def json_logs(level: str) -> Iterator[None]:
    """Logs to standard error from a thread, so that a pipe which nobody reads stops no stream."""
    records: queue.Queue[logging.LogRecord | None] = queue.Queue(_MOST_UNWRITTEN)
    handler, stream = _Lossy(records), logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    handler.setLevel(level.upper())

    def write() -> None:
        while record := records.get():
            stream.emit(record)

    writer = Thread(target=write, name="feedline-logs", daemon=True)
    writer.start()
    logging.getLogger("feedline").setLevel(level.upper())
    logging.root.addHandler(handler)
    logging.captureWarnings(True)  # or they would be plain lines, unmasked, that can block
    try:
        yield
    finally:
        logging.captureWarnings(False)
        logging.root.removeHandler(handler)
        with suppress(queue.Full):
            records.put_nowait(None)
        writer.join(_FLUSH_SECONDS)
