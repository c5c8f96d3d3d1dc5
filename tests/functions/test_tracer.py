"""A callable is traced to exactly what it means, or not at all."""

import functools
import operator
import random
import time
from collections import defaultdict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from numpy import log1p

from feedline.elements.spec import ArraySpec
from feedline.expr.parser import parse, parse_spec
from feedline.expr.tracer import Untraceable, trace
from feedline_wire import SpecError
from tests.support.expressions import as_callable, assert_same, by_blocks, by_calls, plainly

SPECS = ({"n": ArraySpec(int), "v": ArraySpec("float32", [None]), "s": ArraySpec(str)},)
ROWS = [
    ({"n": np.int64(n), "v": np.arange(n % 4, dtype="float32"), "s": "ab"[n % 2]},)
    for n in range(-3, 9)
]
TABLE = np.arange(100) * 3
VOCABULARY = {f"word{i}": i for i in range(500)} | {"a": -7}
LOG = []


@dataclass(frozen=True)
class Scale:
    factor: int

    def times(self, x):
        return x * self.factor


SCALE, POINT = Scale(3), namedtuple("Point", "x y")(1, 2)


def helper(x, by=2, *more, shift=0, **named):
    return x * by + sum(more) + shift + named.get("extra", 0)


def updates_its_row(row):
    row["twice"] = row.pop("n") * 2
    del row["s"]
    row.update(size=len(row["v"]))
    for key in row:
        row[key] = row[key] + 1
    return row


def returns_early(row):
    for limit in (0, 3, 6):
        if row["n"] < limit:
            return limit
    return -1


def branches_on_statements(row):
    out, parts = {}, [row["n"]]
    if row["n"] > 4 and row["s"] == "a":
        unused = "text"
        out["k"] = 1
        parts.append(0)
    elif row["n"] < 0 or not len(row["v"]):
        unused = 1  # noqa: F841
        out["k"] = row["n"]
        parts += [5]
    else:
        out["k"] = -row["n"]
        parts.insert(0, 9)
    return out, parts


def loops_on_constants(row):
    total, i = 0, 0
    while i < 5:
        i += 1
        if i == 2:
            continue
        if row["n"] % i:
            total += i
    first, *rest = total, 2, 3
    return first, rest


def shares_a_variable(row):
    count = 0

    def bump(by):
        nonlocal count
        count += by

    if row["n"] > 2:
        bump(row["n"])
    bump(1)
    return count


def fails_on_a_value_it_drops(row):
    third = row["v"][2]
    _ = np.arange(7)[row["n"]]
    return third if row["n"] > 5 else np.float32(0)


def updates_its_own_array(row):
    v = row["v"] * 2
    v /= 3
    v += np.float64(0.1)
    return v


def imports_numpy(row):
    import numpy
    from numpy import maximum

    return maximum(numpy.abs(row["n"]), 2)


def closure(limit):
    return lambda row, by=2: row["v"][:limit] * by


TRACEABLE = [
    updates_its_row,
    returns_early,
    branches_on_statements,
    loops_on_constants,
    shares_a_variable,
    fails_on_a_value_it_drops,
    updates_its_own_array,
    imports_numpy,
    closure(2),
    functools.partial(lambda a, row, b: row["n"] * a + b, 3, b=4),
    operator.itemgetter("n", "s"),
    lambda row: log1p(row["v"]),
    lambda row: TABLE[row["n"] * 20],
    lambda row: (VOCABULARY.get(row["s"], 0), row["s"] in VOCABULARY),
    lambda row: helper(row["n"], 3, *[1, row["n"]], shift=1, **{"extra": 2}),  # noqa: PIE804
    lambda row: SCALE.times(row["n"]) + POINT.y + SCALE.factor,
    lambda row: {**row, "n": np.arange(row["n"])},
    lambda row: {f"{key}_{i}": value for i, (key, value) in enumerate(row.items()) if key != "s"},
    lambda row: {f"f{i}": row["n"] if row["n"] > i else -i for i in range(40)},
    lambda row: sum(row["n"] if row["n"] > i else 0 for i in range(40)),
    lambda row: [a * b for a, b in zip((1, 2), (row["n"], 3), strict=True)],
    lambda row: (f"{row['s']}-{row['n']:>3}", str(row["n"]), str.upper(row["s"])),
    lambda row: 1 if row.get("missing") is None else 0,
    lambda row: 0 < row["n"] < 5 and row["s"] not in {"b", "c"},
    lambda row: tuple(map(np.abs, (row["n"], -row["v"]))),
]


@pytest.mark.parametrize("fn", TRACEABLE)
def test_a_pure_callable_keeps_its_meaning(fn):
    function = trace(fn, SPECS)
    expected = plainly(fn, ROWS)
    assert_same(by_blocks(function, ROWS), expected, function.spec)
    assert_same(by_calls(function, ROWS), expected)
    assert repr(parse_spec(function.to_spec(), SPECS).to_spec()) == repr(function.to_spec())


def catches(row):
    try:
        return row["v"][1]
    except IndexError:
        return np.float32(0)


def appends_to_a_global(row):
    LOG.append(row)
    return row


def writes_into_its_input(row):
    row["v"][:1] = 0
    return row


def adds_to_its_input(row):
    v = row["v"]
    v += 1
    return row


def adds_through_an_alias(row):
    v = row["v"] + 1
    tail = v[1:]
    v += 1
    return tail


def appends_through_an_alias(row):
    a, b = [1], [2]
    (a if row["n"] > 0 else b).append(3)
    return a


def grows_what_it_loops_over(row):
    items = [1]
    for item in items:
        if item < 3:
            items.append(item + 1)
    return items


def loops_on_the_element(row):
    n = row["n"]
    while n > 1:
        n //= 2
    return n


def raises(row):
    if row["n"] < 0:
        raise ValueError("negative")
    return row


def uses_a_generator_twice(row):
    items = (row["n"] * i for i in range(3))
    return sum(items), sum(items)


def counts_its_calls(row, calls=[]):  # noqa: B006
    calls.append(1)
    return len(calls)


COUNTS, RNG = defaultdict(int), np.random.default_rng(0)


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda row: row["n"] + np.random.rand(), "numpy.random"),
        (lambda row: random.random(), "random.random"),
        (lambda row: RNG.normal(), "RNG"),
        (lambda row: time.time(), "time.time"),
        (lambda row: print(row) or row, "print"),
        (lambda row: isinstance(row["n"], int), "isinstance"),
        (lambda row: type(row["n"]) is int, "type"),
        (lambda row: row["v"] is row["v"], "`is`"),
        (lambda row: str(row["v"]), "scalar"),
        (lambda row: COUNTS[row["s"]], "COUNTS"),
        (lambda row: np.negative(row["v"], out=row["v"]), "out"),
        (lambda row: row["v"].sort(), "sort"),
        (lambda row: [x for x in row["v"]], "length varies"),  # noqa: C416
        (lambda row: row["missing"] if row["n"] > 99 else 0, "missing"),
        (lambda row: row["s"] if row["n"] else 0, "common dtype"),
        (lambda row: any(row["v"][i] > 0 for i in range(3)), "stop early"),
        (lambda row: row["s"].split() + ["end"], "list from split"),  # noqa: RUF005
        (lambda row: np.datetime64("now"), "clock"),
        (catches, "try"),
        (appends_to_a_global, "not its own"),
        (counts_its_calls, "not its own"),
        (writes_into_its_input, "changes an array"),
        (adds_to_its_input, "in place"),
        (adds_through_an_alias, "in place"),
        (appends_through_an_alias, "not its own"),
        (grows_what_it_loops_over, "looping over"),
        (loops_on_the_element, "nested branches"),
        (raises, "ValueError"),
        (uses_a_generator_twice, "twice"),
    ],
)
def test_anything_else_is_refused_without_being_run(fn, reason, capsys):
    with pytest.raises(Untraceable, match=reason):
        trace(fn, SPECS)
    assert not LOG and not COUNTS and not capsys.readouterr().out


@pytest.mark.parametrize(
    ("fn", "message"),
    [(lambda a, b: a, r"takes \(a, b\) but is given 1"), (lambda row: row["nn"], "mean 'n'")],
)
def test_a_mistake_for_every_element_is_a_spec_error(fn, message):
    with pytest.raises(SpecError, match=message):
        trace(fn, SPECS)


@pytest.mark.parametrize(
    "body",
    [
        "{**r, 'x': np.log1p(r['v']).astype(np.float32)}",
        "r['n'] * 10 if r['n'] % 2 == 0 else -r['n']",
        "r['n'] > 0 and r['n'] < 5",
        "[r['n'] + fl.random.normal() for _ in range(3)]",
    ],
)
def test_a_callable_and_its_text_have_one_form(body):
    text = f"lambda r: {body}"
    assert trace(as_callable(text), SPECS).to_spec() == parse(text, SPECS).to_spec()


def test_a_captured_array_is_copied_and_travels_beside_the_text():
    table = np.arange(1000.0)
    function = trace(lambda row: table[row["n"]], SPECS)
    table[:] = 0
    spec = function.to_spec()
    assert spec["lambda"] == "lambda row: c0[row['n']]"
    assert spec["constants"]["c0"][5] == function.call(ROWS[8]) == 5
    assert function.text == "lambda row: <float64[1000]>[row['n']]"
