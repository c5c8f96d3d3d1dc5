"""The lambda and wire parsers, in this process."""

import contextlib
import io
import time
from itertools import islice

import msgpack
import numpy as np

import feedline as fl
from feedline.elements.values import as_element
from feedline.expr.stopping import checking
from feedline.graph.scope import Scope
from feedline_wire import FeedlineError, Ragged, Sparse, framing
from feedline_wire.decoding import Decoder
from feedline_wire.encoding import Encoder, encode_message
from tests.fuzz.mutations import expression, spoiled, spoiled_bytes, spoiled_text

_ELEMENTS = [
    [1, -2, 10**9],
    [0.5, float("nan")],
    ["a b", ""],
    [b"\xff\xd8\xff", b""],
    [np.arange(3), np.arange(0)],
    [np.ones((4, 4, 3), np.uint8)] * 2,
    [{"a": 1, "b": "c"}],
]
_COMPOSITES = [
    (Ragged(np.arange(3), np.array([0, 1, 3])), np.array(["a", "b"], object)),
    {"s": Sparse(np.array([[1]]), np.array([2.0]), np.array([4])), "big": np.zeros(20_000)},
]
_LONGEST_CASE = 1.0


class _TimeIsUp(BaseException):
    pass


@contextlib.contextmanager
def lambdas(folder):
    def case(rng):
        text = f"lambda x: {expression(rng, rng.randint(1, 3))}"
        if rng.random() < 0.1:
            text = spoiled_text(rng, text)
        elements = rng.choice(_ELEMENTS)
        yield text, elements
        end = time.thread_time() + _LONGEST_CASE

        def check():
            if time.thread_time() > end:
                raise _TimeIsUp

        with (
            contextlib.suppress(FeedlineError, _TimeIsUp),
            Scope((folder,), (), state=folder).active(),
            checking(check),
        ):
            fl.Dataset.from_list(elements).map(text)[:]

    yield case


@contextlib.contextmanager
def wire(folder):
    streams = [
        b"".join([*Encoder().elements(0, [*map(as_element, elements)] * 6), encode_message("end")])
        for elements in [*_ELEMENTS, _COMPOSITES]
    ]

    def case(rng):
        data = rng.choice(streams)
        data = spoiled_bytes(rng, data) if rng.random() < 0.4 else _spoiled_headers(rng, data)
        yield data[:2000]
        source, decoder = io.BytesIO(data), Decoder()
        with contextlib.suppress(FeedlineError):
            while not decoder.ended:
                if decoder.event() is None:
                    decoder.advance(source.readinto(decoder.space()[: rng.choice([7, 10**6])]))

    yield case


def _spoiled_headers(rng, data):
    """Well framed, and one message several times, as runs of like messages have a path apart."""
    messages = list(msgpack.Unpacker(io.BytesIO(data)))
    header, body = rng.choice(messages[:-1])
    header = msgpack.unpackb(header)
    if rng.random() < 0.2:
        packed = msgpack.packb(spoiled(rng, header))
    else:
        tree = msgpack.packb(spoiled(rng, header["value"]))
        packed = framing.BEFORE_INDEX + bytes(8) + framing.AFTER_INDEX + tree
    return b"".join(
        framing.HEADER_LEAD.pack(framing.HEADER_TAG, len(head))
        + head
        + framing.BODY_LEAD.pack(framing.BODY_TAG, len(content))
        + content
        for head, content in [*[(packed, body)] * 8, *islice(messages, 1, None)]
    )
