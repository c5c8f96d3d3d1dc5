import bz2
import errno
import gzip
import json
import lzma
import os
import shutil
import zlib

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.graph.context import Context
from feedline.graph.scope import Scope
from feedline.sources import lines, status
from feedline_wire import AccessError, DataError, RunError, SpecError
from tests.support.reading import assert_same_however_read, blocks, slots, slots_of, source

posix = pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")


def text(files, **arguments):
    return source("from_text", files, **arguments)


@pytest.fixture
def tree(write, tmp_path):
    for name in (
        "b.txt",
        "a.txt",
        "sub/c.txt",
        "sub/deep/d.md",
        "x[1].txt",
        "x1.txt",
        "y[2]/e.txt",
    ):
        write(name + "\n", f"data/{name}")
    for name in (".hidden.txt", "_SUCCESS", ".git/f.txt", "_temporary/g.txt"):
        write("junk\n", f"data/{name}")
    write("secret\n", "outside/secret.txt")
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("sub", ["sub/c.txt", "sub/deep/d.md"]),
        ("*", ["a.txt", "b.txt", "x1.txt", "x[1].txt"]),
        ("[ab].txt", ["a.txt", "b.txt"]),
        ("**/[c-g].*", ["sub/c.txt", "sub/deep/d.md", "y[2]/e.txt"]),
        ("sub/**", ["sub/c.txt", "sub/deep/d.md"]),
        ("x[1].txt", ["x[1].txt"]),
        ("y[2]/*.txt", ["y[2]/e.txt"]),
        (".hid*", ["junk"]),
    ],
)
def test_patterns(tree, pattern, expected):
    assert slots(text(tree / pattern)) == expected
    with Scope(data=(tree,)).active():
        assert slots(text(pattern)) == expected


def test_a_list_keeps_its_order_and_list_files_sorts(tree):
    files = [tree / "b.txt", str(tree / "a.txt")]
    assert slots(text(files)) == ["b.txt", "a.txt"]
    listed = source("list_files", files)
    assert assert_same_however_read(listed) == [str(tree / "a.txt"), str(tree / "b.txt")]
    assert slots_of(Context(Scope()).read(listed, np.array([1]))) == [str(tree / "b.txt")]


def test_no_match_shows_the_pattern(tree):
    with pytest.raises(SpecError, match=r"no file matches .*\*\.csv"):
        text([tree / "a.txt", tree / "*.csv"])


@pytest.mark.parametrize("files", [[], 3, "", "a\0b", [["a"]]])
def test_bad_files_argument(files):
    with pytest.raises(SpecError, match="`files`"):
        text(files)


@posix
@pytest.mark.parametrize("name", ["secret.txt", "absent.txt", "*", "**/x"])
@pytest.mark.parametrize("way", ["../outside", "link", "sub/../../outside", "li*", "{tmp}/outside"])
def test_nothing_outside_is_read_or_shown(tree, way, name):
    (tree / "link").symlink_to(tree.parent / "outside")
    with Scope(data=(tree,)).active(), pytest.raises(AccessError, match="leads outside"):
        source("list_files", f"{way.format(tmp=tree.parent)}/{name}")


@posix
def test_a_link_swapped_in_later_is_refused(tree):
    with Scope(data=(tree,)).active():
        node = text("sub/c.txt")
    (tree / "sub").rename(tree.parent / "moved")
    (tree / "sub").symlink_to(tree.parent / "moved")
    with pytest.raises(AccessError):
        slots(node)


@posix
def test_links_inside_are_followed_once_and_pipes_never(tree):
    (tree / "sub/loop").symlink_to(tree / "sub")
    (tree / "sub/alias").symlink_to(tree / "a.txt")
    os.mkfifo(tree / "sub/pipe")
    with Scope(data=(tree,)).active():
        assert slots(text("sub")) == ["a.txt", "sub/c.txt", "sub/deep/d.md"]
        with pytest.raises(AccessError, match="not a regular file"):
            text("sub/pipe")


def test_identity_follows_contents_not_places(tree, write):
    def identity(folder):
        return [source(op, folder).data_identity() for op in ("from_text", "list_files")]

    before = identity(tree)
    shutil.copytree(tree, tree.parent / "copy", copy_function=shutil.copy)
    assert identity(tree.parent / "copy") == identity(tree / "sub/..") == before
    write("A.txt\n", "copy/a.txt")
    write("", "data/new.txt")
    assert identity(tree.parent / "copy")[0] != before[0] != identity(tree)[0]


def test_pins_and_rewrites_neither_list_nor_infer_again(write, tmp_path):
    write("b,a\n1,x\n", "t/1.csv")
    scope = Scope(data=(tmp_path,), pins={})
    with scope.active():
        node = source("from_csv", "t")
    write("b,a\n1.5,y\n", "t/0.csv")
    (tmp_path / "t").rename(tmp_path / "away")
    with Scope(data=(tmp_path,), pins=json.loads(json.dumps(scope.pins, sort_keys=True))).active():
        rebuilt = source("from_csv", "t")
    narrowed = node.replace(columns=["b"], num_parallel_reads=2)
    assert repr(rebuilt.spec) == "{'b': int64, 'a': str}"
    assert rebuilt.data_identity() == node.data_identity()
    assert rebuilt.arguments() == {"files": "t"}
    shutil.copytree(tmp_path / "away", tmp_path / "t", copy_function=shutil.copy)
    assert slots(rebuilt) == [{"b": 1, "a": "x"}]
    assert slots(narrowed) == [{"b": 1}]


@pytest.mark.parametrize("pins", [None, {}])
@pytest.mark.parametrize("contents", [None, "longer\n", "C\n"])
def test_a_changed_file_ends_the_run_after_the_files_before_it(write, tmp_path, contents, pins):
    for name in "abc":
        write(name + "\n", name)
    with Scope(pins=pins).active():
        node = text(tmp_path)
    (tmp_path / "c").unlink()
    if contents:
        os.utime(write(contents, "c"), (1, 1))
    seen = []
    with pytest.raises(RunError, match=r"c (is gone|has changed)"):
        for block in blocks(node):
            seen += slots_of(block)
    assert seen == ["a", "b"]


def test_read_failures_are_retried_and_are_never_elements(write, monkeypatch):
    node, opening, faults = text(write(gzip.compress(b"a\n"))), os.open, [errno.EIO] * 6

    def failing(*arguments, **options):
        if faults:
            raise OSError(faults.pop(), "Input/output error")
        return opening(*arguments, **options)

    monkeypatch.setattr(status, "RETRY_SECONDS", (0, 0, 0))
    monkeypatch.setattr(os, "open", failing)
    with pytest.raises(RunError, match=r"could not read .*data: Input/output"):
        slots(node)
    assert slots(node) == ["a"]


def test_files_are_shuffled_for_each_epoch(write, tmp_path):
    names = [f"{number:02}" for number in range(12)]
    for name in names:
        write(name, name)
    node = text(tmp_path, shuffle_files=True)
    first, second = assert_same_however_read(node), slots(node, epoch=1)
    assert names != first != second
    assert sorted(first) == sorted(second) == names


def pzstd(data):
    frame = arrow_codec("zstd")(data)
    return b"P*M\x18\4\0\0\0" + len(frame).to_bytes(4, "little") + frame


def arrow_codec(name):
    return lambda data: pa.compress(data, name, asbytes=True)


@pytest.mark.parametrize(
    "compress",
    [
        gzip.compress,
        zlib.compress,
        bz2.compress,
        lzma.compress,
        pzstd,
        *map(arrow_codec, ("zstd", "lz4")),
    ],
)
def test_compression_is_recognised_and_members_join(write, compress, any_chunks):
    node = text(write(compress(b"one\ntw") + compress(b"o\nthree")))
    assert assert_same_however_read(node) == ["one", "two", "three"]


@pytest.mark.parametrize(
    "compress", [gzip.compress, zlib.compress, lzma.compress, arrow_codec("zstd")]
)
def test_a_truncated_file_gives_its_whole_lines_and_then_the_next_file(write, compress):
    written = [f"line {number * number}" for number in range(40_000)]
    packed = compress("\n".join(written).encode())
    *good, error, following = slots(text([write(packed[:-999], "cut"), write("next")]))
    assert len(good) > 20_000
    assert good == written[: len(good)]
    assert f"cut, line {len(good) + 1}" in str(error)
    assert "truncated" in str(error)
    assert following == "next"


def test_xz_passes_padding_and_refuses_a_bad_member_or_a_vast_window(write):
    one = lzma.compress(b"one\n")
    assert slots(text(write(one + bytes(8) + one))) == ["one", "one"]
    block = one[12:16] + bytes([40]) + one[17:20]  # a window of 4 GiB
    vast = one[:12] + block + zlib.crc32(block).to_bytes(4, "little") + one[24:]
    for bad, cause in ((b"?" + one[1:], "cannot be decoded"), (vast, "Memory usage limit")):
        first, error = slots(text(write(one + bad)))
        assert first == "one" and cause in str(error)


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (b"", []),
        (b"\n\r\n", ["", ""]),
        (b"\xef\xbb\xbfa\r\n\nb\rc\n d ", ["a", "", "b\rc", " d "]),
        (b"a\rb\r", ["a", "b"]),
        (b"x^2 + y^2\n", ["x^2 + y^2"]),
        ("é\u2028\0\n".encode(), ["é\u2028\0"]),
    ],
)
def test_lines(write, contents, expected, any_chunks):
    assert assert_same_however_read(text([write(contents)] * 2)) == expected * 2


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_encodings(write, encoding):
    path = write("café\r\nb".encode(encoding))
    assert slots(text(path, encoding=encoding)) == ["café", "b"]
    assert "line 1: the line is not valid text; give the file's `encoding`" in str(
        slots(text(path))
    )


def test_a_line_over_the_limit_fails_alone(write, monkeypatch, any_chunks):
    monkeypatch.setattr(lines, "LINE_LIMIT", 20)
    found = assert_same_however_read(text(write(f"a\n{'b' * 19}\n{'c' * 20}\nd\n{'e' * 99}")))
    assert [isinstance(slot, DataError) for slot in found] == [False, False, True, False, True]
    assert "line 5: the line is longer" in str(found[4])


def test_small_files_share_blocks_and_keep_their_origins(write, tmp_path):
    for number in range(300):
        write("a\nb\n", f"{number:03}")
    found = list(blocks(text(tmp_path)))
    assert len(found) < 10
    assert found[-1].origins.describe(found[-1].rows - 1) == f"{tmp_path / '299'}, line 2"


def test_sources_that_a_run_builds_pin_nothing(write, tmp_path):
    for name in "abc":
        write(f"x\n{name}\n", name)
    with (scope := Scope(data=(tmp_path,), pins={})).active():
        rows = fl.Dataset.list_files(".").interleave(lambda path: fl.Dataset.from_csv(path), 2)
    pinned = dict(scope.pins)
    assert [row["x"] for row in rows] == ["a", "b", "c"]
    assert scope.pins == pinned
