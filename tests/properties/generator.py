"""Grows random, valid pipelines. `Generator` has a method for every op."""

import functools
import random

import numpy as np

import feedline as fl
from tests.properties.files import TYPES
from tests.properties.leaves import across, leaves
from tests.properties.recipes import MOST_READ, Recipe, Text
from tests.properties.reference.slots import FAILED, Unusable

WORDS = ["", "a", "bb", "héllo ☃", "a\0", "null"]
_MOST_STEPS = 14


class Unsuited(Exception):
    """The op cannot follow this pipeline."""


def require(condition):
    if not condition:
        raise Unsuited


def _yield_each(elements, then_fail):
    yield from elements
    if then_fail:
        raise ValueError("the generator gave up")


def _named_leaves(spec, text):
    if isinstance(spec, tuple | dict):
        children = spec.items() if isinstance(spec, dict) else enumerate(spec)
        return [
            pair for key, child in children for pair in _named_leaves(child, f"{text}[{key!r}]")
        ]
    return [(text, spec)]


def _is_array(spec, kinds="biufUS"):
    return isinstance(spec, fl.ArraySpec) and spec.dtype.kind in kinds


def _holds_datasets(spec):
    return any(isinstance(leaf, fl.DatasetSpec) for leaf in leaves(spec))


class Generator:
    SOURCES = (
        *("range", "from_list", "from_list") * 4,
        *("from_tensors", "from_tensor_slices", "random", "from_generator", "list_files"),
        *("from_text", "from_csv", "from_jsonl", "from_tfrecord", "from_tfrecord", "from_parquet"),
        *("from_numpy", "from_fixed_length", "from_webdataset", "from_lmdb", "from_image_folder"),
        *("from_files", "from_sql", "load"),
    )
    STEPS = (
        *("map", "map", "map", "map", "filter", "filter", "take_while", "restructure"),
        *("parse_example", "take", "skip", "shard", "split", "unique", "shuffle", "shuffle"),
        *("repeat", "concatenate", "enumerate", "zip", "sample_from_datasets"),
        *("choose_from_datasets", "prefetch", "with_thread_pool", "assert_next", "cache"),
        *("materialize", "ignore_errors", "assert_cardinality", "batch", "batch", "padded_batch"),
        *("ragged_batch", "dense_to_sparse_batch", "unbatch", "unbatch", "rebatch", "pack"),
        *("sliding_window_batch", "bucket_by_sequence_length", "scan", "group_by_reducer"),
        *("window", "flat_map", "interleave", "group_by_window", "snapshot"),
        *("latency_stats", "bytes_produced_stats", "feature_stats", "with_stats_aggregator"),
        "parse_sequence_example",
    )

    def __init__(self, seed, files):
        self.rng, self.files = random.Random(seed), files
        self.first_op = self.SOURCES[seed % len(self.SOURCES)]

    def pipeline(self):
        recipe = self.grown(getattr(self, self.first_op)(), self.rng.randint(1, 7))
        if recipe.outcome().fails and self.flip(0.7):  # the numbers show where each failure was
            recipe = self.grown(recipe.then("enumerate"), 1, ["ignore_errors"])
        return recipe

    def start(self):
        return getattr(self, self.pick(*self.SOURCES))()

    def grown(self, recipe, steps, ops=None):
        for _ in range(4 * steps):
            op = self.pick(*ops or self.STEPS)
            if not ops and _holds_datasets(recipe.spec) and self.flip():
                op = self.pick("flat_map", "interleave")
            try:
                longer = getattr(self, op)(recipe)
                require(len(list(longer.walk())) <= _MOST_STEPS or ops)
                require(longer.outcome().slots or self.flip(0.1))
            except (Unsuited, Unusable):
                continue
            except fl.SpecError as error:
                if "out of bounds" in str(error):  # the shapes show that it fails on every element
                    continue
                raise
            recipe, steps = longer, steps - 1
            if not steps:
                break
        return recipe

    # Parts

    def pick(self, *options):
        return self.rng.choice(options)

    def flip(self, chance=0.5):
        return self.rng.random() < chance

    def size(self):
        return self.pick(1, 2, 2, 3, 3, 4, 7)

    def maker(self, varying=True, depth=0):
        """A function that makes elements of one structure and dtypes, from a number."""
        kind = self.pick("array", "array", "array", "array", "other", "tuple", "dict")
        if kind in ("tuple", "dict") and depth < 2:
            parts = [self.maker(varying, depth + 1) for _ in range(self.pick(1, 2, 2, 3))]
            if kind == "tuple":
                return lambda n: tuple(part(n) for part in parts)
            return lambda n: {key: part(n) for key, part in zip("zab", parts, strict=False)}
        dtype = self.pick("int64", "int64", "int32", "uint8", "float32", "bool", str, bytes)
        shapes = [lambda n: (), lambda n: (), lambda n: (2,), lambda n: (2, 3), lambda n: (0,)]
        if varying:
            shapes += [lambda n: (n % 5,)] * 4 + [lambda n: (n % 3, 2), lambda n: (n % 3, n % 4)]
            shapes += [lambda n: (2, n % 3), lambda n: (2,) * (n % 3)]
        if kind == "other" and varying:
            return functools.partial(self.pick(_sparse, _ragged), dtype)
        shape = self.pick(*shapes[: -1 if dtype is bytes else None])
        if dtype is bytes and shape(0) == shape(1) == (0,):
            dtype = str  # an empty array does not show that it is of bytes
        return lambda n: _array(dtype, shape(n), n)[()]

    def elements(self, varying=True):
        make = self.maker(varying)
        numbers = [7, *(self.rng.randrange(30) for _ in range(self.pick(0, 2, 6, 12, 25)))]
        return [make(n) for n in numbers]

    def number(self, spec, text="x"):
        """An int64 expression that depends on the element."""
        name, leaf = self.pick(*_named_leaves(spec, text))
        if isinstance(leaf, fl.DatasetSpec):
            return "np.int64(1)"
        if not isinstance(leaf, fl.ArraySpec):
            return f"np.int64(len({name}.{'values' if leaf.kind == 'sparse' else 'row_splits'}))"
        if leaf.is_string:
            return f"np.int64({'len' if leaf.shape == () else 'np.size'}({name}))"
        return f"{name}.astype(np.int64)" + ".sum()" * (leaf.shape != ())

    def function(self, spec, body, before=None):
        """A lambda from a body in which {x} is the element and {n} a number made from it."""
        text = f"lambda {before + ', ' if before else ''}x: " + body
        text = text.replace("{n}", self.number(spec)).replace("{x}", "x")
        if isinstance(spec, tuple) and not before:
            names = [f"x{i}" for i in range(len(spec))]
            body = body.replace("{n}", self.number(spec)).replace("{x}", f"({', '.join(names)},)")
            for i, name in enumerate(names):
                body = body.replace(f"x[{i}]", name)
            text = f"lambda {', '.join(names)}: {body}"
        return Text(text)

    def relative(self, recipe):
        """A pipeline whose elements can be mixed with this one's."""
        return self.grown(recipe, self.pick(1, 2), ["take", "skip", "filter", "shuffle", "repeat"])

    def padding(self, recipe):
        specs = leaves(recipe.spec)
        require(all(isinstance(spec, fl.ArraySpec | fl.SparseSpec) for spec in specs))

        def shape(spec):
            known = (None,) * self.pick(1, 2) if spec.shape is None else spec.shape
            return [self.pick(None, None, (3 if n is None else n) + self.pick(0, 1)) for n in known]

        shaped = self.flip() or any(spec.shape is None for spec in specs)
        numeric = all(spec.dtype.kind in "iuf" for spec in specs)
        return {
            "padded_shapes": across(shape, recipe.spec) if shaped else None,
            "padding_values": self.pick(None, 9) if numeric else None,
        }

    def batching(self, recipe):
        require(not _holds_datasets(recipe.spec))
        return {"batch_size": self.size(), "drop_remainder": self.flip(0.3)}

    def finite(self, recipe):
        require(len(recipe.outcome().slots) < MOST_READ)
        require(recipe.dataset.cardinality() != fl.INFINITE)
        return recipe

    def listed(self, op):
        chosen = [path for path in self.files[op] if self.flip(0.7)] or self.files[op]
        return {"files": chosen, "shuffle_files": self.flip(0.3), "seed": self.size()}

    def read(self, op, **arguments):
        reads = self.pick("auto", 1, 3)
        return Recipe.source(op, **self.listed(op), **arguments, num_parallel_reads=reads)

    # Sources

    def range(self):
        start, step = self.pick(0, 0, 5, -3), self.pick(1, 1, 1, 3, -2)
        stop = start + step * self.pick(0, 1, 6, 13, 30, 30, 300)
        return Recipe.source("range", start=start, stop=stop, step=step)

    def from_list(self):
        return Recipe.source("from_list", elements=self.elements())

    def from_tensors(self):
        return Recipe.source("from_tensors", value=self.elements()[0])

    def from_tensor_slices(self):
        def stack(*rows):
            return np.array(rows, getattr(rows[0], "dtype", object))

        return Recipe.source("from_tensor_slices", value=across(stack, *self.elements(False)))

    def from_generator(self):
        elements = self.elements()
        spec = fl.Dataset.from_list(elements).element_spec
        fn = functools.partial(_yield_each, elements=elements, then_fail=self.flip(0.3))
        return Recipe.source("from_generator", fn=fn, element_spec=spec)

    def random(self):
        return Recipe.source("random", seed=self.size())

    def list_files(self):
        return Recipe.source("list_files", **self.listed("from_text"))

    def from_text(self):
        return self.read("from_text")

    def from_csv(self):
        return self.read("from_csv", types=TYPES)

    def from_jsonl(self):
        return self.read("from_jsonl", columns=list(TYPES), types=TYPES)

    def from_tfrecord(self):
        parse = self.pick(self.parse_example, self.parse_sequence_example, lambda records: records)
        return parse(self.read("from_tfrecord"))

    def from_parquet(self):
        return self.read("from_parquet")

    def from_numpy(self):
        return self.read("from_numpy")

    def from_fixed_length(self):
        return self.read("from_fixed_length", record_bytes=3)

    def from_webdataset(self):
        return self.read("from_webdataset", extensions=["cls", "txt"])

    def from_lmdb(self):
        return Recipe.source("from_lmdb", files=self.listed("from_lmdb")["files"])

    def from_image_folder(self):
        return Recipe.source("from_image_folder", files=self.pick(*self.files["from_image_folder"]))

    def from_files(self):
        return Recipe.source("from_files", files=self.pick(*self.files["from_files"]))

    def from_sql(self):
        database = self.pick(*self.files["from_sql"])
        return Recipe.source("from_sql", database=database, query="SELECT * FROM rows ORDER BY n")

    def load(self):
        return Recipe.source("load", folder=self.pick(*self.files["load"]))

    def zip(self, recipe):
        inputs = [recipe, self.relative(recipe) if self.flip(0.3) else self.grown(self.start(), 1)]
        self.rng.shuffle(inputs)
        keyed = dict(zip("ba", inputs, strict=True))
        return Recipe.source("zip", datasets=keyed if self.flip(0.3) else inputs)

    def sample_from_datasets(self, recipe):
        inputs = [recipe, *(self.relative(recipe) for _ in range(self.pick(0, 1, 1, 2)))]
        weights = [1.0, *(self.pick(0.0, 0.5, 3.0) for _ in inputs[1:])]
        return Recipe.source(
            "sample_from_datasets",
            datasets=inputs,
            weights=self.pick(None, weights),
            seed=self.size(),
            stop_on_empty_dataset=self.flip(0.3),
        )

    def choose_from_datasets(self, recipe):
        inputs = [recipe, *(self.relative(recipe) for _ in range(self.pick(0, 1, 1, 2)))]
        bound = len(inputs) + self.flip(0.2)
        choices = Recipe.source(
            "from_list", elements=[self.rng.randrange(bound) for _ in range(self.pick(3, 20))]
        )
        return Recipe.source(
            "choose_from_datasets",
            datasets=inputs,
            choice_dataset=self.relative(choices) if self.flip() else choices,
            stop_on_empty_dataset=self.flip(),
        )

    # Steps

    def map(self, recipe):
        body = self.pick(
            "{x}",
            "{n} * 3 + 1",
            "{n} % 7",
            "np.arange({n} % 6)",
            "np.full(({n} % 3, 2), {n} / 4)",
            "np.full(({n} % 2 + 1, {n} % 3), {n})",
            "{'t': np.arange({n} % 5), 'u': np.full({n} % 5, 0.5)}",
            "{'b': {n}, 'a': {x}}",
            "({x}, {n} % 2 == 0)",
            "({n}, 'k', {x})",
            "np.arange(3)[{n} % 4]",
            "({x}, np.arange(5)[{n} % 7])",
            "np.arange({n} % 7)[1] + np.arange({n} % 5)",
        )
        workers = self.pick("auto", "auto", 1, 2, 3)
        return recipe.then("map", fn=self.function(recipe.spec, body), num_parallel_calls=workers)

    def filter(self, recipe):
        body = self.pick("{n} % 3 != 1", "{n} % 4 < 1", "np.array([1, 0, 1, 1])[{n} % 5] > 0")
        return recipe.then("filter", fn=self.function(recipe.spec, body))

    def take_while(self, recipe):
        body = self.pick("{n} % 13 != 12", "np.array([1, 1, 1, 1, 1, 1, 0])[{n} % 9] > 0")
        return recipe.then("take_while", fn=self.function(recipe.spec, body))

    def parse_example(self, recipe):
        require(recipe.spec == fl.ArraySpec(bytes))
        features = {"n": {"dtype": "int64"}, "s": {"dtype": "bytes"}}
        return recipe.then(
            "parse_example", features=features | {"v": {"dtype": "int64", "shape": [None]}}
        )

    def parse_sequence_example(self, recipe):
        require(recipe.spec == fl.ArraySpec(bytes))
        return recipe.then(
            "parse_sequence_example",
            context_features={"n": {"dtype": "int64"}},
            sequence_features={"q": {"dtype": "int64"}},
        )

    def restructure(self, recipe):
        def changed(spec):
            if not isinstance(spec, fl.ArraySpec):
                return spec
            shape = (None,) if spec.shape is None else spec.shape
            return spec.with_shape([self.pick(n, n, 2 if n is None else None) for n in shape])

        specs = [changed(spec) for spec in leaves(recipe.spec)]
        named = {f"k{i}": spec for i, spec in enumerate(specs)}
        return recipe.then("restructure", element_spec=self.pick(tuple(specs), named))

    def take(self, recipe):
        return recipe.then("take", count=self.pick(-1, 0, 1, 3, 5, 8, 20))

    def skip(self, recipe):
        require(not any(each.arguments.get("shuffle_files") for each in recipe.walk()))
        return recipe.then("skip", count=self.pick(-1, 0, 1, 2, 5, 9))

    def shard(self, recipe):
        shards = self.size()
        return recipe.then("shard", num_shards=shards, index=self.rng.randrange(shards))

    def split(self, recipe):
        fractions = self.pick([0.5, 0.5], [0.75, 0.25], [0.125, 0.625, 0.25], [1.0, 0.0])
        return recipe.then("split", fractions=fractions, index=self.pick(0, 1), seed=self.size())

    def unique(self, recipe):
        require(_is_array(recipe.spec, "biuUS"))
        return recipe.then("unique")

    def shuffle(self, recipe):
        size = self.pick(None, None, 1, 2, 3, 5, 11, 100)
        return (recipe if size else self.finite(recipe)).then(
            "shuffle", buffer_size=size, seed=self.size(), reshuffle_each_iteration=self.flip(0.7)
        )

    def repeat(self, recipe):
        return recipe.then("repeat", count=self.pick(None, -1, 0, 1, 2, 2, 3))

    def concatenate(self, recipe):
        return recipe.then("concatenate", dataset=self.relative(recipe))

    def enumerate(self, recipe):
        return recipe.then("enumerate", start=self.pick(0, 0, 5, -2))

    def prefetch(self, recipe):
        return recipe.then("prefetch", buffer_size=self.pick("auto", 0, 1, 5))

    def with_thread_pool(self, recipe):
        return recipe.then("with_thread_pool", num_threads=self.pick(1, 2))

    def latency_stats(self, recipe):
        return recipe.then("latency_stats", tag="latency")

    def bytes_produced_stats(self, recipe):
        return recipe.then("bytes_produced_stats", tag="bytes")

    def feature_stats(self, recipe):
        return recipe.then("feature_stats", tag="features")

    def with_stats_aggregator(self, recipe):
        return recipe.then("with_stats_aggregator", prefix="p", aggregator=self.pick("a", "b"))

    def assert_next(self, recipe):
        return recipe.then("assert_next", ops=["enumerate"]).then("enumerate")

    def cache(self, recipe):
        return recipe.then("cache")

    def snapshot(self, recipe):
        require(not _holds_datasets(recipe.spec))
        return self.finite(recipe).then("snapshot")

    def materialize(self, recipe):
        require(not self.finite(recipe).outcome().fails)
        return recipe.then("materialize", seed=0)

    def ignore_errors(self, recipe):
        return recipe.then("ignore_errors")

    def assert_cardinality(self, recipe):
        count = sum(slot is not FAILED for slot in self.finite(recipe).outcome().slots)
        return recipe.then("assert_cardinality", expected=max(count + self.pick(0, 0, -2, 1), 1))

    def batch(self, recipe):
        return recipe.then("batch", **self.batching(recipe))

    def padded_batch(self, recipe):
        return recipe.then("padded_batch", **self.batching(recipe), **self.padding(recipe))

    def ragged_batch(self, recipe):
        return recipe.then("ragged_batch", **self.batching(recipe))

    def dense_to_sparse_batch(self, recipe):
        require(_is_array(recipe.spec))
        rank = 1 if recipe.spec.shape is None else len(recipe.spec.shape)
        row_shape = [self.pick(None, None, 3, 9) for _ in range(rank)]
        return recipe.then("dense_to_sparse_batch", batch_size=self.size(), row_shape=row_shape)

    def splittable(self, recipe):
        require(not _holds_datasets(recipe.spec))
        shapes = [spec.shape for spec in leaves(recipe.spec)]
        require(() not in shapes and len({shape[0] for shape in shapes if shape} - {None}) < 2)
        return recipe

    def unbatch(self, recipe):
        return self.splittable(recipe).then("unbatch")

    def rebatch(self, recipe):
        return self.splittable(recipe).then("rebatch", **self.batching(recipe))

    def sliding_window_batch(self, recipe):
        return recipe.then(
            "sliding_window_batch",
            window_size=self.batching(recipe)["batch_size"],
            window_shift=self.size(),
            window_stride=self.pick(1, 1, 2, 3),
        )

    def bucket_by_sequence_length(self, recipe):
        boundaries, wait = self.pick([], [2], [2, 4], [3, 9]), self.pick(None, None, 0, 2, 5)
        return recipe.then(
            "bucket_by_sequence_length",
            length_fn=self.function(recipe.spec, self.pick("{n} % 6", "np.arange(6)[{n} % 7]")),
            bucket_boundaries=boundaries,
            bucket_batch_sizes=[self.size() for _ in range(len(boundaries) + 1)],
            **self.padding(recipe),
            pad_to_bucket_boundary=self.flip(0.2),
            drop_remainder=wait is None and self.flip(0.3),
            max_wait=wait,
        )

    def pack(self, recipe):
        specs = recipe.spec.values() if isinstance(recipe.spec, dict) else [recipe.spec]
        fits = all(_is_array(spec, "iuf") and len(spec.shape or ()) == 1 for spec in specs)
        if not fits or "positions" in str(recipe.spec):
            recipe = recipe.then("map", fn=self.function(recipe.spec, "np.arange({n} % 9) + 1"))
        method = self.pick("concatenate", "best_fit")
        return recipe.then(
            "pack",
            length=self.pick(1, 3, 5, 8),
            method=method,
            padding_values=self.pick(None, 9),
            truncate=self.flip(0.2),
            drop_remainder=method == "concatenate" and self.flip(0.3),
            max_wait=self.pick(None, None, 0, 1, 4),
        )

    def scan(self, recipe):
        state, body = self.pick(
            (0, "(s + {n}, (s, {x}))"),
            (1, "((s * 3 + np.arange(4)[{n} % 5]) % 101, s)"),
            ([9], "(np.concatenate([s, [{n}]])[-4:], s)"),
            ({"a": 0.5, "t": ""}, "({'a': s['a'] + {n}, 't': s['t'] + 'i'}, s)"),
        )
        return recipe.then("scan", initial_state=state, fn=self.function(recipe.spec, body, "s"))

    def group_by_reducer(self, recipe):
        first, body = self.pick(
            ("k * 0", "s + {n}"),
            ("[k]", "np.concatenate([s, [{n}]])"),
            ("k", "s + np.arange(4)[{n} % 5]"),
        )
        return self.finite(recipe).then(
            "group_by_reducer",
            key_fn=self.key(recipe),
            init_fn=Text(f"lambda k: {first}"),
            reduce_fn=self.function(recipe.spec, body, "s"),
            finalize_fn=Text(self.pick("lambda s: s", "lambda s: np.arange(3)[s.sum() % 4]")),
        )

    def key(self, recipe):
        return self.function(recipe.spec, self.pick("2 - {n} % 5", "np.arange(3)[{n} % 4]"))

    def window(self, recipe):
        require(not _holds_datasets(recipe.spec))
        return recipe.then(
            "window",
            size=self.size(),
            shift=self.size(),
            stride=self.pick(1, 1, 2),
            drop_remainder=self.flip(),
        )

    def inner_steps(self, spec):
        """Methods, as text, for a nested dataset with elements of this spec."""
        options = ["", "", ".take(2)", ".skip(1)", ".repeat(2)", ".enumerate()"]
        if not _holds_datasets(spec):
            options += [".batch(2)", ".batch(9)", ".batch(3, drop_remainder=True)"]
        if _is_array(spec, "iuf") and spec.shape is not None:
            options += [
                ".padded_batch(9)",
                ".map(lambda y: np.arange(3)[y.astype(np.int64).sum() % 4])",
            ]
        return self.pick(*options)

    def dataset_function(self, recipe):
        nested = [p for p in _named_leaves(recipe.spec, "x") if isinstance(p[1], fl.DatasetSpec)]
        if nested:
            name, spec = self.pick(*nested)
            return self.function(recipe.spec, name + self.inner_steps(spec.element_spec))
        body, spec = self.pick(
            ("Dataset.range({n} % 5)", fl.ArraySpec("int64")),
            ("Dataset.range(0, 5, {n} % 3 + 1).map(lambda y: y + {n})", fl.ArraySpec("int64")),
            ("Dataset.range(np.arange(4)[{n} % 5])", fl.ArraySpec("int64")),
            ("Dataset.from_tensor_slices(np.arange({n} % 6) * 2)", fl.ArraySpec("int64")),
            ("Dataset.from_tensors({x}).repeat({n} % 4)", recipe.spec),
        )
        return self.function(recipe.spec, body + self.inner_steps(spec))

    def flat_map(self, recipe):
        return recipe.then("flat_map", fn=self.dataset_function(recipe))

    def interleave(self, recipe):
        if recipe.op == "list_files" and self.flip():
            fn = Text("lambda path: Dataset.from_text(path)")
        else:
            fn = self.dataset_function(recipe)
        return recipe.then(
            "interleave",
            fn=fn,
            cycle_length=self.size(),
            block_length=self.size(),
            num_parallel_calls=self.pick("auto", 1, 2),
        )

    def group_by_window(self, recipe):
        require(not _holds_datasets(recipe.spec))
        size = self.pick({"window_size": self.size()}, {"window_size_fn": Text("lambda k: k + 2")})
        reduce_fn = Text("lambda k, d: d" + self.inner_steps(recipe.spec))
        return recipe.then("group_by_window", key_fn=self.key(recipe), reduce_fn=reduce_fn, **size)


def _array(dtype, shape, n):
    numbers = np.arange(n, n + int(np.prod(shape)))
    if dtype not in (str, bytes):
        return (numbers % 2 if dtype == "bool" else numbers).astype(dtype).reshape(shape)
    words = [WORDS[i % len(WORDS)] for i in numbers]
    return np.array([w.encode() if dtype is bytes else w for w in words], object).reshape(shape)


def _sparse(dtype, n):
    places = np.arange(n % 2, n % 5 + 1, 2)
    return fl.Sparse(places[:, None], _array(dtype, places.shape, n), np.array([n % 5 + 1]))


def _ragged(dtype, n):
    splits = np.cumsum([0, *((n + row) % 3 for row in range(n % 4))])
    return fl.Ragged(_array(dtype, (splits[-1],), n), splits)
