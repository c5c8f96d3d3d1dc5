"""Nested datasets against plain loops, at every block size and from every cursor."""

from itertools import islice

import msgpack
import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.api.iterator import handed_over
from feedline.elements.tree import as_arguments
from feedline.graph.context import Context
from feedline.graph.scope import Scope, current_scope
from feedline.graph.sites import assign_sites
from feedline.operators.nested import planned, reducing
from tests.support.expressions import as_callable
from tests.support.trees import tree

FAILED = "failed"


def walk(dataset, rows=None, cursor=None):
    """Each slot, with the cursor that it lies at."""
    context = Context(Scope(), max_block_rows=rows)
    for block in context.open(assign_sites(dataset.node), cursor):
        elements = block.elements()
        for slot in range(len(block)):
            yield FAILED if slot in block.failures else next(elements), block.cursor.after(slot)


def slots(dataset, rows=None, cursor=None):
    return [slot for slot, _ in walk(dataset, rows, cursor)]


def trees(found):
    return [slot if slot is FAILED else tree(slot) for slot in found]


def check(dataset, expected):
    expected = trees(expected)
    for rows in (1, 3, None):
        found = list(walk(dataset, rows))
        assert trees(slot for slot, _ in found) == expected
        for index in range(rows or 0, len(found), max(1, len(found) // 3)):
            stored = msgpack.unpackb(msgpack.packb(found[index][1]))
            assert trees(slots(dataset, None if rows else 2, stored)) == expected[index:]


def flawed(count, every=7):
    """The numbers below `count`, of which some fail."""
    return Dataset.range(count).map(f"lambda x: x + np.zeros(1, int)[(x % {every} == 4) * 1]")


def datasets_of(text, source):
    """The slots of each element's dataset, built by Python one element at a time."""
    for slot in slots(source):
        try:
            yield FAILED if slot is FAILED else slots(as_callable(text)(*as_arguments(slot)))
        except fl.SpecError:
            yield FAILED


def interleaved(datasets, cycle_length, block_length):
    """tf.data's sequential algorithm."""
    cycle, place, ended = [None] * cycle_length, 0, False
    while not ended or any(lane is not None for lane in cycle):
        if cycle[place] is None and not ended:
            found = next(datasets, None)
            if found is FAILED:
                yield FAILED
                continue
            ended, cycle[place] = found is None, None if found is None else iter(found)
        given = 0
        while cycle[place] is not None and given < block_length:
            if (slot := next(cycle[place], None)) is None:
                cycle[place] = None
            else:
                yield slot
                given += slot is not FAILED
        place = (place + 1) % cycle_length


@pytest.fixture(params=["together", "mixed"])
def sizes(request, monkeypatch):
    """With small limits, the longer datasets of a block run alone."""
    if request.param == "mixed":
        monkeypatch.setattr(planned, "_LAZY_FROM", 32)
        monkeypatch.setattr(planned, "_TOGETHER_UP_TO", 100)


MAKERS = [
    "Dataset.range(x % 6)",
    "Dataset.range(9, x, x % 3 - 2)",
    "Dataset.range(3).map(lambda y: {'sum': x + y, 'v': np.arange(y)})",
    "Dataset.from_tensors((x, 'a')).repeat(x % 4)",
    "Dataset.range(x % 4).repeat(2).enumerate(x)",
    "Dataset.from_tensor_slices({'a': np.arange(x), 'b': np.ones((x // 2 * 2, 2))})",
    "Dataset.from_tensor_slices([1.5, 2.5]).concatenate(Dataset.from_list([x / 2, 7.0]))",
    "Dataset.range(x).filter(lambda y: y % 3 != x % 3).batch(x % 4)",
    "Dataset.range(x).batch(3, drop_remainder=True).unbatch().skip(x % 3 - 1).take(4)",
    "Dataset.range(x).map(lambda y: np.arange(y % 3)).padded_batch(2, padding_values=-1)",
    "Dataset.range(x).map(lambda y: np.arange(y // 4)).batch(3)",
    "Dataset.range(x % 8).map(lambda y: np.arange(5)[y + x % 2 * 3 - y // 2 * 2] + y)",
    "Dataset.range(x % 5).flat_map(lambda y: Dataset.range(y).map(lambda z: [x, y, z]))",
    "Dataset.zip({'a': Dataset.range(x), 'b': Dataset.range(9).skip(x)})",
    "Dataset.zip([Dataset.range(x % 4), Dataset.from_tensors(x).repeat()])",
    "Dataset.range(x).scan(x, lambda s, y: (s + y * x, s)).shard(2, x % 2)",
    "Dataset.range(x % 4).scan([x], lambda s, y: (np.append(s, y), len(s)))",
    "Dataset.range(2).scan(np.arange(x), lambda s, y: (s + y, len(s) + s.sum()))",
    "Dataset.range(x).window(2).flat_map(lambda w: w.batch(2))",
    "Dataset.range(2) if x % 2 else Dataset.range(x).map(lambda y: -y)",
]


@pytest.mark.parametrize("maker", MAKERS)
def test_flat_map_gives_each_elements_dataset(maker, sizes):
    text, source = f"lambda x: {maker}", flawed(13)
    expected = list(interleaved(datasets_of(text, source), 1, 1))
    dataset = source.flat_map(text)
    check(dataset, expected)
    traced = source.map(as_callable(text)).flat_map(lambda inner: inner)
    assert trees(slots(Dataset.from_spec(traced.to_spec()))) == trees(expected)
    assert Dataset.from_spec(dataset.to_spec()).to_spec() == dataset.to_spec()


@pytest.mark.parametrize("maker", [MAKERS[0], MAKERS[1], MAKERS[11]])
@pytest.mark.parametrize(("cycle_length", "block_length"), [(1, 2), (2, 1), (3, 2), (40, 2**62)])
def test_interleave_takes_turns(maker, cycle_length, block_length, sizes):
    text, source = f"lambda x: {maker}", flawed(27)
    expected = list(interleaved(datasets_of(text, source), cycle_length, block_length))
    check(source.interleave(text, cycle_length, block_length), expected)


@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize(
    ("size", "shift", "stride"), [(3, 3, 1), (3, 1, 1), (2, 5, 1), (3, 2, 2), (99, 2**62, 1)]
)
def test_a_window_fails_if_one_of_its_elements_does(size, shift, stride, drop):
    source = flawed(31, every=17)
    given = slots(source)
    windows = [given[start::stride][:size] for start in range(0, len(given), shift)]
    expected = [
        FAILED if any(slot is FAILED for slot in window) else np.array(window)
        for window in windows
        if len(window) == size or not drop
    ]
    windowed = source.window(size, shift, stride, drop)
    assert windowed.cardinality() == len(expected)
    check(windowed.flat_map(lambda window: window.batch(size)), expected)


@pytest.mark.parametrize(
    ("count", "key", "size"),
    [(60, "x * x % 7 - 3", "3"), (60, "x % 5", "k - 1"), (400, "x % 280 * 10**12", "2")],
)
def test_groups_come_as_they_fill_and_then_by_key(count, key, size):
    source, groups, expected = flawed(count, every=23), {}, []
    for x in slots(source):
        k = x if x is FAILED else eval(key, {"x": x})
        if k is FAILED or eval(size, {"k": k}) < 1:
            expected.append(FAILED)
            continue
        groups.setdefault(k, []).append(x)
        if len(groups[k]) == eval(size, {"k": k}):
            expected.append((k, np.array(groups.pop(k))))
    expected += [(k, np.array(groups[k])) for k in sorted(groups)]
    grouped = source.group_by_window(
        f"lambda x: {key}",
        lambda k, group: group.batch(9).map(lambda batch: (k, batch)),
        window_size_fn=f"lambda k: {size}",
    )
    check(grouped, expected)


@pytest.mark.parametrize(
    "build",
    [
        lambda ds: ds.flat_map(lambda x: Dataset.range(x % 5)),
        lambda ds: ds.flat_map(lambda x: Dataset.range(10**15)),
        lambda ds: ds.interleave(lambda x: Dataset.range(x % 5), 3),
        lambda ds: ds.interleave(lambda x: Dataset.range(10**15).filter(lambda y: y % 2 == x), 2),
        lambda ds: ds.window(4, 3).flat_map(lambda window: window),
        lambda ds: ds.group_by_window(lambda x: x % 9, lambda _, group: group, 4),
    ],
)
def test_a_cursor_stays_near_its_slot(build):
    def skips(state):
        if isinstance(state, tuple | list):
            return max([getattr(state, "skip", 0), *map(skips, state)])
        return 0

    _, cursor = next(islice(walk(build(Dataset.range(10**15)), 100), 5000, None))
    assert skips(cursor) < 1000


def test_large_elements_are_reordered_like_small_ones():
    def reordered(source):
        grouped = source.group_by_window(lambda v: v[0] % 7, lambda _, group: group.batch(5), 5)
        mixed = grouped.unbatch().window(3).interleave(lambda window: window, 2, 2)
        return [batch[:, -1].tolist() for batch in mixed.with_options(max_block_rows=4).batch(4)]

    small, large = (Dataset.range(60).map(f"lambda x: np.full({n}, x)") for n in (1, 5000))
    assert reordered(large) == reordered(small)


def test_huge_and_endless_datasets_stay_lazy():
    huge = Dataset.range(1, 1000).interleave(lambda x: Dataset.range(x, 10**17, x), 2)
    assert list(huge.take(4)) == [1, 2, 2, 4]
    endless = Dataset.range(3).flat_map(lambda x: Dataset.from_tensors(x + 5).repeat())
    assert list(endless.take(2)) == [5, 5]
    tokens = Dataset.from_tensors(np.arange(300_000))
    pairs = tokens.flat_map(lambda v: Dataset.range(len(v) - 1).map(lambda i: v[i : i + 2].sum()))
    assert sum(batch.sum() for batch in pairs.batch(50_000)) == 299_999**2


def test_random_steps_inside_draw_anew_for_each_dataset_and_epoch():
    def maker(x):
        numbers = Dataset.range(20).shuffle(20)
        return Dataset.zip([numbers, numbers.map(lambda y: y + fl.random.uniform())]).batch(20)

    dataset = Dataset.range(4).flat_map(maker)
    first, second = list(dataset), list(dataset)
    orders = {tuple(side.astype(int)) for pair in first + second for side in pair}
    assert len(orders) == 16 and {tuple(sorted(order)) for order in orders} == {tuple(range(20))}
    check(dataset, first)


def test_a_function_can_reduce_a_dataset(monkeypatch):
    text = "lambda w: w.reduce({'n': 0, 'v': [0]}, lambda s, x: {'n': s['n'] + 1, 'v': s['v'] + x})"
    folded = Dataset.from_spec(Dataset.range(7).window(3).map(as_callable(text)).to_spec())
    assert [(row["n"], *row["v"]) for row in folded] == [(3, 3), (3, 12), (1, 6)]
    monkeypatch.setattr(reducing, "MOST_REDUCED", 100)
    sums = Dataset.from_list([4, 10**15]).map("lambda n: Dataset.range(n).reduce(0, np.add)")
    assert slots(sums) == [6, FAILED]


def test_an_opaque_function_may_take_and_give_datasets():
    calls = []

    def maker(window):
        calls.append(1)
        return Dataset.from_list([int(x) * 2 for x in window])

    windows = Dataset.range(7).window(3)
    assert list(windows.flat_map(maker)) == [0, 2, 4, 6, 8, 10, 12]
    assert list(windows.interleave(maker, 2)) == [0, 6, 2, 8, 4, 10, 12]
    assert list(windows.map(lambda window: len(list(maker(window))))) == [3, 3, 1]
    grouped = Dataset.range(5).group_by_window(lambda x: x % 2, lambda _, group: maker(group), 2)
    assert list(grouped) == [0, 4, 2, 6, 8]
    other = Dataset.range(2)
    assert list(Dataset.range(2).flat_map(lambda x: other.map(lambda y: y + x))) == [0, 1, 1, 2]


def test_files_are_interleaved_in_order_and_resume(tmp_path):
    lines = [
        [f"{file}:{line}" for line in range(count)]
        for file, count in enumerate((9, 70_000, 0, 50_000))
    ]
    for file, content in enumerate(lines):
        (tmp_path / f"{file}.txt").write_text("".join(f"{line}\n" for line in content))
    dataset = Dataset.list_files(tmp_path / "*.txt").interleave(Dataset.from_text, 3, 5)
    expected = list(interleaved(iter(lines), 3, 5))
    batches = Dataset.from_spec(dataset.batch(1000).to_spec())
    with batches.iterate() as first:
        head = list(islice(first, 70))
        rest = list(batches.iterate(resume=first.state_dict()))
    assert np.concatenate(head + rest).tolist() == expected


def test_tables_are_typed_by_the_first_file(tmp_path):
    for name, text in {"a": "n\n1\n2\n", "b": "n\n3\n", "c": "n\nword\n"}.items():
        (tmp_path / f"{name}.csv").write_text(text)
    names, folder = Dataset.from_list(["a", "b", "c"]), f"{tmp_path}/"
    dataset = names.flat_map(f"lambda name: Dataset.from_csv({folder!r} + name + '.csv')")
    assert dataset.element_spec == {"n": fl.ArraySpec("int64")}
    assert [row["n"] for row in dataset.take(3)] == [1, 2, 3]
    with pytest.raises(fl.DataError, match=r"c\.csv holds .* but the first file held"):
        list(dataset)


def test_a_path_from_the_data_is_confined_like_any_other(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "outside.txt").write_text("secret\n")
    with Scope(data=(tmp_path / "data",)).active():
        dataset = Dataset.from_list(["../outside.txt"]).flat_map("lambda p: Dataset.from_text(p)")
        with pytest.raises(fl.AccessError):
            list(dataset.ignore_errors())


def test_a_failure_names_both_steps():
    dataset = Dataset.range(3).flat_map("lambda x: Dataset.range(4).map(lambda y: [1, 2][y])")
    with pytest.raises(fl.DataError, match=r"step 2 \(flat_map\), step 2 \(map\) failed: Index"):
        list(dataset)


@pytest.mark.parametrize(
    ("maker", "message"),
    [
        ("x", "must give one dataset"),
        ("Dataset.rang(x)", "did you mean Dataset.range"),
        ("Dataset.range(x).bach(2)", r"did you mean \.batch"),
        ("Dataset.range(x / 2)", "expected an integer"),
        ("Dataset.range(x).batch(0)", "at least 1"),
        ("Dataset.range(x).map(lambda a, b: a)", r"takes \(a, b\)"),
        ("Dataset.from_tensor_slices(x)", "first dimension"),
        ("(d := Dataset.range(x), [d := d.concatenate(d) for _ in range(60)], d)[-1]", "limit"),
    ],
)
def test_a_mistake_inside_is_refused_at_once(maker, message):
    with pytest.raises(fl.SpecError, match=message):
        Dataset.range(3).flat_map(f"lambda x: {maker}")


@pytest.mark.parametrize("shift", [1, 2])
def test_writing_to_a_window_leaves_the_next_one_alone(shift):
    one_block = Dataset.from_tensors(np.arange(40)).map(lambda x: x * 1).unbatch()
    node = one_block.window(4, shift, drop_remainder=True).flat_map(lambda w: w.batch(4)).node
    found = []
    for block in Context(current_scope()).open(node):  # on one thread, so nothing is made ahead
        for batch in handed_over(block, node.spec):
            found.append(batch.tolist())
            batch[...] = -7
    assert found == [list(range(first, first + 4)) for first in range(0, 37, shift)]
