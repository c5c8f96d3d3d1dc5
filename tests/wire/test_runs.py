"""Runs of similar messages are written and read in bulk, with the results of one at a time."""

import random

import ml_dtypes
import numpy as np
import pytest

from feedline_wire import DataError, Ragged, Sparse
from feedline_wire.columnwise import encode_alike
from feedline_wire.encoding import Encoder
from tests.wire.test_codec import END, assert_same, decode, encode

DTYPES = ["bool", "uint8", "int16", "float32", "complex128", "datetime64[s]", ml_dtypes.bfloat16]


def maker(rng, varying, depth=2):
    """A function that makes elements of one structure. Only `varying` ones differ in layout."""
    dtype, rank, fixed = rng.choice(DTYPES), rng.randrange(3), rng.randrange(4)

    def size():
        return rng.randrange(4) if varying else fixed

    def array(*shape):
        return np.reshape(rng.choices(range(100), k=int(np.prod(shape))), shape).astype(dtype)[()]

    leaves = [
        lambda: array(*(size() for _ in range(rank))),
        lambda: array(*(size() for _ in range(rank))),
        lambda: "é" * size() ** 5,
        lambda: np.array([b"\0" * size()] * size(), object),
        lambda: Ragged(array(n := size()), np.array([0, n])),
        lambda: Sparse(np.zeros((n := size(), 1), int), array(n), np.array([9])),
    ]
    if not depth or rng.random() < 0.2:
        return rng.choice(leaves)
    children = [maker(rng, varying, depth - 1) for _ in range(rng.randrange(5))]
    if rng.random() < 0.5:
        return lambda: tuple(child() for child in children)
    return lambda: {f"k{number}": child() for number, child in enumerate(children)}


def one_by_one(elements, index=0):
    each = (Encoder().elements(number, [x]) for number, x in enumerate(elements, index))
    return b"".join(piece for pieces in each for piece in pieces)


@pytest.mark.parametrize("varying", [False, True])
def test_a_run_gives_the_bytes_and_elements_of_single_messages(varying):
    rng = random.Random(varying)
    for _ in range(30):
        make = maker(rng, varying)
        elements = [make() for _ in range(30)]
        data = encode_alike(2**40, elements)
        assert data == one_by_one(elements, 2**40)
        assert encode(list(decode(data + END))) == encode(elements)


@pytest.mark.parametrize(
    "odd", [{"b": np.int8(1), "a": "x"}, {"a": b"x", "b": np.int8(1)}, {"a": "x", "b": np.int16(1)}]
)
def test_an_odd_element_in_a_run_keeps_its_form(odd):
    usual = [{"a": "x", "b": np.int8(1)}] * 40
    assert_same(list(decode(encode([*usual, odd, *usual]) + END)), [*usual, odd, *usual])


def test_a_run_stops_at_an_element_that_cannot_be_sent():
    pieces = []
    with pytest.raises(DataError, match="element 1500"):
        pieces.extend(Encoder().elements(0, ["a"] * 1500 + ["\udc80"] + ["b"] * 30))
    assert list(decode(b"".join(pieces) + END)) == ["a"] * 1500


@pytest.mark.parametrize("shape", [(), (8,), (300,)])
def test_wide_rows_own_their_columns(shape):
    rng = np.random.default_rng(0)
    dtypes = [DTYPES[n] for n in rng.integers(1, 5, 200)]
    rows = [
        {f"c{n}": rng.integers(0, 99, shape).astype(dtype)[()] for n, dtype in enumerate(dtypes)}
        for _ in range(5)
    ]
    got = list(decode(encode(rows) + END, lambda: 70_000))
    assert_same(got, rows)
    assert all(column.base is None for row in got for column in row.values())
