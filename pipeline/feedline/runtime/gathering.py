"""Runs a plan to its end and keeps all of it."""

import contextlib

from feedline.elements.block import Block
from feedline.expr.stopping import check_wanted
from feedline.graph.node import Node
from feedline.operators.shuffling import gather
from feedline.runtime.budget import Charged
from feedline.runtime.run import Run


def gather_all(run: Run[Block], step: Node) -> Block:
    """The run's elements, which count against the memory budget for as long as they exist."""
    with contextlib.closing(run), Charged(step) as holding:
        run.host_in_background()
        everything = gather(iter(lambda: run.next(check_wanted), None), holding).frozen()
        holding.keep_for(everything)
        return everything
