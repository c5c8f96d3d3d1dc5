import random
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.graph.context import Context
from feedline.graph.scope import Scope
from feedline.sources.columnar import layout, parquet
from tests.support.reading import assert_same_however_read, slots_of
from tests.support.tables import column, plain, rows

read = fl.Dataset.from_parquet
NOON = datetime(2024, 2, 29, 12)


def as_parquet(path, table, size=2):
    pq.write_table(pa.table(table), path, row_group_size=size)
    return path


def as_stream(path, table, size=2, new=pa.ipc.new_stream, **options):
    table = pa.table(table)
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, size)
    return path


def as_feather(path, table, size=2):
    return as_stream(path, table, size, pa.ipc.new_file, compression="zstd")


def assert_indexed_alike(dataset):
    order = np.random.default_rng(0).integers(len(dataset), size=2 * len(dataset))
    found, expected = slots_of(Context(Scope()).read(dataset.node, order)), rows(dataset)
    assert list(map(plain, found)) == [expected[index] for index in order]


@pytest.fixture(params=[as_parquet, as_stream, as_feather])
def save(request, tmp_path):
    return lambda table, name="data", size=2: request.param(tmp_path / name, table, size)


@pytest.mark.parametrize(
    ("values", "type", "spec", "expected"),
    [
        ([1, 2**64 - 1, 3], pa.uint64(), "uint64", None),
        ([1, 2, None], pa.int8(), "float64", None),
        ([True, False, None], pa.bool_(), "float64", None),
        ([0.5, 1.0, None], pa.float32(), "float32", None),
        ([b"ab", b"\0\xff", None], pa.binary(2), "bytes", [b"ab", b"\0\xff", b""]),
        (["a", "b", "a"], pa.dictionary(pa.int8(), pa.string()), "str", None),
        (
            [NOON.replace(tzinfo=UTC), None],
            pa.timestamp("ms", "+02:00"),
            "datetime64[ms]",
            [NOON, None],
        ),
        ([date(1, 1, 1), None], pa.date32(), "datetime64[D]", None),
        ([time(1, 30)], pa.time32("ms"), "timedelta64[ms]", [timedelta(minutes=90)]),
        ([Decimal("-0.07"), None], pa.decimal128(9, 2), "float64", [-0.07, None]),
        ([Decimal("1234.1")], pa.decimal128(38, 18), "float64", [1234.1]),
        ([Decimal("1234567890123456.78")], pa.decimal128(20, 2), "str", ["1234567890123456.78"]),
        ([Decimal(2**53 + 1)], pa.decimal128(18, 0), "int64", None),
        ([[1], None, [2, 3]], pa.list_(pa.int32()), "int32[None]", [[1], [], [2, 3]]),
        ([[1], [], [None, 3]], pa.large_list(pa.int32()), "float64[None]", None),
        ([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int8(), 2), "int8[2]", None),
        ([[[1, 2]], [], [[3, 4]] * 2], pa.list_(pa.list_(pa.int8(), 2)), "int8[None, 2]", None),
        ([[["a"], []], [], [["b"]]], None, "ragged(str[None, None])", None),
        ([{"x": 1}, {"x": 2}, None], None, "{'x': float64}", [{"x": 1}, {"x": 2}, {"x": None}]),
        (
            [[], [], [("k", 1)]],
            pa.map_(pa.string(), pa.int8()),
            "{'key': str[None], 'value': int8[None]}",
            [{"key": [], "value": []}] * 2 + [{"key": ["k"], "value": [1]}],
        ),
    ],
)
def test_types(save, values, type, spec, expected):
    dataset = read(save({"a": pa.array(values, type)}))
    assert repr(dataset.element_spec["a"]) == spec
    assert column(dataset) == (expected or values)
    assert_same_however_read(dataset.node)
    assert_indexed_alike(dataset)


def test_tensors_and_missing_vectors(tmp_path):
    tensors = np.arange(18, dtype=np.float32).reshape(3, 2, 3)
    vectors = pa.array([[1, 2], [3, 4], None], pa.list_(pa.int8(), 2))
    table = {"a": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors), "b": vectors}
    dataset = read(as_stream(tmp_path / "data", table))
    assert column(dataset) == tensors.tolist()
    assert column(dataset, "b") == [[1, 2], [3, 4], [None, None]]


def test_files_align_by_name_and_their_order_changes_no_type(save):
    files = [
        save({"a": pa.array([1], "int8"), "b": ["x"]}, "1"),
        save({"b": [None], "a": [0.5]}, "2"),
    ]
    assert repr(read(files).element_spec) == repr(read(files[::-1]).element_spec)
    assert rows(read(files)) == [{"a": 1, "b": "x"}, {"a": 0.5, "b": ""}]
    files.append(save({"a": [3]}, "3"))
    with pytest.raises(fl.SpecError, match="3: there is no column 'b'"):
        read(files)
    assert rows(read(files, defaults={"b": "-"}))[2] == {"a": 3, "b": "-"}
    with pytest.raises(fl.SpecError, match="'a' holds both"):
        read([*files, save({"a": ["x"]}, "4")], ["a"])


def test_hive_partitions(tmp_path):
    table = pa.table({"a": [1, 2, 3], "year": [2023, 2024, None], "id": ["007", "a/b", "7"]})
    top = tmp_path / "run=1"
    pq.write_to_dataset(table, top, ["year", "id"])
    (top / "_SUCCESS").touch()
    assert rows(read(top)) == rows(read(top / "*/*/*.parquet")) == table.to_pylist()
    assert_indexed_alike(read(top, ["id"]))
    before = read(top).plan.fingerprint
    (top / "year=2023").rename(top / "year=2022")
    assert read(top).plan.fingerprint != before


def test_a_hugging_face_folder(tmp_path, write):
    for shard in (0, 1):
        as_stream(tmp_path / f"data-0000{shard}-of-00002.arrow", {"a": [shard] * 3})
    as_stream(tmp_path / "cache-0123456789abcdef.arrow", {"indices": [0]})
    for name in ("dataset_info.json", "state.json", "README.md"):
        write("{}", name)
    assert column(read(tmp_path)) == [0, 0, 0, 1, 1, 1]


def test_dictionaries_that_change_within_a_stream(tmp_path):
    batches = [
        pa.record_batch({"a": pa.array(list(w)).dictionary_encode()}) for w in ("ab", "abc", "z")
    ]
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
    with pa.ipc.new_stream(str(tmp_path / "data"), batches[0].schema, options=options) as writer:
        for batch in batches:
            writer.write_batch(batch)
    assert "".join(column(read(tmp_path / "data"))) == "ababcz"


@pytest.mark.parametrize("whole_rows", [5, 1000], ids=["large groups", "small groups"])
def test_any_row_can_be_reached(save, monkeypatch, whole_rows):
    monkeypatch.setattr(layout, "_WHOLE_ROWS", whole_rows)
    monkeypatch.setattr(layout, "BLOCK_BYTES", 1)
    monkeypatch.setattr(parquet, "MOST_ROWS", 3)
    files = [
        save({"a": range(n * 10, n * 10 + size)}, str(n), 7) for n, size in enumerate([10, 10, 9])
    ]
    assert column(read(files)) == list(range(29))
    mixed = read(files, shuffle_files=True, seed=1)
    assert column(mixed) != sorted(column(mixed)) == list(range(29))
    assert_same_however_read(mixed.node)
    assert_indexed_alike(mixed)


def test_a_resume_reads_no_earlier_group(tmp_path, monkeypatch):
    dataset = read(as_parquet(tmp_path / "data", {"a": np.arange(300_000)}, 100_000)).batch(50_000)
    with dataset.iterate() as iterator:
        for _ in range(5):
            next(iterator)
        state = iterator.state_dict()
    seen, original = [], parquet.ParquetLayout.read
    monkeypatch.setattr(parquet.ParquetLayout, "read", lambda *a: seen.extend(a[2]) or original(*a))
    assert [batch["a"][0] for batch in dataset.iterate(resume=state)] == [250_000]
    assert seen == [2]


def test_a_damaged_file_or_group_costs_only_its_own_rows(tmp_path, write):
    path = as_parquet(tmp_path / "1", {"a": [0.0, 1, 2, 3, 4, 5]})
    data = bytearray(path.read_bytes())
    at = pq.read_metadata(path).row_group(1).column(0).data_page_offset
    data[at : at + 8] = b"\xff" * 8
    stream = as_stream(tmp_path / "3", {"a": [6.0, 7, 8, 9]}).read_bytes()
    dataset = read([write(data, "1"), write(data[:-9], "2"), write(stream[:-20], "3")])
    assert [row["a"] for row in dataset.ignore_errors()] == [0, 1, 4, 5, 6, 7]
    found = column(dataset)
    assert "1, row 3: row group 2 cannot be read" in found[2]
    assert "footer" in found[6]
    assert "cut short" in found[9]
    assert_indexed_alike(dataset)
    with pytest.raises(fl.SpecError, match="no Parquet or Arrow file"):
        read(write("a,b\n", "text"))


def test_random_damage_is_always_an_error_of_ours(save, write):
    rng = random.Random(0)
    data = save({"a": [1, 2, None], "b": [["x"], [], ["yz", "w"]]}).read_bytes()
    for _ in range(150):
        changed = bytearray(data)
        changed[rng.randrange(len(data))] = rng.choice([0, 1, 16, 127, 255])
        try:
            dataset = read(write(changed, "changed"))
            list(map(plain, dataset.take(10).ignore_errors()))
        except fl.FeedlineError:
            continue


def test_a_script_that_takes_one_batch_exits(tmp_path):
    table = {name: np.arange(1_000_000) for name in "abcd"}
    path = as_parquet(tmp_path / "data", table, 1_000_000)
    code = "import sys, feedline as fl; it = iter(fl.Dataset.from_parquet(sys.argv[1])); next(it)"
    subprocess.run([sys.executable, "-c", code, path], check=True, timeout=60)


def as_int96(path, table, metadata=None):
    table = pa.table(table, metadata=metadata)
    with pq.ParquetWriter(
        path, table.schema, use_deprecated_int96_timestamps=True, store_schema=False
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(metadata or {})
    return path


@pytest.mark.parametrize("whole_rows", [1, 100])
@pytest.mark.parametrize("far", [datetime.max, datetime.min, datetime(2600, 1, 1)])
def test_an_int96_time_beyond_nanoseconds_is_never_wrapped(tmp_path, monkeypatch, far, whole_rows):
    monkeypatch.setattr(layout, "_WHOLE_ROWS", whole_rows)
    path = as_int96(tmp_path / "a", {"at": [NOON, far], "log": [[{"at": far}], None], "n": [1, 2]})
    for name, leaf in (("at", "at"), ("log", "log.at")):
        with pytest.raises(fl.DataError, match=f"{far.year}-.*give types=.'{leaf}'"):
            list(read(path, columns=[name]))
    first, second = read(path, types=dict.fromkeys(["at", "log.at"], "datetime64[us]"))
    assert first["log"]["at"].tolist() == [far] == [second["at"].item()]
    assert [row["n"] for row in read(path, columns=["n"])] == [1, 2]


def test_int96_keeps_its_nanoseconds_and_sparks_range(tmp_path):
    exact = np.array(["2024-02-29T12:00:00.000000001"], "datetime64[ns]")
    assert read(as_int96(tmp_path / "a", {"at": exact}))[0]["at"] == exact[0]
    spark, times = {"org.apache.spark.version": "3.4"}, np.array(["9999", "20000"], "datetime64[s]")
    assert [row["at"] for row in read(as_int96(tmp_path / "b", {"at": times}, spark))] == [*times]
    beyond = as_int96(tmp_path / "c", {"at": np.array(["400000"], "datetime64[s]")}, spark)
    with pytest.raises(fl.DataError, match=r"datetime64\[us\] cannot hold"):
        list(read(beyond))
