"""Loading the heavy libraries and kernels before the first pipeline needs them."""

import atexit
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import feedline as fl
from feedline.environment import environment
from feedline.graph.scope import Scope
from feedline.sources import warm_up
from feedline_service.monitoring.logs import logger

_EXIT_SECONDS = 3


@contextmanager
def warming() -> Iterator[None]:
    """Warms up on a thread, so that the server answers meanwhile."""
    stopped = threading.Event()
    thread = threading.Thread(target=_warm, args=(stopped,), name="feedline-warm-up", daemon=True)

    def stop() -> None:
        stopped.set()
        thread.join(_EXIT_SECONDS)  # a thread inside a library can crash the interpreter's exit

    thread.start()
    atexit.register(stop)
    try:
        yield
    finally:
        stopped.set()


def _warm(stopped: threading.Event) -> None:
    try:
        environment()
        Scope().call(_read_table)
        warm_up(stopped.is_set)
    except Exception as error:  # a pipeline that needs it will get the error itself
        logger.warning("warming up failed: %s", error)


def _read_table() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        path.write_text("count,weight,word\n1,0.5,a\n2,1.5,b\n")
        steps = [
            {"op": "from_csv", "files": str(path)},
            {"op": "map", "fn": "lambda row: {**row, 'weight': np.log1p(row['weight'])}"},
            {"op": "shuffle", "buffer_size": 2},
            {"op": "batch", "batch_size": 2},
        ]
        list(fl.Dataset.from_spec({"steps": steps}))
