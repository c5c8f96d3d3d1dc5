"""`fl.random`: the right distributions, from the row's key alone."""

import numpy as np
import pytest
from scipy import stats

import feedline as fl
from feedline.elements.columns import Dense
from feedline.elements.spec import ArraySpec
from feedline.expr.parser import parse
from feedline.expr.tracer import trace
from feedline.primitives.random import drawing
from tests.support.expressions import as_callable, assert_same, by_blocks, by_calls, plainly

SPECS = (ArraySpec(int),)


def draws(call, count=20_000):
    function = parse(f"lambda x: {call}", SPECS)
    outcome = function.evaluate((Dense(np.zeros(count, int)),), count, np.arange(count, dtype="u8"))
    return outcome.columns.array


@pytest.mark.parametrize(
    ("call", "distribution"),
    [
        ("uniform(-1, 3)", stats.uniform(-1, 4)),
        ("random(size=2)[1]", stats.uniform()),
        ("normal(2, 3)", stats.norm(2, 3)),
        ("beta(0.2, 0.4)", stats.beta(0.2, 0.4)),
        ("beta(2, 5)", stats.beta(2, 5)),
        ("integers(-2**63, 2**62) / 2**62", stats.uniform(-2, 3)),
    ],
)
def test_continuous_draws_follow_their_distribution(call, distribution):
    assert stats.kstest(draws(f"fl.random.{call}"), distribution.cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("call", "shares"),
    [
        ("integers(3)", {0: 1 / 3, 1: 1 / 3, 2: 1 / 3}),
        ("integers(-1, 0, endpoint=True)", {-1: 0.5, 0: 0.5}),
        ("choice([5, 7, 9], p=[0.2, 0, 0.8])", {5: 0.2, 9: 0.8}),
        ("permutation(3) @ [9, 3, 1]", dict.fromkeys([5, 7, 11, 15, 19, 21], 1 / 6)),
        ("choice(3, 2, replace=False).sum()", {1: 1 / 3, 2: 1 / 3, 3: 1 / 3}),
    ],
)
def test_discrete_draws_follow_their_distribution(call, shares):
    values, counts = np.unique(draws(f"fl.random.{call}"), return_counts=True)
    assert values.tolist() == list(shares)
    assert stats.chisquare(counts, np.array([*shares.values()]) * counts.sum()).pvalue > 0.001


def test_each_call_draws_anew_and_a_named_draw_only_once():
    pairs = draws("[fl.random.uniform(), fl.random.uniform()]")
    assert abs(np.corrcoef(pairs.T)[0, 1]) < 0.03
    function = parse("lambda x: (lambda u: u - u)(fl.random.uniform())", SPECS)
    assert parse(function.to_spec(), SPECS).call((np.int64(0),), 5) == 0


@pytest.mark.parametrize(
    "call",
    [
        "fl.random.uniform(0, x), fl.random.normal(x, [1, 2], (3, 2))",
        "fl.random.normal(size=x)",
        "fl.random.normal(np.arange(x), 1)",
        "fl.random.integers(x, size=(x, 2), dtype=np.int32)",
        "fl.random.beta(x, 0.5)",
        "fl.random.permutation(np.arange(x) * 2)",
        "fl.random.choice(['a', 'b']), fl.random.choice(x, 2, replace=False)",
        "fl.random.uniform() if x % 2 else -1.0",
    ],
)
def test_the_bits_are_the_same_however_the_function_runs(call):
    text, rows = f"lambda x: ({call})", [(np.int64(x % 7 - 1),) for x in range(40)]
    function, python = parse(text, SPECS), as_callable(text)
    expected = by_calls(function, rows)
    for size in (1, 3, 40):
        assert_same(by_blocks(function, rows, size), expected, function.spec)
    assert_same(by_blocks(trace(python, SPECS), rows), expected)
    for key, row in enumerate(rows):
        with drawing(key):
            assert_same(plainly(python, [row]), [expected[key]])


def test_the_bits_never_change():
    assert draws("fl.random.integers(1000)", 4).tolist() == [281, 862, 898, 838]
    assert draws("fl.random.uniform()", 1).tolist() == [0.28176129772258496]


def test_outside_a_pipeline_it_says_what_to_use():
    with pytest.raises(fl.FeedlineError, match="default_rng"):
        fl.random.uniform()
