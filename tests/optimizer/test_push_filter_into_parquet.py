"""Row groups and partitions that no row of a filter's could come from are left unread."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.graph.options import Options
from feedline.optimizer.rules.push_filter_into_parquet import push_filter_into_parquet
from feedline.optimizer.setting import Setting
from feedline.sources.columnar import layout
from tests.support.reading import assert_same_however_read, slots
from tests.support.tables import column

NAN, DAY = float("nan"), np.datetime64("2024-01-01")
TABLE = pa.table(
    {
        "k": range(8),
        "u": pa.array([0, 1, 2, 3, 2**31, 2**32 - 1, 7, 7], pa.uint32()),
        "f": pa.array([0.1, 0.1, 0.5, NAN, None, None, -0.0, 9], pa.float32()),
        "gappy": [1, 2, None, 4, None, None, 7, 300],
        "s": ["a", "b", "c", None, "é", "z", "m", "m"],
        "tag": pa.array(list("aabbccdd")).dictionary_encode(),
        "b": [True, True, False, False, True, False, False, False],
        "day": DAY + np.arange(8),
        "at": (DAY + np.arange(8)).astype("M8[ms]"),
        "items": [[n] for n in range(8)],
    }
)


@pytest.fixture
def path(tmp_path):
    pq.write_table(TABLE, tmp_path / "table", row_group_size=2)
    return tmp_path / "table"


def pushed(dataset):
    """The rewritten node, once it is sure to give the same slots."""
    node = push_filter_into_parquet(dataset.node, Setting(Options()))
    assert list(map(repr, slots(node or dataset.node))) == list(map(repr, slots(dataset.node)))
    return node


def rows_read(node):
    return len(slots(next(node.walk())))


@pytest.mark.parametrize(
    ("test", "arguments", "groups"),
    [
        ("r['k'] > 5", {}, 1),
        ("1.5 >= r['k'] or r['k'] == 7", {}, 2),
        ("2 <= r['k'] < 4", {}, 1),
        ("~(np.less(r['k'], 6) | r['b'])", {}, 1),
        ("r['k'] in (0, 5, 99)", {}, 2),
        ("np.isin(r['k'], [-1, 3])", {}, 1),
        ("r['k'] > 99", {}, 0),
        ("r['k'] < 2 and r['items'][0] == 1", {}, 1),
        ("r['u'] > 2**31", {}, 1),
        ("r['u'] != 7", {}, 3),
        ("r['f'] == 0.1", {}, 2),
        ("r['f'] == 0", {}, 1),
        ("r['f'] > 1", {}, 1),
        ("r['f'] > 1", {"defaults": {"f": 2.0}}, 2),
        ("r['f'] != 0.1", {}, 4),
        ("not r['f'] <= 1", {}, 4),
        ("np.isnan(r['f'])", {"defaults": {"f": 2.0}}, 3),
        ("r['gappy'] < 3", {}, 1),
        ("np.isnan(r['gappy'])", {}, 2),
        ("r['gappy'] < 3", {"defaults": {"gappy": 0}}, 3),
        ("r['gappy'] < 3", {"types": {"gappy": "int64"}}, 3),
        ("r['gappy'] < 0", {"types": {"gappy": "int8"}, "defaults": {"gappy": 0}}, 1),
        ("r['k'] == '3'", {"types": {"k": "str"}}, 4),
        ("r['s'] > 'z'", {}, 1),
        ("r['s'] == ''", {}, 1),
        ("r['s'] not in ['m']", {}, 3),
        ("r['tag'] in ('b', 'x')", {}, 1),
        ("r['b']", {}, 2),
        ("r['day'] >= np.datetime64('2024-01-07')", {}, 1),
        ("r['at'] < np.datetime64('2024-01-03')", {}, 1),
    ],
)
def test_only_groups_that_could_pass_or_fail_are_read(path, test, arguments, groups):
    dataset = fl.Dataset.from_parquet(path, **arguments).filter(f"lambda r: {test}")
    assert rows_read(pushed(dataset)) == 2 * groups


def test_random_predicates_on_random_tables(tmp_path):
    rng = np.random.default_rng(0)
    pools = {"i": [None, -1, 0, 1, 2**40], "f": [None, NAN, -np.inf, 0.0, 0.5, 1.0]}
    table = {
        name: [pool[i] for i in rng.integers(len(pool), size=60)] for name, pool in pools.items()
    }
    pq.write_table(pa.table(table), tmp_path / "table", row_group_size=2)
    signs, constants = ["<", "<=", ">", ">=", "==", "!="], ["-1", "0", "0.5", "1", "np.nan"]
    atoms = [f"(r['{n}'] {s} {c})" for n, s, c in itertools.product(pools, signs, constants)]
    forms = ["{} and {}", "{} or not {}", "~({} & {})", "{} | {}", "{} if {} else False"]
    options = [{}, {"defaults": {"i": 0, "f": 0.5}}, {"types": {"i": "int8", "f": "float32"}}]
    sources = [fl.Dataset.from_parquet(tmp_path / "table", **each) for each in options]
    read = 0
    for source in sources * 15:
        test = rng.choice(forms).format(*rng.choice(atoms, 2))
        node = push_filter_into_parquet(source.filter(f"lambda r: {test}").node, Setting(Options()))
        ours, theirs = (slots(each) for each in (node, node.copy(input=source.node)))
        assert repr([s for s in ours if type(s) is dict]) == repr(
            [s for s in theirs if type(s) is dict]
        )
        read += rows_read(node)
    assert read < 0.9 * 45 * 60


def test_partitions_are_skipped_in_any_order_of_files(tmp_path):
    for year in ("2023", "2024", "2025", "__HIVE_DEFAULT_PARTITION__"):
        (tmp_path / f"year={year}").mkdir()
        with pa.ipc.new_file(tmp_path / f"year={year}" / "0.arrow", TABLE.schema) as writer:
            writer.write_table(TABLE[:3])
    rows = fl.Dataset.from_parquet(tmp_path, shuffle_files=True, defaults={"year": 2024})
    node = pushed(rows.filter(lambda r: r["k"] % 2 == 0).filter(lambda r: r["year"] == 2024))
    assert rows_read(node) == 6
    assert len(assert_same_however_read(node)) == 4


@pytest.mark.parametrize("whole_rows", [1, 100])
def test_resuming_and_origins_are_as_without_it(path, whole_rows, monkeypatch):
    monkeypatch.setattr(layout, "_WHOLE_ROWS", whole_rows)
    node = pushed(fl.Dataset.from_parquet(path).filter(lambda r: r["k"] in (1, 6, 7)))
    assert [row["k"] for row in assert_same_however_read(node)] == [1, 6, 7]
    failing = fl.Dataset(node).map(lambda r: r["items"][r["k"]])
    assert f"{path}, row 7" in str(slots(failing.node)[1])


def test_a_filter_that_may_fail_first_sees_every_row(path):
    rows = fl.Dataset.from_parquet(path).filter(lambda r: r["items"][r["k"]] == 0)
    assert rows_read(pushed(rows.filter(lambda r: r["k"] > 5))) == 8


def test_without_statistics_all_is_read(tmp_path):
    pq.write_table(TABLE, tmp_path / "table", row_group_size=2, write_statistics=False)
    dataset = fl.Dataset.from_parquet(tmp_path / "table").filter(lambda r: r["k"] > 5)
    assert rows_read(pushed(dataset)) == 8


@pytest.mark.parametrize(
    "steps",
    [
        lambda rows: rows.filter(lambda r: r["k"] % 2 == 0),
        lambda rows: rows.filter(lambda r: r["k"] > r["u"]),
        lambda rows: rows.filter(lambda r: r["k"] > 5 and fl.random.uniform() < 0.5),
        lambda rows: rows.filter(lambda r: fl.random.uniform() < 0.5).filter(lambda r: r["k"] > 5),
        lambda rows: rows.skip(1).filter(lambda r: r["k"] > 5),
    ],
)
def test_where_it_must_not_fire(path, steps):
    assert pushed(steps(fl.Dataset.from_parquet(path))) is None


def test_failures_that_would_be_counted_are_kept(path):
    dataset = fl.Dataset.from_parquet(path).filter(lambda r: r["k"] > 5)
    assert (
        push_filter_into_parquet(dataset.node, Setting(Options(), may_spare_failures=False)) is None
    )
    assert column(fl.Dataset(pushed(dataset)), "k") == [6, 7]
