"""Functions of integers that run on threads, and take their time."""

import threading
import time

import feedline as fl


def on_threads(fn):
    """With its spec declared, so that building a pipeline does not call it."""
    return fl.function(thread_safe=True, element_spec=fl.ArraySpec("int64"))(fn)


def sleeping(seconds):
    @on_threads
    def sleep(x):
        time.sleep(seconds)
        return x

    return sleep


class Gate:
    """Calls of `hold` hang until it is opened, at the latest when it is left."""

    def __init__(self):
        entered, opened = threading.Semaphore(0), threading.Event()

        @on_threads
        def hold(x):
            entered.release()
            opened.wait()
            return x

        self.hold, self.open, self._entered = hold, opened.set, entered

    def await_a_call(self):
        assert self._entered.acquire(timeout=30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open()
