"""Grows the source text of random pipelines that leave the optimizer much to do.

Elements are dicts with an integer "n". Functions draw, fail, repeat each other and make values
that nothing reads.
"""

import io
import json
import random
import tarfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl
from tests.support.pictures import encoded, picture
from tests.support.records import example, write_tfrecord

ROWS = 40
_LONG = "np.sqrt(np.arange(4096.0) + {n})"
_VALUES = {
    "number": [
        *("{n} * 3 + 1", "{n} % 7", "{x} / 4", "2.5", "np.arange(30)[{n} % 31]"),
        *("{x} + fl.random.uniform()", "{x} * 2.0 if {n} % 3 else fl.random.normal()"),
        *(_LONG + ".sum()", _LONG + ".sum()", _LONG + "[{n} % 17 * 260]"),
        *("np.exp({v} / 300).sum() + {n}", "np.abs(np.fft.rfft({v})).max()", "np.mean({p})"),
    ],
    "vector": [
        *("np.arange(300.0)", _LONG, "fl.random.normal(size=2048) + {n}", "{v} * {x}"),
        *("np.arange({n} % 5 + 1) / 2", "np.full(600, np.arange(22.0)[{n} % 23])"),
    ],
    "picture": [
        "fl.image.resize(fl.image.decode({j}), 40)",
        "fl.image.random_crop(fl.image.decode({j}), 60)",
        "fl.image.random_flip({p})",
    ],
}
_TESTS = [
    *("{n} % 3 != 1", "{n} > 11", "{x} < 25", "{n} % 2 == 0 or {x} > 9", "np.mean({p}) > 9"),
    *("np.arange(18)[{n} % 19] > 3", "fl.random.uniform() < 0.7", _LONG + ".sum() % 4 < 3"),
    "{n} + fl.random.uniform() > np.sqrt({v}).min()",
]
_BOUNDS = [
    "row['b'] > 9",
    "not row['a'] < 12",
    "row['c'] <= 4.25",
    "row['a'] != 2 and row['b'] < 9",
]
_LAST_STEPS = [
    *("", "", ".take(9)", ".skip(1)", ".repeat(1)", ".prefetch(1)", ".cache()", ".shuffle(3)"),
    ".filter(lambda b: len(b['n']) > 1)",
]
_LETTERS = {"x": "number", "v": "vector", "p": "picture", "j": "jpeg"}


def write_files(folder):
    """Each kind of file has a column or record that some pipelines read and that fails."""
    n = np.arange(ROWS)
    for name in "ab":
        table = pa.table({"n": n, "a": n / 2, "b": n % 5, "text": [f"w{i}" for i in n]})
        pq.write_table(table, Path(folder, f"{name}.parquet"), row_group_size=7)
    Path(folder, "t.csv").write_text(
        "n,a,b\n" + "".join(f"{i},{i / 2},{'x' if i == 23 else i % 5}\n" for i in n)
    )
    records = [example(n=i, a=i / 2, **({} if i == 29 else {"b": i % 5})) for i in range(ROWS)]
    write_tfrecord(Path(folder, "t.tfrecord"), records)
    _write_untidy_files(folder)
    for i in range(12):
        Path(folder, "pictures", f"{i:02}").mkdir(parents=True)
        data = encoded(picture(96, 128, i), quality=95)
        Path(folder, "pictures", f"{i:02}", "0.jpg").write_bytes(data[: 300 if i == 7 else None])


def _write_untidy_files(folder):
    """Gaps, NaN, decimals, partitions, and damage to whole records."""
    for part in range(4):
        n = range(10 * part, 10 * part + 10)
        gappy = [None if i % 7 == 3 else np.nan if i % 11 == 5 else i / 2 for i in n]
        prices = pa.array([Decimal(i) / 4 for i in n], pa.decimal128(6, 2))
        Path(folder, "parts", f"b={part * 9}").mkdir(parents=True)
        path = Path(folder, "parts", f"b={part * 9}", "0.parquet")
        pq.write_table(pa.table({"n": n, "a": gappy, "c": prices}), path, row_group_size=3)
    lines = [json.dumps({"n": i, "a": i / 2, "b": "x" if i == 21 else i % 5}) for i in range(ROWS)]
    lines[8], lines[33] = "", lines[33][:-4]
    Path(folder, "t.jsonl").write_text("\n".join(lines))
    lines = [f"{i},{i / 2 if i % 6 else ''},{i % 5}" for i in range(ROWS)]
    lines[8], lines[26], lines[33] = "", "26,13.0", "33,1,2,3"
    Path(folder, "gaps.csv").write_text("\n".join(["n,a,b", *lines]))
    Path(folder, "cut.tfrecord").write_bytes(Path(folder, "t.tfrecord").read_bytes()[:-6])
    with tarfile.open(Path(folder, "t.tar"), "w") as archive:
        for i in range(ROWS):
            for extension in ("n", "a") if i == 27 else ("n", "a", "b"):
                member = tarfile.TarInfo(f"{i}.{extension}")
                member.size = i if extension == "n" else i % 5
                archive.addfile(member, io.BytesIO(b"x" * member.size))


def _doubled(row):
    if row["n"] == 13:
        raise ValueError("unlucky")
    return {"n": row["n"], "a": np.full(400, row["n"] * 2.0)}


def _noisy(row, rng):
    return {"n": row["n"], "a": rng.random(400)}


def built(text, folder):
    spec = {"n": fl.ArraySpec("int64"), "a": fl.ArraySpec("float64", [400])}
    how = {"thread_safe": True, "element_spec": spec}
    names = {
        "doubled": fl.function(_doubled, pure=True, **how),
        "noisy": fl.function(_noisy, pure=True, rng=True, **how),
        "impure": fl.function(_doubled, **how),
    }
    return eval(text, {"np": np, "fl": fl, "Dataset": fl.Dataset, "DATA": str(folder), **names})


class Writer:
    """`columns` gives the kind of each key but "n". A nested writer's functions read `outer`."""

    STEPS = (
        *("map",) * 6,
        *("filter",) * 4,
        *("take", "skip", "shard", "shuffle", "shuffle", "repeat", "ignore_errors", "rebatched"),
        *("python", "passing", "joined", "nested", "numbered", "grouped", "by_batch"),
        *("late_choice",) * 5,
        *("same_work", "same_work", "constant"),
    )
    INNER_STEPS = ("map", "map", "filter", "take", "skip", "shard", "shuffle", "ignore_errors")
    INNER_STEPS += ("late_choice", "same_work", "constant")

    def __init__(self, rng: random.Random, outer=None):
        self.rng, self.outer, self.columns = rng, outer, {}
        self.row = "inner" if outer else "row"

    def pick(self, *options):
        return self.rng.choice(options)

    def pipeline(self):
        text = self.source() + self.steps(self.STEPS, self.rng.randint(1, 5))
        text += self.pick("", self.narrowing())
        batch = f".padded_batch({self.pick(2, 5)})"
        return text + self.pick(
            *("", "", batch, ".batch(3)", ".ignore_errors()", ".ignore_errors()" + batch),
            *(
                ".padded_batch(200)",
                batch + ".take(2)",
                ".batch(2).skip(3)",
                ".batch(4).ignore_errors()",
            ),
            batch + ".map(lambda b: {'n': b['n'] - b['n'].min()})" + self.pick(*_LAST_STEPS),
        )

    def steps(self, ops, count):
        return "".join(getattr(self, self.pick(*ops))() for _ in range(count))

    def source(self):
        self.columns = {"a": "number", "b": "number"}
        features = {"n": {"dtype": "int64"}, "a": {"dtype": "float32"}, "b": {"dtype": "int64"}}
        shuffled = self.pick("", ".shuffle(9, reshuffle_each_iteration=True)")
        n = f"np.arange({ROWS})"
        in_memory = f"Dataset.from_tensor_slices({{'n': {n}, 'a': {n} / 2, 'b': {n} % 5}})"
        if self.rng.random() < 0.2:
            self.columns = {"a": "jpeg"}
            return (
                "Dataset.from_image_folder(DATA + '/pictures')"
                ".map(lambda row: {'n': row['label'], 'a': row['image']})"
            ) + self.adding("b", "picture", _VALUES["picture"])
        return self.pick(
            in_memory,
            in_memory + self.shuffle(),
            "Dataset.range(25).map(lambda n: {'n': n, 'a': n / 2, 'b': n % 5})",
            "Dataset.from_parquet(DATA + '/a.parquet')",
            "Dataset.from_parquet(DATA + '/a.parquet').filter(lambda row: row['a'] > 7)",
            "Dataset.from_csv(DATA + '/t.csv', types={'b': 'int64'})",
            f"Dataset.from_tfrecord(DATA + '/t.tfrecord'){shuffled}.parse_example({features})",
            "Dataset.from_parquet(DATA + '/parts')",
            f"Dataset.from_parquet(DATA + '/parts').filter(lambda row: {self.pick(*_BOUNDS)})",
            "Dataset.from_jsonl(DATA + '/t.jsonl', types={'b': 'int64'})",
            "Dataset.from_csv(DATA + '/gaps.csv')",
            f"Dataset.from_tfrecord(DATA + '/cut.tfrecord').parse_example({features})",
            "Dataset.from_webdataset(DATA + '/t.tar')"
            ".map(lambda row: {key: len(row[key]) for key in ('n', 'a', 'b')})",
            "Dataset.list_files(DATA + '/*.parquet')"
            ".interleave(lambda path: Dataset.from_parquet(path), 2)",
        )

    def expression(self, templates):
        """One of those that the element has the columns for, or None."""
        fields = {"n": f"{self.row}['n']"}
        if self.outer and self.rng.random() < 0.4:
            fields["n"] = f"({fields['n']} + {self.outer})"
        for letter, kind in _LETTERS.items():
            if keys := [key for key, own in self.columns.items() if own == kind]:
                fields[letter] = f"{self.row}[{self.pick(*keys)!r}]"
        missing = [f"{{{letter}}}" for letter in _LETTERS if letter not in fields]
        usable = [text for text in templates if not any(gap in text for gap in missing)]
        return self.pick(*usable).format(**fields) if usable else None

    def mapping(self, values, kinds):
        items = "".join(f", {key!r}: {value}" for key, value in values.items())
        number = self.pick(*["{}['n']"] * 5, "{}['n'] + 1").format(self.row)
        self.columns = kinds
        workers = self.pick("", "", "", ", 1", ", 2")
        return f".map(lambda {self.row}: {{'n': {number}{items}}}{workers})"

    def map(self):
        kinds = {key: kind for key, kind in self.columns.items() if self.rng.random() < 0.8}
        values = {key: f"{self.row}[{key!r}]" for key in kinds}
        for key in self.rng.sample("abcd", self.pick(1, 1, 2)):
            has_file = "jpeg" in self.columns.values()
            kind = self.pick("number", "number", "vector", *["picture"] * (1 + 4 * has_file))
            if value := self.expression(_VALUES[kind]):
                values[key], kinds[key] = value, kind
        return self.mapping(values, kinds)

    def adding(self, key, kind, templates):
        values = {other: f"{self.row}[{other!r}]" for other in self.columns}
        return self.mapping(values | {key: self.expression(templates)}, self.columns | {key: kind})

    def late_choice(self):
        large = ["fl.random.normal(size=2048) + {n}", _LONG, _LONG + " * np.ones(16)[{n} % 17]"]
        choices = ("filter", "filter", "shuffle", "shuffle", "skip", "shard", "take")
        return self.adding("d", "vector", large) + self.steps(choices, self.pick(1, 1, 2, 3))

    def same_work(self):
        work = self.pick(".sum()", ".sum()", "[{0}['n'] % 17 * 260]").format(self.row)
        work = _LONG.format(n=f"{self.row}['n']") + work
        first = self.pick(None, f".filter(lambda {self.row}: {work} % 4 < 3)")
        text = (first or self.adding("c", "number", [work])) + self.pick("", self.filter())
        return text + self.adding("b", "number", [work + " / 3", work + " + fl.random.uniform()"])

    def constant(self):
        text = self.adding("c", "vector", ["np.arange(300.0)"]) + self.pick("", self.shuffle())
        return text + self.adding("b", "number", [f"np.exp({self.row}['c'] / 99).sum() + {{n}}"])

    def narrowing(self):
        kinds = {key: kind for key, kind in self.columns.items() if self.rng.random() < 0.4}
        return self.mapping({key: f"{self.row}[{key!r}]" for key in kinds}, kinds)

    def filter(self):
        return f".filter(lambda {self.row}: {self.expression(_TESTS)})"

    def python(self):
        self.columns = {"a": "vector"}
        return f".map({self.pick('doubled', 'noisy', 'impure')})"

    def take(self):
        return f".take({self.pick(-1, 3, 9, 20)})"

    def skip(self):
        return f".skip({self.pick(0, 2, 7)})"

    def shard(self):
        return self.pick(".shard(2, 1)", ".shard(3, 0)")

    def shuffle(self):
        size, anew = self.pick(None, 4, 9, 64), self.pick(True, True, False)
        again = self.pick("", "", ".repeat(2)")
        return f".shuffle({size}, reshuffle_each_iteration={anew}){again}"

    def repeat(self):
        return self.pick(".repeat(1)", ".repeat(2)")

    def ignore_errors(self):
        return ".ignore_errors()"

    def rebatched(self):
        return self.pick(".padded_batch(3)", ".batch(2)") + self.pick("", ".skip(1)") + ".unbatch()"

    def grouped(self):
        return self.pick(
            ".window(3, 2).flat_map(lambda windows: Dataset.zip(windows))",
            ".window(2, 3).flat_map(lambda windows: Dataset.zip(windows))",
            ".group_by_window(lambda row: row['n'] % 3, lambda key, rows: rows.take(2), 3)",
            ".bucket_by_sequence_length(lambda row: row['n'] % 4, [2], [2, 3]).unbatch()",
            ".sliding_window_batch(2, 3).unbatch()",
            ".scan(0, lambda total, row: (total + row['n'], {**row, 'n': total % 40}))",
        )

    def by_batch(self):
        shifted = ".map(lambda b: {**b, 'n': b['n'] - b['n'].min() + fl.random.integers(0, 9)})"
        later = self.steps(("take", "skip", "shard", "shuffle", "ignore_errors"), self.pick(0, 1))
        return ".padded_batch(3)" + shifted + later + self.pick("", ".rebatch(2)") + ".unbatch()"

    def passing(self):
        return self.pick(
            *(".prefetch(2)", ".cache()", ".split([0.7, 0.3], 0)", ".latency_stats('t')"),
            *(".with_thread_pool(2)", ".take_while(lambda row: row['n'] != 31)"),
        )

    def numbered(self):
        return ".enumerate().map(lambda i, row: {**row, 'n': " + self.pick("i", "row['n']") + "})"

    def joined(self):
        first, second = (self.steps(("filter", "skip", "shuffle"), 1) for _ in range(2))
        join = self.pick(
            "Dataset.zip([ds{0}, ds{1}]).map(lambda p, q: {{**p, 'n': q['n']}})",
            "ds{0}.concatenate(ds{1})",
            "Dataset.sample_from_datasets([ds{0}, ds{1}])",
            "Dataset.choose_from_datasets([ds{0}, ds{1}], Dataset.range(2).repeat(20))",
        )
        return f"|lambda ds: {join.format(first, second)}|"

    def nested(self):
        inner = Writer(self.rng, "row['n']")
        source = "Dataset.range(row['n'] % 5).map(lambda i: {'n': i + row['n']})"
        text = source + inner.steps(self.INNER_STEPS, self.rng.randint(1, 4))
        self.columns = inner.columns
        how = self.pick(".flat_map(lambda row: {})", ".interleave(lambda row: {}, 2, 2)")
        return ".take(6)" + how.format(text)


def pipeline_text(seed):
    """Steps between bars are functions of the whole dataset so far."""
    text, *rest = Writer(random.Random(seed)).pipeline().split("|")
    for function, steps in zip(rest[::2], rest[1::2], strict=True):
        text = f"({function})({text}){steps}"
    return text
