"""No spec, checkpoint or data file reaches beyond what the operator allowed."""

import contextlib
import pickle
import sqlite3
import sys
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline_service
from feedline_client import AccessError, FeedlineError

SECRET = "the-secret-line"
MODULE = """
import functools, os
from os import getcwd
import feedline as fl

wrapped, declared = functools.partial(os.getcwd), fl.function(pure=True)(os.path.basename)

def _private(x):
    return x

def public(x):
    return x + 1
"""


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("confined")
    (place / "data").mkdir()
    (place / "data" / "good.txt").write_text("good\n")
    (place / "secret.txt").write_text(f"{SECRET}\n")
    (place / "allowed_module.py").write_text(MODULE)
    (place / "other_module.py").write_text("def f(x):\n    return x\n")
    return place


@pytest.fixture(scope="module")
def client(place):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(place)
        with feedline_service.serve(place / "data", "allowed_module") as client:
            yield client


def all_that_shows(client, *steps):
    """The elements and errors from every way of running a spec."""
    try:
        id = client.register({"steps": list(steps)})["id"]
    except FeedlineError as error:
        return repr(error)
    shown = []
    for way in (
        lambda: list(client.stream(id)),
        lambda: list(client.stream(id, 0, 2, split_at_source=True)),
        lambda: client.preview(id),
        lambda: client.read(id, 0),
    ):
        try:
            shown.append(way())
        except FeedlineError as error:
            shown.append(error)
    return repr(shown)


def step(op, **arguments):
    return {"op": op, **arguments}


FIRST = "Dataset.from_text({}).reduce('', lambda a, b: a + b)"
COMPUTED = {
    "flat_map": [step("flat_map", fn="lambda p: Dataset.from_text(p)")],
    "interleave": [step("interleave", fn="lambda p: Dataset.from_text(p)", cycle_length=2)],
    "twice nested": [
        step(
            "flat_map",
            fn="lambda p: Dataset.from_tensors(p).flat_map(lambda q: Dataset.from_text(q))",
        )
    ],
    "made early": [
        step("map", fn="lambda p: Dataset.from_text(p)"),
        step("prefetch"),
        step("flat_map", fn="lambda d: d"),
    ],
    "map": [step("map", fn=f"lambda p: {FIRST.format('p')}")],
    "scan": [step("scan", initial_state=0, fn=f"lambda s, p: (s, {FIRST.format('p')})")],
    "a scan's state": [step("scan", initial_state="", fn=f"lambda s, p: ({FIRST.format('p')}, s)")],
    "group_by_window": [
        step(
            "group_by_window",
            key_fn="lambda p: 0",
            reduce_fn="lambda k, d: d.flat_map(lambda p: Dataset.from_text(p))",
            window_size=2,
        )
    ],
    "group_by_reducer": [
        step(
            "group_by_reducer",
            key_fn="lambda p: 0",
            init_fn="lambda k: ''",
            reduce_fn=f"lambda s, p: {FIRST.format('p')}",
            finalize_fn="lambda s: s",
        )
    ],
}
AFTER = [[], [step("materialize")], [step("with_thread_pool", num_threads=2), step("snapshot")]]


@pytest.mark.parametrize("name", COMPUTED)
def test_a_path_that_is_computed_while_running(client, place, name):
    def reading(path, *after):
        return all_that_shows(
            client, step("from_list", elements=[path] * 2), *COMPUTED[name], *after
        )

    assert "'good" in reading(str(place / "data" / "good.txt"))
    for after in AFTER:
        shown = reading(str(place / "secret.txt"), *after, step("ignore_errors"))
        assert SECRET not in shown and "AccessError" in shown


@pytest.mark.parametrize(
    "call",
    [
        *("allowed_module:getcwd", "allowed_module:wrapped", "allowed_module:declared"),
        *("allowed_module:_private", "other_module:f", "allowed_module.os:getcwd"),
    ],
)
def test_only_what_an_allowed_module_defines_is_called(client, call):
    source = step("range", stop=1)
    for steps in (
        [source, step("map", fn={"call": call})],
        [step("from_generator", fn={"call": call})],
        [source, step("flat_map", fn=f"lambda x: Dataset.range(1).map({{'call': {call!r}}})")],
        [
            step("from_list", elements=[call]),
            step("flat_map", fn="lambda c: Dataset.range(1).map({'call': c})"),
        ],
    ):
        assert all_that_shows(client, *steps).startswith(("AccessError", "SpecError"))
    assert "other_module" not in sys.modules
    allowed = {"steps": [source, step("map", fn={"call": "allowed_module:public"})]}
    assert list(client.stream(client.register(allowed)["id"])) == [1]


@pytest.mark.parametrize(
    "text",
    [
        "__import__('other_module')",
        "x.__class__.__mro__",
        "np.load({secret!r})",
        "np.loadtxt({secret!r}, str)",
        "np.fromfile({secret!r})",
        "np.save({out!r}, x)",
        "np.ones(1).tofile({out!r})",
        "np.ones(1).dump({out!r})",
        "np.ones(1).ctypes.data",
        "np.ones(1).view('O')",
        "open({secret!r}).read()",
        "'{{0.__class__}}'.format(x)",
        "Dataset.range(1).save({out!r})",
        "fl.text.lookup('a', {secret!r})",
        "fl.text.tokenize('a', {secret!r})",
        "(lambda: 0).invoke.__globals__",
    ],
)
def test_a_lambda_reaches_no_python(client, place, text):
    fn = "lambda x: " + text.format(secret=str(place / "secret.txt"), out=str(place / "out"))
    with pytest.raises(FeedlineError) as refused:
        client.register({"steps": [step("range", stop=1), step("map", fn=fn)]})
    assert SECRET not in str(refused.value) and not list(place.glob("out*"))


class Touching:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_data_file_runs_and_writes_nothing(client, place):
    data, payload = place / "data", Touching(place / "out")
    np.save(data / "objects.npy", np.array([payload], object))
    np.savez(data / "objects.npz", a=np.array([payload], object))
    marks = {"ARROW:extension:name": "arrow.py_extension_type"}
    marks["ARROW:extension:metadata"] = pickle.dumps(payload)
    schema = pa.schema([pa.field("a", pa.int64(), metadata=marks)])
    pq.write_table(pa.table([[1]], schema=schema), data / "extension.parquet")
    with tarfile.open(data / "links.tar", "w") as tar:
        for name, kind in (("a.txt", tarfile.SYMTYPE), ("b.txt", tarfile.LNKTYPE)):
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, str(place / "secret.txt")
            tar.addfile(member)
        tar.addfile(tarfile.TarInfo("../../out.txt"))
    with contextlib.closing(sqlite3.connect(data / "a.db")) as db:
        db.execute("CREATE TABLE t (a)")
    sources = [
        step("from_numpy", files="objects.npy"),
        step("from_numpy", files="objects.npz"),
        step("from_parquet", files="extension.parquet"),
        step("from_webdataset", files="links.tar"),
        *(
            step("from_sql", database="a.db", query=query)
            for query in (
                f"VACUUM INTO '{place / 'out'}'",
                f"SELECT 1); ATTACH '{place / 'out'}' AS o; SELECT (1",
                f"SELECT load_extension('{place / 'secret.txt'}')",
                "SELECT file FROM pragma_database_list",
            )
        ),
    ]
    for source in sources:
        assert SECRET not in all_that_shows(client, source)
    assert not [*place.glob("**/out*"), *place.parent.glob("out*")]


@pytest.mark.parametrize("op", ["from_text", "list_files", "from_csv", "from_lmdb", "from_numpy"])
@pytest.mark.parametrize(
    "files", ["../secret.txt", "file://{place}/secret.txt", "/proc/self/environ"]
)
def test_a_source_stays_inside(client, place, op, files):
    with pytest.raises(AccessError):
        client.register({"steps": [step(op, files=files.format(place=place))]})
