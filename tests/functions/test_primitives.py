"""Every primitive against plain NumPy, row by row.

A case is the body of a lambda. The names in it say what it is given:
x, y scalars; u, v vectors of one length; w another vector; m a matrix; k a small integer;
j a vector of small integers; s, t text; b bytes; z a vector of text.
"""

import ast
import pickle
import re

import numpy as np
import pytest

import feedline as fl
from feedline.elements.columns import Dense, Objects, Strings, column_of
from feedline.elements.spec import ArraySpec
from feedline.expr.builder import Builder
from feedline.expr.limits import Unsupported
from feedline.expr.parser import parse, parse_spec
from feedline.expr.primitive import FUNCTIONS, Primitive
from feedline.expr.tracer import trace
from feedline.loading import load
from feedline_wire import SpecError
from tests.support.expressions import (
    FAILS,
    as_callable,
    assert_same,
    by_blocks,
    by_calls,
    plainly,
)

ROWS = 16
DTYPES = ("float32", "int64", "uint8", "float64", "bool", "int32", "float16")
UFUNCS = sorted(
    {
        u.__name__: u.nin
        for n, u in vars(np).items()
        if isinstance(u, np.ufunc) and f"np.{n}" in FUNCTIONS and not u.signature
    }.items()
)
REDUCTIONS = re.findall(
    r"\w+",
    "sum prod any all max min mean std var median ptp argmax argmin count_nonzero "
    "nansum nanprod nanmax nanmin nanmean nanstd nanvar nanmedian nanargmax nanargmin",
)

EXACT = """
x + y; x - y; x * y; x / y; x // y; x % y; x & y; x | y; x ^ y; x << k; x >> k; -x; +x; ~x; abs(v)
x == y; x != y; x < y; x <= y; x > y; x >= y; x * 2 + 1; x % 3 != 0; x % 8; (x + 1) % 7; x % -3
v + x; u * v; v - w; v / 255; m + v; m * x; v + [1, 2, 3]; v[:, None] * w; 1 - v * 2; v + 300
(v * 2 + 1) * v; (x + 1) * v; (v + 0) ** 2; v ** 0.5; (v / 1) ** -1; v ** k; v ** x; 2 ** v
divmod(x, 3); np.add(v, 1, dtype=np.float64); pow(v, 3); v.astype(np.float32) / 255
m.astype('float64') * 0.1; v / len(v); v * len(w) * 100; len(v) / len(w); len(v) // len(w)
len(v) % 2; len(v) ** 2; -len(v); 2 ** len(v); len(v) << 70 >> 68; int(k) * 2**62 * 8 % 1000003
int(k) * 2**62 * 8; v > len(v) * 100; (len(v) > 1) + (len(w) > 1); len(v) * 0.5 + v; np.sqrt(len(v))
np.maximum(v, len(v)); not x; int(x); float(x); bool(x); round(x); round(float(x), 1); x.item()
float(x) / float(y); int(x) + v; np.float32(x); np.int64(v); np.uint8(len(v) * 100)
np.asarray(v, 'float64'); np.array(v); v.copy(); v.astype(bool)
np.nan_to_num(v, posinf=9).astype(np.uint32); v.astype(np.int16); np.astype(v, 'float16')
k.astype(str); np.array([x, y]); [x, 1]; [[x, y], [y, x]]; np.array([x, 2.5], np.float32)
[len(v), len(w)]; [u, v]; np.where(v > 2, v, -1); np.where(x > y, v, u); np.where(v > 1, len(v), v)
np.where(v > 1)[0]; np.clip(v, 1, 3); v.clip(max=x); np.clip(x, 0, len(v)); np.round(v, 1)
v.round(); np.around(x); np.nan_to_num(v); np.nan_to_num(v, nan=-1.0, posinf=9.0); np.isclose(u, v)
np.isposinf(v); np.isneginf(v); np.real(v); np.imag(v); np.sinc(v)
np.select([v > 3, v > 1], [u, v], 7); math.log(abs(k) + 1); math.sqrt(x); math.floor(float(x))
math.ceil(k / 2); math.isnan(x) + math.pi
math.isinf(x), math.isfinite(x), math.fabs(x), math.radians(x), math.degrees(x), math.atan2(x, y)
math.log2(k), math.log10(k), math.log1p(k), math.exp(k), math.expm1(k), math.pow(k, 2), math.erf(x)
math.sin(k), math.cos(k), math.tan(k), math.tanh(k), math.atan(k), math.hypot(k, 1); v[0]; v[-1]
v[k]; v[1:]; v[:2]; v[-2:]; v[::-1]; v[::2]; v[k:]; v[:k]; v[k:k + 2]; v[k::-2]; v[::k]; v[1:-1]
v[:len(w)]; v[None]; v[..., None]; v[[0, 0]]; v[[]]; v[j]; v[v > 2]; u[v > 2]; v[w > 2]; m[0]; m[k]
m[:, 0]; m[:, k]; m[k, 0]; m[k, k]; m[1:]; m[:k]; m[:k, :k]; m[::-1, ::-1]; m[m > 2]; m[..., -1]
m[j]; m[:, j]; m[j, j]; m[[0], [0]]; m[k, None]; m[:, [0, 0]]; m[m[:, 0] > 2]; m[k, ...]
np.array([5, 6, 7])[k]; np.array([5, 6, 7])[j]; np.eye(4)[k]; np.eye(4, dtype='float32')[j]
np.eye(4)[k, j]; np.arange(9)[k:]; np.arange(9)[k::-1]; np.arange(3)[v > 2]; np.take(v, k, axis=-1)
np.take([1.5, 2.5], j); v.take(k); np.take_along_axis(v, j, 0); v[np.argsort(v, stable=True)]
[10, 20, 30][k]; (x, y)[k]; {0: 1.5, 2: 2.5}[k]; {0: 'a', 1: 'b'}.get(k, 'c'); [u, v][k]; len(v)
v.size; m.shape; m.ndim; m.size; np.size(m, 1); np.shape(v); np.ndim(v); v.astype(w.dtype)
v.reshape(-1, 1); v.reshape(2, -1); v.reshape((1, 3)); m.reshape(-1); v.reshape(k, -1); m.ravel()
m.flatten(); x.reshape(1); m.T; m.transpose(1, 0); np.transpose(v); np.swapaxes(m, 0, 1)
m.T.copy().sum(); np.moveaxis(m[None], 0, -1); np.expand_dims(v, 0); np.expand_dims(m, (0, -1))
np.atleast_1d(x); np.atleast_2d(v); np.squeeze(m); m[None].squeeze(0); v.squeeze(0); np.flip(v)
np.flip(m, 1); np.flip(m); np.fliplr(m); np.flipud(m); np.roll(v, 1); np.roll(v, k)
np.roll(m, -1, 1); np.roll(m, 2); np.broadcast_to(x, (2, 3)); np.broadcast_to(v, (2, 3))
np.broadcast_to(x, k); np.tril(m); np.triu(m, 1); np.stack([u, v]); np.stack([v, w], axis=-1)
np.stack([x, y, x, y, x]); np.stack([x, y, k, 1]); np.concatenate([v, w])
np.concatenate([[1], v, [2]]); np.concatenate([v, [x]]); np.append(v, x); np.concatenate([m, m], 1)
np.concatenate([m, [v]]); np.concatenate([m, v], axis=None); np.hstack([x, v]); np.vstack([u, v])
np.column_stack([u, v]); tuple(np.split(v, [1, 2])); np.pad(v, 1); np.pad(v, (0, k))
np.pad(v, (0, 8 - len(v)), constant_values=1); np.pad(m, 1); np.pad(m, ((0, 1), (k, 0)))
np.pad(v, 2, 'edge'); np.pad(v, (1, 2), mode='reflect'); np.pad(v, 1, constant_values=x)
np.pad(v, 1, constant_values=(1, 0)); np.pad(v[:4], [(0, 4 - len(v[:4]))]); np.tile(v, 2)
np.tile(v, (2, 1)); np.tile(x, k); np.repeat(v, 2); np.repeat(x, k); v.repeat(abs(k))
np.repeat(m, 2, axis=1); np.repeat(v, j); np.repeat(v, [1, 0, 2]); np.full(k, x); np.full((k, 2), x)
np.full(3, x); np.full((2, 3), v); np.full(k, 1.5, np.float32); np.zeros(k); np.ones((k, k), int)
np.zeros_like(v); np.ones_like(m, bool); np.full_like(v, 7); np.zeros(m.shape); np.zeros_like(x)
np.full(k, s); np.eye(k); np.identity(k, int); np.linspace(0, x, 4); np.arange(k); np.arange(k, 4)
np.arange(5, k, -2); np.arange(0, 3, k); np.arange(len(v)) + v; np.arange(k, dtype=np.float32)
np.arange(k / 2); np.arange(k.astype('int8')); np.arange(3) * x; v.sum(); m.sum(0)
m.sum(axis=-1, keepdims=True); m.mean(keepdims=True); m.max((0, 1)); np.sum(x)
v.sum(dtype=np.float64); v.max(initial=1); v.std(ddof=1); np.sum([x, y]); (v - v.mean()) / v.std()
np.amax(v), np.amin(v); np.percentile(v, 50); np.quantile(m, [0.25, 0.5], axis=1); np.average(v)
np.cumsum(v); m.cumsum(); np.cumsum(m, 1); v.cumprod(); np.diff(v); np.diff(v, 2)
np.diff(m, axis=0); np.diff(v, prepend=0); np.sort(v); np.sort(m, 0); np.sort(m, None)
np.argsort(m, stable=True); np.searchsorted([1, 2, 4], v)
np.searchsorted([1.5, 3], x, side='right'); np.searchsorted(np.sort(v), x)
np.digitize(v, [0, 2, 4]); np.digitize(x, [4, 2], right=True); np.isin(v, [1, 3]); np.isin(x, v)
np.interp(v, [0, 5], [1, 2]); np.unique(v); np.unique(j); np.flatnonzero(v); np.nonzero(m)
np.argwhere(m); np.bincount(j); np.bincount(abs(j), minlength=5); np.bincount([1, k], [x, y]); u @ v
v @ w; m @ m.T.copy(); v @ (np.arange(6).reshape(3, 2) / 7); np.ones((2, 3)) @ v; np.matmul(m, v)
np.dot(u, v); v.dot(2); np.outer(v, w); np.linalg.norm(v); np.linalg.norm(m)
np.linalg.norm(m, axis=1); np.linalg.norm(v, 1); np.linalg.norm(v, np.inf)
v / np.linalg.norm(v, keepdims=True); max(v); min(v); any(v); all(v); sum([x, y, 1]); min(x, y)
max([x, y]); any([x > 1, y > 1]); all(c > 0 for c in (x, y)); k in (1, 2); x in [0.1, 1]
x not in {1, 2}; x in v; k in range(2); x in (y, 1); s + '!'; s + t; s == t; s != 'a'; s < t; len(s)
len(b); b + b'\\0'; b == b'a'; s * k; s[0]; s[1:]; s[:k]; b[0]
s.lower(), s.upper(), s.title(), s.casefold(), s.capitalize(), s.swapcase(); s.strip('a')
s.lstrip(), s.rstrip(), s.removeprefix('a'), s.removesuffix(t); s.startswith(('a', 'b'))
s.endswith(t); s.isdigit(), s.isalpha(), s.isalnum(), s.isspace()
s.islower(), s.isupper(), s.isnumeric(), s.isascii(); s.count('a'), s.find(t), s.rfind('a')
s.index('a'); s.replace('a', t); s.split(' '); s.split()[0]
len(s.rsplit(' ', 1)), len(s.splitlines()); s.zfill(4), s.ljust(k), s.rjust(3), s.center(5)
s.encode(); b.decode(); '-'.join([s, t]); ' '.join(z); int(s); float(s); str(k); f'{s}:{k:03d}'
'{}/{a}'.format(s, a=k); 'a' in s; s in ('a', 'b'); {'a': 1, '12': 2}[s]; {'a': 1}.get(s, -1)
bool(s); [s, t]; [b, b'\\0']; z + '!'; z == 'a'; z[k]; z[::-1]; len(z); np.where(k > 0, s, 'no')
np.isin(z, ['a', '12']); np.concatenate([z, ['end']]); np.searchsorted(['a', 'b'], s)
np.array(['p', 'q'])[k]; np.unique(z); np.iinfo(k.dtype).max - abs(k); np.finfo(np.float32).eps + x
x * complex(0, 1); np.dtype('int8').itemsize + x
np.frombuffer(b, np.uint8); np.frombuffer(b, 'int16'); ord(s); ['12', 'a', '12'].index(s)
np.lib.stride_tricks.sliding_window_view(v, 2); np.convolve(v, [1, 2]); np.convolve(v, w, 'valid')
np.fft.rfft(v); np.fft.rfft(m, 4, 0); np.diagonal(m); np.trace(m); np.rot90(m); np.rot90(m, k)
np.dstack([m, m]); np.array_equal(v, w[:3]); np.ascontiguousarray(m.T); bool(s.split()[1:])
np.array(s.split(' ')) + '!'; 'a' in s.split(); np.array(s.split('1')[1:], float)
(k.astype('datetime64[D]') - np.datetime64('1969-12-01')) / np.timedelta64(12, 'h')
"""
# Both sides of a condition take one dtype, so Python's own results are converted to compare.
BRANCHING = """
x if x > y else y; x if k else 0; v[0] if len(v) else -1; v if k > 1 else w
(x, s) if k > 0 else (y, t); v[k] if 0 <= k < len(v) else x; x > 1 and y > 1; k > 1 or len(v) > 1
len(v) > 1 and v[1] > 2; k and x; x if not k else y if k > 1 else -1; 10 // int(k) if k != 0 else 0
s or t; min(len(v), 3); max(x, 0); {'a': x} if s == 'a' else {'a': 1}
1 if k > 0 and (x > 1 or y > 1) else 2.5; v[:min(len(v), 2)]; sum(v)
"""
# Blocks use NumPy's array power, which can differ from its scalar one in the last bit.
CLOSE = "x ** 1.5; x ** y; x ** 2"


def cases(table):
    return [case.strip() for case in re.split(r"[;\n]", table) if case.strip()]


ALL = [
    *cases(EXACT),
    *cases(BRANCHING),
    *cases(CLOSE),
    *(f"np.{name}({'v' if count == 1 else 'v, x'})" for name, count in UFUNCS),
    *(f"np.{name}(v), np.{name}(m, axis=0)" for name in REDUCTIONS),
    *(f"np.{name}(v)" for name in REDUCTIONS[:8]),
]


def make_rows(names, dtype, ragged, rng):
    def values(*shape):
        array = np.asarray(rng.uniform(-2 * (dtype != "uint8"), 6, shape))
        if dtype.startswith("float"):
            special = rng.choice([0, 0.5, 2, np.nan, np.inf], shape)
            array = np.where(rng.random(shape) < 0.15, special, array)
        return (array > 2 if dtype == "bool" else array).astype(dtype)[()]

    def word():
        return str(rng.choice(["a", "b", "", "12", " a b", "Éa"]))

    def row():
        n, other, height = rng.choice([0, 1, 2, 3, 3, 3, 4, 19], 3) if ragged else (3, 3, 2)
        makers = {
            "x": values, "y": values, "u": lambda: values(n), "v": lambda: values(n),
            "w": lambda: values(other), "m": lambda: values(height, n), "s": word, "t": word,
            "k": lambda: rng.integers(-2, 5), "j": lambda: rng.integers(-1, 3, other),
            "b": lambda: word().encode() + b"\0" * rng.integers(2),
            "z": lambda: np.array([word() for _ in range(n)], object),
        }  # fmt: skip
        return tuple(makers[name]() for name in names)

    return [row() for _ in range(ROWS)]


def make_spec(name, dtype, layout):
    found = {"k": "int64", "j": "int64", "s": str, "t": str, "z": str, "b": bytes}.get(name, dtype)
    shape = (2, 3) if name == "m" else (3,) if name in "uvwjz" else ()
    if shape and layout != "fixed":
        shape = None if layout == "no rank" else (None,) * len(shape)
    return ArraySpec(found, shape)


def awkward(leaves):
    """The same rows in another kind of column, which cannot be written to."""
    import pyarrow as pa

    column = column_of(leaves)
    if isinstance(leaves[0], str | bytes):
        return Strings(
            pa.array(leaves, pa.large_string() if type(leaves[0]) is str else pa.large_binary())
        )
    if isinstance(column, Dense):
        return Dense(np.asfortranarray(column.array[::-1])[::-1]).frozen()
    return Objects(list(leaves)).frozen()


def as_text(case):
    names = {n.id for n in ast.walk(ast.parse(case)) if isinstance(n, ast.Name)}
    names = sorted(names & set("xyuvwmkjstbz"))
    return names, f"lambda {', '.join(names)}: ({case})"


@pytest.mark.parametrize("case", ALL)
def test_it_gives_what_numpy_gives_for_each_row(case):
    names, text = as_text(case)
    python, rng = as_callable(text), np.random.default_rng(len(case))
    tolerance = {"promoted": case in cases(BRANCHING), "close": case in cases(CLOSE)}
    dtypes = [*DTYPES[:2], DTYPES[2 + len(case) % 5]][: 3 if set(names) & set("xyuvwm") else 1]
    layouts = ("fixed", "ragged", "no rank") if set(names) & set("uvwmjz") else ("fixed",)
    accepted = 0
    for position, dtype in enumerate(dtypes):
        for layout in layouts[: 3 if position == 0 else 2]:
            specs = tuple(make_spec(name, dtype, layout) for name in names)
            rows = make_rows(names, dtype, layout != "fixed", rng)
            expected = plainly(python, rows)
            try:
                function = parse(text, specs)
            except SpecError as error:
                if not (layout == "no rank" and isinstance(error, Unsupported)):
                    assert all(result is FAILS for result in expected), (dtype, layout, error)
                continue
            print(dtype, layout, function)
            accepted += 1
            one_by_one = by_calls(function, rows)
            assert_same(one_by_one, expected, function.spec, **tolerance)
            assert function.can_fail or not any(result is FAILS for result in expected)
            assert_same(by_blocks(function, rows), one_by_one)
            if position == 0:
                columns = tuple(map(awkward, zip(*rows, strict=True)))
                assert_same(by_blocks(function, rows, 11, columns), one_by_one)
                assert_same(by_blocks(function, rows[:4], 1), one_by_one[:4])
            if accepted == len(layouts[:2]):
                for other in (pickle.loads(pickle.dumps(function)), trace(python, specs)):
                    assert parse_spec(other.to_spec(), specs).text == other.text
                    assert_same(by_blocks(other, rows), one_by_one)
    assert accepted or case == "np.isnat(v)"


def test_the_table_above_reaches_every_primitive(monkeypatch):
    reached, apply = set(), Builder._apply

    def recording(self, primitive, args, kwargs):
        reached.add(primitive.name)
        return apply(self, primitive, args, kwargs)

    monkeypatch.setattr(Builder, "_apply", recording)
    for names, text in map(as_text, ALL):
        try:
            parse(text, tuple(make_spec(name, "int64", "ragged") for name in names))
        except SpecError:
            continue
    entries = {e.name for e in FUNCTIONS.values() if isinstance(e, Primitive)}
    assert entries - reached <= {"fl.Sparse", "fl.Ragged", ".to_dense"}


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("length", [130, 9000])
@pytest.mark.parametrize("ragged", [False, True])
def test_long_rows_round_the_same_in_any_block(dtype, length, ragged):
    text = "lambda v: (v.sum(), v.mean(), v.std(), v @ v, np.exp(v[::-1] / 1e9), "
    text += "v.reshape(-1, 2).T.copy().sum(1), v.reshape(-1, 2).sum(0))"
    rng = np.random.default_rng(0)
    rows = [((rng.normal(size=length + 2 * ragged * i) * 1e8).astype(dtype),) for i in range(5)]
    function = parse(text, (ArraySpec(dtype, [None]),))
    assert_same(by_blocks(function, rows), by_calls(function, rows))
    assert_same(by_blocks(function, rows), plainly(as_callable(text), rows), close=True)


@pytest.mark.parametrize("divisor", [255, 127.5, np.float32(3), 0, -1e-40])
def test_the_kernel_that_divides_pixels_gives_the_bits_of_numpy(divisor):
    load("numba")
    pixels = np.random.default_rng(0).integers(0, 256, (12, 300, 301, 3), np.uint8)
    ds = fl.Dataset.from_tensor_slices(pixels)
    other = fl.Dataset.from_tensor_slices(pixels + 1)
    mixed = fl.Dataset.sample_from_datasets([ds, other])
    for rows in (ds.map(lambda x: x[::-1]), ds.shuffle(), mixed):
        found = np.stack(list(rows.map(lambda x: x.astype(np.float32) / divisor)))
        with np.errstate(all="ignore"):
            expected = np.stack(list(rows)).astype(np.float32) / divisor
        np.testing.assert_array_equal(found.view(np.uint32), expected.view(np.uint32), strict=True)
