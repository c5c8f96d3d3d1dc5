"""Feedline inside a real Jupyter kernel, whose event loop is already running."""

import textwrap

import pytest
from jupyter_client.manager import start_new_kernel

pytestmark = pytest.mark.filterwarnings(
    "ignore"
)  # the kernel's libraries warn of their own affairs


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    manager, kernel = start_new_kernel(cwd=str(folder))

    def run(source, interrupt_on=None):
        printed = []

        def on_output(message):
            if text := message["content"].get("text"):
                printed.append(text)
                if interrupt_on and interrupt_on in text:
                    manager.interrupt_kernel()

        reply = kernel.execute_interactive(
            textwrap.dedent(source), output_hook=on_output, timeout=60, stop_on_error=False
        )
        return reply["content"].get("ename") or "".join(printed).strip()

    run("import numpy as np, feedline as fl")
    yield run
    kernel.stop_channels()
    manager.shutdown_kernel(now=True)


def test_loops_and_functions_from_a_cell(cell):
    assert (
        cell("print([b.tolist() for b in fl.Dataset.range(3).map(lambda x: x * 2).batch(2)])")
        == "[[0, 2], [4]]"
    )
    assert cell("print([int(x) async for x in fl.Dataset.range(3)])") == "[0, 1, 2]"
    cell("import os\ndef where(x):\n    return os.getpid()")
    assert cell("print(os.getpid() in list(fl.Dataset.range(3).map(where)))") == "False"


def test_a_waiting_loop_can_be_interrupted_and_the_kernel_goes_on(cell):
    waits_for_ever = """
        for x in fl.Dataset.range(10**15).filter(lambda x: x == 0):
            print("waiting", flush=True)
    """
    assert cell(waits_for_ever, interrupt_on="waiting") == "KeyboardInterrupt"
    until_idle = """
        import threading, time
        while any(t.name == "feedline-run" for t in threading.enumerate()):
            time.sleep(0.01)
        print(sum(fl.Dataset.range(5)))
    """
    assert cell(until_idle) == "10"


def test_a_server_runs_inside_the_notebook(cell):
    source = """
        import feedline_service
        with feedline_service.serve(data=".") as client:
            client.register(fl.Dataset.range(4).batch(3), name="numbers")
            print([batch.tolist() for batch in client.stream("numbers")])
    """
    assert cell(source) == "[[0, 1, 2], [3]]"
