"""Running a file source on the calling thread, and seeing each slot that it gives."""

import json

import numpy as np

import feedline.sources  # noqa: F401
from feedline.graph.context import Context
from feedline.graph.node import build
from feedline.graph.scope import Scope


def source(op, files, **arguments):
    return build(op, None, {"files": files, **arguments})


def blocks(node, cursor=None, **options):
    return Context(Scope(), **options).open(node, cursor)


def slots_of(block):
    """Each element, or the error in its place."""
    rows = block.elements()
    return [block.failures.get(slot) or next(rows) for slot in range(len(block))]


def slots(node, cursor=None, **options):
    return [slot for block in blocks(node, cursor, **options) for slot in slots_of(block)]


def assert_same_however_read(node):
    """Any block size, and a resume from any slot, give the same slots. Gives those."""
    whole = slots(node)
    shown = list(map(repr, whole))
    for limit in (1, 3, None):
        place = 0
        for block in blocks(node, max_block_rows=limit):
            assert len(block) <= (limit or len(whole))
            assert list(map(repr, slots_of(block))) == shown[place : place + len(block)]
            for step in {0, len(block)} if limit != 1 else ():
                cursor = json.loads(json.dumps(block.cursor.after(step)))
                assert list(map(repr, slots(node, cursor))) == shown[place + step :]
            place += len(block)
        assert place == len(whole)
    return whole


def assert_same_by_index(node):
    """Random access gives the slots that a run gives, failures included. Gives those."""
    whole, ctx = slots(node), Context(Scope())
    indexed = node.with_indexes(ctx)
    assert indexed.reads_as_it_runs
    assert indexed.cardinality == len(whole)
    assert indexed.can_fail or not any(isinstance(slot, Exception) for slot in whole)
    everything = np.arange(len(whole))
    for chosen in (everything, np.random.default_rng(0).choice(everything, len(whole) // 2 + 1)):
        found = slots_of(ctx.read(indexed, chosen))
        assert list(map(repr, found)) == [repr(whole[index]) for index in chosen]
    return whole
