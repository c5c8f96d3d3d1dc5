"""Every operator, one element at a time: the meaning that the block engine is held to.

A pipeline gives slots: elements, and FAILED where one failed. Only the random bits come from the
product, through `feedline.keys`.
"""

import functools
import itertools
from bisect import bisect_right
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

import feedline as fl
from feedline import keys
from feedline.elements.spec import RaggedRowSpec
from tests.properties import leaves as leaf
from tests.properties.leaves import Misfit, across, as_element, leaves

FAILED = object()
END = object()

FILES = {}
"""The slots in each file that the tests wrote, by its path."""
EXAMPLES = {}
"""The features of each tf.Example that the tests wrote, by its bytes."""


class Unusable(Exception):
    """The pipeline is of no use as a test: it takes too long, or may never give an element."""


@dataclass
class Tally:
    fuel: int = 2500
    failures: int = 0


@dataclass(frozen=True)
class Pass:
    tally: Tally
    seed: int = 0
    turn: int = keys.derive(0)

    def key(self, seed, every_pass=True):
        return keys.derive(self.seed, self.turn if every_pass else 0, 1, seed)

    def within(self, number):
        return replace(self, turn=keys.derive(self.turn, number))

    def first(self, seed=None):
        return Pass(self.tally, self.seed if seed is None else seed)


def drawn(key, position):
    return int(keys.bits(key, np.array([position]))[0])


def chance(key, position):
    return (drawn(key, position) >> 11) * 2.0**-53


def permuted(key, items):
    return [items[i] for i in keys.Permutation(key, len(items)).at(np.arange(len(items)))]


def attempt(fn, *arguments):
    if any(argument is FAILED for argument in arguments):
        return FAILED
    try:
        return as_element(fn(*arguments))
    except (IndexError, ValueError):
        return FAILED


def call(fn, element):
    return attempt(fn, *(element if isinstance(element, tuple) else [element]))


def source(slots):
    """Makes a source from a generator function of the pass and the arguments."""
    return staticmethod(lambda *args, **named: Plain(lambda now: slots(now, *args, **named)))


def step(slots):
    """Makes a method from a generator function of the input, the pass and the arguments."""
    return lambda self, *args, **named: Plain(lambda now: slots(self, now, *args, **named))


def same_elements(self, *_, **__):
    return Plain(self.slots)


class Plain:
    """Has the methods of `Dataset`."""

    spec = cardinality = None
    """What is known before any data is read, for the few steps whose result depends on it."""

    def __init__(self, slots):
        self._slots = slots

    def slots(self, now):
        for slot in self._slots(now):
            now.tally.fuel -= 1
            now.tally.failures += slot is FAILED
            if now.tally.fuel < 0:
                raise Unusable
            yield slot

    def __iter__(self):
        for slot in self.slots(Pass(Tally())):
            if slot is FAILED:
                raise fl.DataError("an element failed")
            yield slot

    # Sources

    @source
    def range(now, *bounds, start=0, stop=None, step=1):
        return map(np.int64, range(*bounds or (start, stop, step)))

    @source
    def from_list(now, elements):
        return map(as_element, elements)

    @source
    def from_tensors(now, value):
        yield as_element(value)

    @source
    def from_tensor_slices(now, value):
        return leaf.slices(as_element(value))

    @source
    def from_generator(now, fn, element_spec=None):
        try:
            yield from map(as_element, fn())
        except ValueError:
            yield FAILED

    @source
    def random(now, seed):
        return (np.int64(drawn(now.key(seed), n) >> 32) for n in itertools.count())

    @source
    def list_files(now, files, shuffle_files=False, seed=None):
        return permuted(now.key(seed), sorted(files)) if shuffle_files else sorted(files)

    @source
    def from_text(now, files, shuffle_files=False, seed=None, **_):
        files = [files] if isinstance(files, str) else files
        for path in permuted(now.key(seed), files) if shuffle_files else files:
            yield from FILES[path]

    from_csv = from_jsonl = from_tfrecord = from_parquet = from_numpy = from_text
    from_fixed_length = from_webdataset = from_lmdb = from_image_folder = from_files = from_text

    @source
    def from_sql(now, database, query):
        return FILES[database]

    @source
    def load(now, folder):
        return FILES[folder]

    @source
    def zip(now, datasets):
        datasets = tuple(datasets) if isinstance(datasets, list) else datasets
        inputs = [dataset.slots(now) for dataset in leaves(datasets)]
        while True:
            row = list(itertools.takewhile(lambda s: s is not END, (next(i, END) for i in inputs)))
            if any(slot is FAILED for slot in row):
                yield FAILED
            elif len(row) == len(inputs):
                yield across(functools.partial(next, iter(row)), datasets)
            if len(row) < len(inputs):
                return

    @source
    def sample_from_datasets(now, datasets, weights, seed, stop_on_empty_dataset):
        weights = weights or [1.0] * len(datasets)
        live = [(w, d.slots(now)) for w, d in zip(weights, datasets, strict=True) if w]
        position, at_first = 0, len(live)
        while True:
            edges = list(itertools.accumulate(weight for weight, _ in live))
            point = chance(keys.derive(now.key(seed), at_first - len(live)), position)
            which = bisect_right([edge / edges[-1] for edge in edges[:-1]], point)
            if (slot := next(live[which][1], END)) is not END:
                position += 1
                yield slot
            elif stop_on_empty_dataset or len(live) == 1:
                return
            else:
                del live[which]

    @source
    def choose_from_datasets(now, datasets, choice_dataset, stop_on_empty_dataset):
        inputs, ended = [dataset.slots(now) for dataset in datasets], set()
        for choice in choice_dataset.slots(now):
            if choice is FAILED or not 0 <= choice < len(inputs):
                yield FAILED
            elif (slot := next(inputs[choice], END)) is not END:
                yield slot
            else:
                ended.add(choice)
                if stop_on_empty_dataset or len(ended) == len(inputs):
                    return

    # Functions of one element

    @step
    def map(self, now, fn, num_parallel_calls=None):
        return (call(fn, slot) for slot in self.slots(now))

    @step
    def filter(self, now, fn):
        for slot in self.slots(now):
            if (verdict := call(fn, slot)) is FAILED:
                yield FAILED
            elif verdict:
                yield slot

    @step
    def take_while(self, now, fn):
        for slot in self.slots(now):
            if not (verdict := call(fn, slot)):
                return
            yield FAILED if verdict is FAILED else slot

    def parse_example(self, features):
        return self.map(functools.partial(parsed, features))

    def parse_sequence_example(self, context_features, sequence_features):
        return self.map(lambda r: (parsed(context_features, r), parsed(sequence_features, r)))

    def restructure(self, element_spec):
        def checked(spec, value):
            if isinstance(spec, fl.ArraySpec | fl.SparseSpec) and spec.shape is not None:
                sizes = zip(spec.shape, leaf.shape_of(value), strict=True)
                if any(wanted not in (None, found) for wanted, found in sizes):
                    raise Misfit
            return value

        def rebuilt(element):
            values = iter(leaves(across(lambda _, value: value, self.spec, element)))
            return across(lambda spec: checked(spec, next(values)), element_spec)

        return Plain(lambda now: (attempt(rebuilt, slot) for slot in self.slots(now)))

    # Choosing and ordering

    def _chosen(self, now, wanted):
        numbers = itertools.count()
        return (slot for slot in self.slots(now) if slot is FAILED or wanted(next(numbers)))

    @step
    def take(self, now, count):
        slots = self.slots(now)
        while count and (slot := next(slots, END)) is not END:
            count -= slot is not FAILED
            yield slot

    @step
    def skip(self, now, count):
        return self._chosen(now, lambda n: n >= count) if count >= 0 else []

    @step
    def shard(self, now, num_shards, index):
        return self._chosen(now, lambda n: n % num_shards == index)

    @step
    def split(self, now, fractions, index, seed):
        key, size = keys.derive(2, seed), self.cardinality
        low, high = sum(fractions[:index]), sum(fractions[: index + 1])
        if size <= 0:
            return self._chosen(now.first(0), lambda n: low <= chance(key, n) < high)
        ranks = permuted(key, range(size))
        low, high = (round(Fraction(edge) * size) for edge in (low, high))
        return self._chosen(now.first(0), lambda n: low <= ranks[n % size] < high)

    @step
    def unique(self, now):
        seen = []
        for slot in self.slots(now):
            if slot is FAILED:
                yield slot
            elif (value := (leaf.shape_of(slot), leaf.as_array(slot).tolist())) not in seen:
                seen.append(value)
                yield slot

    @step
    def shuffle(self, now, buffer_size, seed, reshuffle_each_iteration):
        key, buffer = now.key(seed, reshuffle_each_iteration), []
        if buffer_size is None:
            yield from permuted(key, list(self.slots(now)))
            return
        for position, slot in enumerate(self.slots(now)):
            if position < buffer_size:
                buffer.append(slot)
            else:
                place = drawn(key, position) % buffer_size
                yield buffer[place]
                buffer[place] = slot
        yield from permuted(keys.derive(key, 1), buffer)

    @step
    def repeat(self, now, count=None):
        endless = count is None or count < 0
        for number in itertools.count() if endless else range(count):
            empty = True
            for slot in self.slots(now.within(number)):
                empty = False
                yield slot
            if empty and endless:
                raise Unusable  # it ends, though its cardinality says that it does not

    @step
    def concatenate(self, now, dataset):
        return itertools.chain(self.slots(now), dataset.slots(now))

    @step
    def enumerate(self, now, start=0):
        numbered = enumerate(self.slots(now), start)
        return (slot if slot is FAILED else (np.int64(n), slot) for n, slot in numbered)

    # Passing on

    prefetch = with_thread_pool = assert_next = same_elements
    latency_stats = bytes_produced_stats = feature_stats = with_stats_aggregator = same_elements

    @step
    def cache(self, now):
        return self.slots(now.first())

    snapshot = cache

    @step
    def materialize(self, now, seed):
        slots = list(self.slots(now.first(seed)))
        if any(slot is FAILED for slot in slots):
            raise Unusable
        return slots

    @step
    def ignore_errors(self, now):
        return (slot for slot in self.slots(now) if slot is not FAILED)

    @step
    def assert_cardinality(self, now, expected):
        count = 0
        for slot in self.slots(now):
            count += slot is not FAILED
            if count > expected >= 0:
                break
            yield slot
        if count != expected:
            yield FAILED

    # Batches

    def _batches(self, size, drop_remainder, join):
        def slots(now):
            rows = []
            for slot in self.slots(now):
                rows = [] if slot is FAILED else [*rows, slot]
                if len(rows) in (0, size):
                    yield attempt(join, rows) if rows else FAILED
                    rows = []
            if rows and not drop_remainder:
                yield attempt(join, rows)

        return Plain(slots)

    def batch(self, batch_size, drop_remainder=False):
        return self._batches(batch_size, drop_remainder, self._stacked)

    def _stacked(self, rows):
        return stacked(rows) if self.spec is None else across(_stacked_leaf, self.spec, *rows)

    def padded_batch(
        self, batch_size, padded_shapes=None, padding_values=None, drop_remainder=False
    ):
        join = functools.partial(self._padded, padded_shapes, padding_values)
        return self._batches(batch_size, drop_remainder, join)

    def _padded(self, shapes, values, rows, longest=None):
        def pad(spec, shape, value, *rows):
            wanted = [longest if size is None else size for size in shape]
            return leaf.stack_padded(
                rows, wanted, spec.dtype.type().item() if value is None else value
            )

        spec = self.spec or across(lambda x: fl.ArraySpec(x.dtype, [None] * x.ndim), rows[0])
        shapes = across(lambda of: of.shape, spec) if shapes is None else shapes
        return across(pad, spec, shapes, across(lambda _: values, spec), *rows)

    def ragged_batch(self, batch_size, drop_remainder=False):
        def join(spec, *rows):
            shape = spec.shape if isinstance(spec, fl.ArraySpec) and spec.shape else ()
            varying = [axis for axis, size in enumerate(shape) if size is None]
            return (
                leaf.stack_ragged(rows, varying[-1] + 1) if varying else _stacked_leaf(spec, *rows)
            )

        return self._batches(batch_size, drop_remainder, lambda rs: across(join, self.spec, *rs))

    def dense_to_sparse_batch(self, batch_size, row_shape):
        def fitting(row):
            leaf.padded_shape([row], row_shape)
            return leaf.as_sparse(row)

        join = functools.partial(leaf.stack_sparse, wanted=row_shape)
        return self.map(fitting)._batches(batch_size, False, join)

    @step
    def unbatch(self, now):
        for slot in self.slots(now):
            try:
                yield from [slot] if slot is FAILED else leaf.slices(slot)
            except Misfit:
                yield FAILED

    def rebatch(self, batch_size, drop_remainder):
        def join(spec, *rows):
            was_ragged = isinstance(spec, fl.RaggedSpec) and isinstance(rows[0], np.ndarray)
            return leaf.stack_ragged(rows, 1) if was_ragged else leaf.stack(*rows)

        rows = self.unbatch()
        return rows._batches(batch_size, drop_remainder, lambda rs: across(join, self.spec, *rs))

    @step
    def sliding_window_batch(self, now, window_size, window_shift, window_stride):
        rows, span = [], (window_size - 1) * window_stride + 1
        for slot in self.slots(now):
            if slot is FAILED:
                yield slot
                continue
            rows.append(slot)
            if (start := len(rows) - span) >= 0 and start % window_shift == 0:
                yield attempt(self._stacked, rows[start::window_stride])

    @step
    def bucket_by_sequence_length(
        self,
        now,
        length_fn,
        bucket_boundaries,
        bucket_batch_sizes,
        padded_shapes,
        padding_values,
        pad_to_bucket_boundary,
        drop_remainder,
        max_wait,
    ):
        def released(number):
            longest = [*bucket_boundaries, 0][number] - 1 if pad_to_bucket_boundary else None
            rows = [row for _, row in buckets.pop(number)]
            if longest == -1:
                return FAILED
            return attempt(lambda: self._padded(padded_shapes, padding_values, rows, longest))

        buckets = {}
        for position, slot in enumerate(self.slots(now)):
            if (length := call(length_fn, slot)) is FAILED:
                yield FAILED
            else:
                number = bisect_right(bucket_boundaries, length)
                buckets.setdefault(number, []).append((position, slot))
            for number in sorted(buckets):
                waited = position - buckets[number][0][0]
                if len(buckets[number]) == bucket_batch_sizes[number] or waited == max_wait:
                    yield released(number)
        too_long = len(bucket_boundaries) if pad_to_bucket_boundary else None
        yield from (released(n) for n in sorted(buckets) if n == too_long or not drop_remainder)

    @step
    def pack(self, now, length, method, padding_values, truncate, drop_remainder, max_wait):
        def sequence(element):
            named = element if isinstance(element, dict) else {"tokens": element}
            if len({len(values) for values in named.values()}) > 1:
                raise Misfit
            return {key: values[: length if truncate else None] for key, values in named.items()}

        def row(segments):
            sizes = [size_of(segment) for segment in segments]
            columns = across(lambda *parts: np.concatenate(parts), *segments) | {
                "segment_ids": np.arange(1, len(sizes) + 1, dtype=np.int32).repeat(sizes),
                "positions": np.concatenate([np.arange(n, dtype=np.int32) for n in sizes]),
            }
            fills = dict.fromkeys(segments[0], padding_values or 0)
            return {
                key: np.pad(values, (0, length - len(values)), constant_values=fills.get(key, 0))
                for key, values in columns.items()
            }

        sequences = (attempt(sequence, slot) for slot in self.slots(now))
        if method == "best_fit":
            rows = best_fit(sequences, length, 4096 if max_wait is None else max_wait + 1)
        else:
            rows = concatenated(sequences, length, max_wait, drop_remainder)
        return (attempt(row, segments) for segments in rows)

    # Folds

    @step
    def scan(self, now, initial_state, fn):
        state = as_element(initial_state)
        for slot in self.slots(now):
            if (result := attempt(fn, state, slot)) is not FAILED:
                state, result = result
            yield result

    @step
    def group_by_reducer(self, now, key_fn, init_fn, reduce_fn, finalize_fn):
        states = {}
        for slot in self.slots(now):
            if (key := call(key_fn, slot)) is FAILED:
                yield FAILED
                continue
            state = attempt(reduce_fn, states.setdefault(key, attempt(init_fn, key)), slot)
            if state is FAILED:
                yield FAILED
            else:
                states[key] = state
        yield from (call(finalize_fn, states[key]) for key in sorted(states))

    # Datasets as values

    @step
    def window(self, now, size, shift, stride, drop_remainder):
        slots, held, span = self.slots(now), [], (size - 1) * stride + 1
        while held := held + list(itertools.islice(slots, span - len(held))):
            if len(held) < span and drop_remainder:
                return
            yield attempt(
                lambda *rows: across(lambda *xs: Plain.from_list(xs), *rows), *held[::stride]
            )
            list(itertools.islice(slots, max(shift - len(held), 0)))
            held = held[shift:]

    def flat_map(self, fn):
        return self.interleave(fn, 1)

    @step
    def interleave(self, now, fn, cycle_length, block_length=1, num_parallel_calls=None):
        inputs, cycle, more = enumerate(self.slots(now)), [None] * cycle_length, True
        for place in itertools.cycle(range(cycle_length)):
            while more and cycle[place] is None:
                position, slot = next(inputs, (None, END))
                if slot is END:
                    more = False
                elif (dataset := call(fn, slot)) is FAILED:
                    yield FAILED
                else:
                    cycle[place] = dataset.slots(now.within(position))
            if not more and not any(cycle):
                return
            taken = 0
            while cycle[place] and taken < block_length:
                if (slot := next(cycle[place], END)) is END:
                    cycle[place] = None
                else:
                    taken += slot is not FAILED
                    yield slot

    @step
    def group_by_window(self, now, key_fn, reduce_fn, window_size=None, window_size_fn=None):
        def reduced(key):
            dataset = attempt(reduce_fn, key, Plain.from_list(groups.pop(key)))
            return [FAILED] if dataset is FAILED else dataset.slots(now)

        groups = {}
        for slot in self.slots(now):
            key = call(key_fn, slot)
            size = key if key is FAILED else window_size or attempt(window_size_fn, key)
            if size is FAILED or size <= 0:
                yield FAILED
                continue
            groups.setdefault(key, []).append(slot)
            if len(groups[key]) == size:
                yield from reduced(key)
        for key in sorted(groups):
            yield from reduced(key)


def parsed(features, record):
    if record not in EXAMPLES:
        raise Misfit
    return {key: EXAMPLES[record][key] for key in features}


def stacked(rows):
    return across(leaf.stack, *rows)


def size_of(sequence):
    return len(leaves(sequence)[0])


def cut(sequence, start, stop):
    return across(lambda values: values[start:stop], sequence)


def concatenated(sequences, length, max_wait, drop_remainder):
    row, began = [], None
    for position, sequence in enumerate(sequences):
        if sequence is FAILED:
            yield FAILED
        while sequence is not FAILED and size_of(sequence):
            room, began = length - sum(map(size_of, row)), began if row else position
            row, sequence = [*row, cut(sequence, 0, room)], cut(sequence, room, None)
            if size_of(row[-1]) == room:
                yield row
                row = []
        if row and position - began == max_wait:
            yield row
            row = []
    if row and not drop_remainder:
        yield row


def best_fit(sequences, length, window):
    while some := list(itertools.islice(sequences, window)):
        yield from (sequence for sequence in some if sequence is FAILED)
        pieces = [
            cut(sequence, start, start + length)
            for sequence in some
            if sequence is not FAILED
            for start in range(0, size_of(sequence), length)
        ]
        sizes, rows = [size_of(piece) for piece in pieces], []
        for number in sorted(range(len(pieces)), key=lambda n: -sizes[n]):
            rooms = [(length - sum(sizes[n] for n in row), i) for i, row in enumerate(rows)]
            if fitting := [room for room in rooms if room[0] >= sizes[number]]:
                rows[min(fitting)[1]].append(number)
            else:
                rows.append([number])
        yield from ([pieces[n] for n in sorted(row)] for row in sorted(rows, key=min))


def _stacked_leaf(spec, *rows):
    return leaf.stack_ragged(rows, 1) if isinstance(spec, RaggedRowSpec) else leaf.stack(*rows)
