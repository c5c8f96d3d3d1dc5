"""Functions that the test server allows by name."""

import os
import threading
import time
from os.path import basename  # noqa: F401  # imported only: a server must not offer it
from pathlib import Path

import numpy as np

import feedline as fl


def double(x):
    return x * 2


def scale(x, factor=1):
    return x * factor


def jitter(x):
    return x + np.random.rand()


@fl.function(rng=True)
def noisy(x, rng):
    return x + rng.random()


def fail_on(x, bad):
    if x == bad:
        raise ValueError(f"cannot take {x}")
    return x


def slow(x, seconds=0.01):
    time.sleep(seconds)
    return x


def process_id(x):
    return os.getpid()


@fl.function(thread_safe=True)
def thread_name(x):
    return threading.current_thread().name


def count_to(stop):
    yield from range(stop)


def _private(x):
    return x


def augment(x):
    return {"id": x, "pixels": np.random.rand(1500)}


def costly(x, log):
    """Notes each call in a file, and fails on every tenth element."""
    with Path(log).open("a") as calls:
        calls.write(".")
    time.sleep(0.001)
    return np.full(100, 1 / int(x % 10))


def logged(x, log):
    """Notes each call in a file."""
    with Path(log).open("a") as calls:
        calls.write(".")
    return x + np.random.rand()


def held(x, by):
    """Waits for as long as a file exists."""
    while Path(by).exists():
        time.sleep(0.02)
    return x


def where(x, seconds=0.0):
    """The Ray node that it runs on."""
    time.sleep(seconds)
    return os.environ.get("NODE_NAME", "server")


def visit(x, folder, seconds=0.0):
    """Draws at random, and leaves a file with the name of its Ray node."""
    Path(folder, where(x, seconds)).touch()
    return x + np.random.rand(50)


@fl.function(thread_safe=True, element_spec=fl.ArraySpec(np.int64))
def records_in(path):
    """It runs on the step's own thread, and so in the pipeline's scope."""
    return len(list(fl.Dataset.from_tfrecord(path)))
