import gzip
import random
import tarfile

import pytest

import feedline as fl
from feedline.sources import webdataset
from feedline_wire import DataError, SpecError
from tests.support.containers import shard_bytes, tar_bytes
from tests.support.reading import assert_same_by_index, assert_same_however_read, slots, source

KEYS = ["a", "v1.0/b", "é", "d" * 90 + "/" + "e" * 90]
SAMPLES = [
    {"__key__": key, "cls": b"%d" % n, "seg.png": bytes([n]) * (512 * n)}
    for n, key in enumerate(KEYS)
]


def read(files, **arguments):
    return source("from_webdataset", files, **arguments)


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_samples_arrive(write, format, compress, any_chunks):
    node = read(write(compress(shard_bytes(SAMPLES, format=format))))
    assert assert_same_however_read(node) == SAMPLES
    if compress is bytes:
        assert_same_by_index(node)


def test_large_members(write):
    samples = [{"__key__": str(n), "a": bytes([n]) * 50_000} for n in range(3)]
    node = read(
        write(shard_bytes([*samples, {"__key__": "x", "b": b"y"}])),
        extensions=["a"],
        defaults={"a": b"z"},
    )
    assert assert_same_by_index(node) == [*samples, {"__key__": "x", "a": b"z"}]


def test_what_is_no_sample_is_passed_over(write, any_chunks):
    members = [("x.y", None), ("x/1.JPG", b"j"), ("x/._1.JPG", b"mac"), ("README", b"r" * 999)]
    members += [("x/1.cls", b"c"), ("__meta__/a.json", b"m")]
    assert slots(read(write(tar_bytes(members)))) == [{"__key__": "x/1", "cls": b"c", "jpg": b"j"}]


def test_a_sample_never_spans_shards_and_joined_archives_are_read_whole(write, any_chunks):
    first, second = tar_bytes([("1.a", b"x")]), tar_bytes([("1.b", b"y")])
    expected = [{"__key__": "1", "a": b"x", "b": b""}, {"__key__": "1", "a": b"-", "b": b"y"}]
    for files in ([write(first, "1"), write(second, "2")], write(first + second)):
        assert slots(read(files, defaults={"a": "-", "b": b""})) == expected


def test_missing_repeated_and_late_extensions_fail_their_sample(write, monkeypatch):
    monkeypatch.setattr(webdataset, "_LOOKED_AT_SAMPLES", 2)
    names = ["1.jpg", "1.cls", "2.jpg", "3.jpg", "3.cls", "3.cls", "4.png", "4.cls"]
    path = write(tar_bytes((name, name.encode()) for name in names))
    _, *errors = map(str, assert_same_by_index(read(path)))
    assert "data, sample 2: the sample '2' has no 'cls' beside it; if its members" in errors[0]
    assert "more than one 'cls'" in errors[1]
    assert "has a 'png', which the first samples lack" in errors[2]
    chosen = slots(read(path, extensions=["jpg;png"]))
    assert [sample["jpg"] for sample in chosen] == [b"1.jpg", b"2.jpg", b"3.jpg", b"4.png"]


def test_a_truncated_shard_gives_its_whole_samples_and_then_the_next(write, any_chunks):
    data = shard_bytes(SAMPLES[:3], format=tarfile.GNU_FORMAT)
    ends = [1536, 3584, 6144]
    for size in range(256, ends[-1] + 1, 256):
        found = assert_same_by_index(read([write(data[:size], "cut"), write(data)]))
        count = sum(end <= size for end in ends)
        assert f"cut, sample {count + 1}: the file is truncated" in str(found.pop(count))
        assert found == SAMPLES[:count] + SAMPLES[:3]


def test_a_sample_over_the_limit_fails_alone(write, monkeypatch, any_chunks):
    monkeypatch.setattr(webdataset, "RECORD_LIMIT", 4096)
    members = [("1.a", b"1"), ("2.a", bytes(9000)), ("3.a", b"3")]
    first, error, last = assert_same_by_index(read(write(tar_bytes(members))))
    assert (first["a"], last["a"]) == (b"1", b"3")
    assert "sample 2: the sample is larger than the limit" in str(error)


def test_a_file_of_another_kind_is_refused(write):
    with pytest.raises(SpecError, match="is not a tar file"):
        read(write(random.Random(0).randbytes(2000)))


@pytest.mark.parametrize(
    "given",
    [{"extensions": []}, {"extensions": ["a", "b;a"]}, {"extensions": "a"}, {"defaults": {"a": 1}}],
)
def test_bad_arguments(write, given):
    with pytest.raises(SpecError, match=next(iter(given))):
        read(write(shard_bytes(SAMPLES)), **given)


def test_shards_by_range_and_through_interleave(write, tmp_path):
    for number, sample in enumerate(SAMPLES):
        write(shard_bytes([sample]), f"{number + 8:02}.tar")
    assert list(fl.Dataset.from_webdataset(f"{tmp_path}/{{09..11}}.tar")) == SAMPLES[1:]
    paths = fl.Dataset.list_files(tmp_path)
    assert list(paths.interleave(lambda path: fl.Dataset.from_webdataset(path), 2)) == SAMPLES
    with pytest.raises(SpecError, match=r"no file matches .*12\.tar"):
        read(f"{tmp_path}/{{09..12}}.tar")


def test_mutated_headers_with_right_checksums(write):
    rng = random.Random(0)
    whole = shard_bytes(SAMPLES)[:12288]
    headers = [at for at in range(0, len(whole), 512) if whole[at + 257 : at + 262] == b"ustar"]
    for _ in range(300):
        data, at = bytearray(whole), rng.choice(headers)
        for _ in range(rng.randint(1, 4)):
            place = rng.choice([rng.randrange(124, 136), 156, 345, rng.randrange(560)])
            data[at + place] = rng.choice(b"\0\xff\x80 0179xLK/.=")
        data[at + 148 : at + 156] = b" " * 8
        data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
        found = slots(read(write(bytes(data)), extensions=["cls"]))
        assert all(isinstance(slot, DataError) or slot["cls"] in data for slot in found)
