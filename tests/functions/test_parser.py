"""Lambda text: what it tells about itself, its mistakes and its limits."""

import numpy as np
import pytest

import feedline as fl
from feedline.elements.block import Block
from feedline.elements.columns import Dense, Objects
from feedline.elements.spec import ArraySpec
from feedline.elements.values import spec_of
from feedline.expr import limits
from feedline.expr.parser import parse
from tests.support.expressions import FAILS, as_callable, assert_same, by_blocks, by_calls, plainly

INT = ArraySpec(int)
ROW = {"price": ArraySpec("float32"), "tokens": ArraySpec(int, [None]), "m": ArraySpec(int, [2, 3])}


@pytest.mark.parametrize(
    ("body", "spec"),
    [
        ("r['price'] / len(r['tokens'])", "float32"),
        ("r['tokens'][:5]", "int64[None]"),
        ("r['tokens'].reshape(-1, 7)", "int64[None, 7]"),
        ("r['m'].T[1:, None]", "int64[2, 1, 2]"),
        ("r['m'][:, r['tokens']]", "int64[2, None]"),
        ("r['tokens'] + r['m']", "int64[2, 3]"),
        ("np.pad(r['m'], (0, 2))", "int64[4, 5]"),
        ("np.squeeze(r['tokens'])", "int64[...]"),
        ("r['m'][0] if r['price'] > 0 else r['tokens']", "int64[None]"),
        ("(1, 2.5, 'k', [True])", "(int64, float64, str, bool[1])"),
    ],
)
def test_the_spec_is_as_precise_as_is_true(body, spec):
    assert repr(parse(f"lambda r: {body}", (ROW,)).spec) == spec


def test_it_states_the_facts_that_rewrites_need():
    assert parse("lambda r: {**r}", (ROW,)).is_identity
    assert parse("lambda a, b: (a, b)", (INT, INT)).is_identity
    assert not parse("lambda a, b: (b, a)", (INT, INT)).is_identity
    assert not parse("lambda t: t", ((INT, INT),)).is_identity
    assert not parse("lambda x: (np.arange(3)[x], x)[1]", (INT,)).is_identity
    assert parse("lambda x: 2 > 1", (INT,)).is_always_true
    assert not parse("lambda x: x * 2 % 3 != 0", (INT,)).can_fail
    assert not parse("lambda r: len(r['tokens'][1:])", (ROW,)).can_fail
    assert parse("lambda r: r['tokens'][0]", (ROW,)).can_fail
    assert parse("lambda r: r['price']", (ROW,)).used == (
        {"price": True, "tokens": False, "m": False},
    )


def test_a_shared_value_is_written_once():
    doubled = "(" + ", ".join(["a := x", *["a := a + a"] * 300, "a"]) + ")[-1]"
    text = parse(f"lambda x: {doubled}", (ArraySpec(float),)).to_spec()
    assert len(text) < 10_000
    again = parse(text, (ArraySpec(float),))
    assert again.to_spec() == text
    assert again.call((np.float64(1),)) == 2.0**300


def test_a_sum_of_many_columns_is_no_deep_nesting():
    row = {f"c{i}": INT for i in range(2000)}
    function = parse(parse("lambda r: sum(r.values())", (row,)).to_spec(), (row,))
    assert function.call((dict.fromkeys(row, np.int64(2)),)) == 4000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lambda a, b: a", r"takes \(a, b\) but is given 1 argument"),
        ("lambda r: r['prize']", "no key 'prize'; did you mean 'price'"),
        ("lambda r: r.price", r"write \['price'\]"),
        ("lambda r: np.log1pp(r['price'])", r"did you mean np.log1p\?"),
        ("lambda r: scipy.special.erf(1)", '"call": "module:function".*--functions'),
        ("lambda r: r['m'].summ()", r"did you mean .sum\?"),
        ("lambda r: r['m'] + [1, 2]", r"\[2, 3\] and \[2\] do not broadcast"),
        ("lambda r: r['price'] & 1", "bitwise_and does not take float32"),
        ("lambda r: r['m'].sum(axis=2)", "axis 2 is out of bounds"),
        ("lambda r: r['m'].reshape(4)", "cannot reshape"),
        ("lambda r: r['m'][2]", "index 2 is out of bounds"),
        ("lambda r: 1 if r['m'] > 0 else 0", "np.where"),
        ("lambda r: (1, 2) if r['price'] else 1", "different structures"),
        ("lambda r: None", "cannot be part of an element"),
        ("lambda r: (", "not valid Python"),
        ("r + 1", "expected a lambda"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(fl.SpecError, match=message):
        parse(text, (ROW,))


@pytest.mark.parametrize(
    "body",
    [
        "__import__('os')",
        "open('file')",
        "eval('1')",
        "getattr(x, 'real')",
        "x.__class__",
        "().__class__",
        "(lambda: 0).__globals__",
        "np.load('file')",
        "np.random.rand()",
        "np.arange(3).tofile('file')",
        "np.add.reduce([x])",
        "'{0.__class__}'.format(x)",
        "x.astype(object)",
        "np.add(x, 1, x)",
        "b'a'.decode('idna')",
    ],
)
def test_nothing_outside_the_table_can_be_reached(body):
    with pytest.raises(fl.SpecError):
        parse(f"lambda x: {body}", (INT,))


@pytest.mark.parametrize(
    "body",
    [
        "np.zeros(10**12)",
        "np.zeros((10**5, 10**5)) + x",
        "np.full(10**10, x)",
        "np.arange(1e15)",
        "np.ones((10**5, 1)) * np.ones(10**5)",
        "np.pad([1], 10**12)",
        "np.concatenate([np.zeros(10**6)] * 10**4)",
        "np.ones((3000, 3000), int) @ np.ones((3000, 3000), int)",
        "9 ** 9 ** 9 ** 9",
        "1 << 10**12",
        "'a' * 10**12",
        "'a'.zfill(10**12)",
        "f'{x:99999999999}'",
        "'%999999999999d' % 1",
        "[0] * 10**12",
        "[[[x] * 1000] * 1000] * 1000",
        "list(range(10**30))",
        "[x + i for i in range(10**5)]",
        "[0 for a in range(9999) for b in range(9999) if False]",
        "(lambda f: f(f))(lambda f: f(f))",
        "-" * 5000 + "x",
        "x" + " " * 1_000_000,
    ],
    ids=lambda body: body[:40],
)
def test_what_passes_a_limit_is_refused(body):
    with pytest.raises(fl.SpecError, match="limit"):
        parse(f"lambda x: {body}", (INT,))


@pytest.mark.parametrize(
    "body",
    [
        "np.arange(x)",
        "np.zeros((x, 2))",
        "np.zeros((0, x)).sum(0)",
        "np.eye(x)",
        "np.pad([1], x)",
        "np.tile([1], x)",
        "np.repeat(1, x)",
        "np.bincount([x])",
        "fl.random.normal(size=x)",
        "np.arange(x % 999_983)[:, None] + np.arange(x % 999_983)",
        "'ab' * x",
        "(int(x) ** len(np.arange(x % 999_983))) % 7",
    ],
)
def test_a_row_past_the_limit_fails_alone(body):
    function = parse(f"lambda x: {body}", (INT,))
    rows = [(np.int64(x),) for x in (2, 999_983 * 10**7 - 1, 3)]
    for results in (by_blocks(function, rows), by_calls(function, rows)):
        assert [result is FAILS for result in results] == [False, True, False]


def test_large_rows_are_made_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(limits, "STEP_BYTES", 10_000)
    monkeypatch.setattr(limits, "RESULT_BYTES", 50_000)
    rows = [(np.int64(x),) for x in range(-5, 900)]
    for text in ("lambda x: np.full(x, x).sum()", "lambda x: (np.arange(500) * x).max()"):
        assert_same(by_blocks(parse(text, (INT,)), rows), plainly(as_callable(text), rows))
    with pytest.raises(limits.BlockTooLarge):
        by_blocks(parse("lambda x: np.full(x, x)", (INT,)), rows)


def test_untouched_leaves_pass_through_and_constants_are_read_only():
    sparse, numbers = (
        Objects([fl.Sparse(np.array([[0]]), np.ones(1), np.array([2]))]),
        Dense(np.arange(1)),
    )
    function = parse(
        "lambda s, x: (s, x, np.ones(3), np.eye(2)[x:])", (fl.SparseSpec(float, [2]), INT)
    )
    columns, _ = function.evaluate((sparse, numbers), 1)
    assert columns[0] is sparse and columns[1].array is numbers.array
    assert not columns[2].array.flags.writeable
    assert not columns[3].as_dense().array.flags.writeable


@pytest.mark.parametrize(
    "body",
    [
        "(s.indices, s.values, s.dense_shape, s.to_dense(), s.to_dense(-1))",
        "(r.values, r.row_splits, len(r))",
        "fl.Sparse(s.indices, s.values * 2, s.dense_shape)",
        "fl.Ragged(r.values + 1, r.row_splits)",
    ],
)
def test_sparse_and_ragged_can_be_taken_apart_and_made(body):
    sparse = fl.Sparse(np.array([[0, 1], [1, 0]]), np.array([1.5, 2.5]), np.array([2, 2]))
    rows = [(sparse, fl.Ragged(np.arange(3), np.array([0, 1, 3])))] * 3
    text = f"lambda s, r: {body}"
    function = parse(text, spec_of(rows[0]))
    assert_same(by_blocks(function, rows), plainly(as_callable(text), rows), function.spec)
    assert parse(function.to_spec(), spec_of(rows[0])).to_spec() == function.to_spec()


def test_a_failed_row_has_numpys_own_error():
    block = Block.of([np.arange(n) for n in (2, 0, 1)])
    _, errors = parse("lambda v: v.max() + v[1]", (ArraySpec(int, [None]),)).evaluate(
        (block.columns,), 3
    )
    assert {row: type(error) for row, error in errors.items()} == {1: ValueError, 2: IndexError}
