import itertools
import os
import random

import pytest

import feedline as fl
import feedline_service
from feedline.graph.scope import Scope
from feedline.sources.remote import reading, store
from feedline.sources.storage.listing import Listing
from feedline.sources.storage.stored import StoredFile
from feedline_service.settings import Settings
from feedline_wire import AccessError, RunError, SpecError
from tests.support.formats import SOURCES, assert_reads_as_local, write_formats
from tests.support.servers import Relay
from tests.support.waiting import until
from tests.support.web import Site

D = fl.Dataset
NOISE = random.Random(1).randbytes(1_000_000)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(store, "RETRY_SECONDS", (0, 0, 0))
    monkeypatch.setattr(reading, "PIECE_BYTES", 200_000)
    monkeypatch.setenv("NO_PROXY", "*")


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("name", sorted(SOURCES.keys() - {"list"}))
def test_every_source_reads_as_from_disk(site, tmp_path, name, ranges):
    site.ranges = ranges
    assert_reads_as_local(name, site.url, write_formats(tmp_path))


@pytest.mark.parametrize("ranges", [True, False])
def test_any_order_of_reads(site, write, ranges):
    write(NOISE)
    site.ranges, rng, offset = ranges, random.Random(2), 0
    with StoredFile(Listing(f"{site.url}/data"), 0) as file:
        for _ in range(60):
            size = rng.choice([0, 1, 5000, 70_000, 450_000])
            assert file.read_at(offset, size) == NOISE[offset : offset + size]
            offset = rng.choice([offset + size, offset + size // 2, rng.randrange(len(NOISE))])


def test_a_reader_in_order_is_read_ahead_of_and_gets_each_byte_once(site, write):
    write(NOISE)
    with StoredFile(Listing(f"{site.url}/data"), 0) as file:
        assert b"".join(file.read(50_000) for _ in range(8)) == NOISE[:400_000]
        until(lambda: any(int(span[6:].split("-")[0]) > 400_000 for _, span in site.requests))
        assert file.read() == NOISE[400_000:]
    spans = [span[6:].split("-") for _, span in site.requests if span != "bytes=0-0"]
    assert sum(int(last) + 1 - int(first) for first, last in spans) == len(NOISE)


def test_cut_connections_resume_inside_the_file(site, write):
    write(NOISE)
    with Relay(site.port, itertools.repeat(30_000)) as relay:
        assert b"".join(D.from_fixed_length(f"{relay.url}/data", 100)) == NOISE
    assert relay.cuts > 25


def test_a_cut_is_survived_without_ranges_too(site, write):
    write(NOISE)
    site.ranges = False
    with Relay(site.port, [10**6, 10**6, 300_000, 100, 600_000]) as relay:
        assert b"".join(D.from_fixed_length(f"{relay.url}/data", 100)) == NOISE


def test_an_outage_is_retried_and_is_never_an_element(site, write):
    write("a\n")
    lines = D.from_text(f"{site.url}/data?signature=x*").ignore_errors()
    site.failures += [503, 429]
    assert list(lines) == ["a"]
    site.failures += [500] * 4
    with pytest.raises(RunError, match=r"could not read .*answered 500"):
        list(lines)


def test_a_file_that_changes_or_goes_is_refused(site, write, tmp_path):
    write(NOISE)
    with StoredFile(Listing(f"{site.url}/data"), 0) as file:
        file.read(10)
        os.utime(write(NOISE[::-1]), (1, 1))
        with pytest.raises(RunError, match="data has changed"):
            file.read_at(900_000, 10)
        (tmp_path / "data").unlink()
        with pytest.raises(RunError, match="data is gone"):
            file.read_at(800_000, 10)
    with pytest.raises(SpecError, match="no file matches"):
        D.from_text(f"{site.url}/data")


@pytest.mark.parametrize(
    "url",
    [
        "{site}/secret",
        "{site}/open-not/a",
        "{site}/open/../secret",
        "{site}/open/%2e%2e/secret",
        "{site}/open/%252e%252E%2fsecret",
        "{site}/open/..;/secret",
        "{site}/open/..\\secret",
        "{site}/op*/a",
        "{site}/open/{{a,../secret}}",
        "{site}/secret?/open/",
        "../secret",
        "simplecache::{site}/open/a",
        "{site}/open/a::{site}/secret",
        "file://{folder}/secret",
        "{folder}/secret",
    ],
)
def test_nothing_outside_a_prefix_is_asked_for(site, write, tmp_path, url):
    for name in ("open/a", "open-not/a", "secret"):
        write("x", name)
    with Scope(data=(f"{site.url}/open",)).active(), pytest.raises(AccessError):
        D.from_text(url.format(site=site.url, folder=tmp_path))
    assert {path for path, _ in site.requests} <= {"/open/a"}


def test_redirects_stay_under_the_prefix(site, write):
    write("a", "open/a")
    write("secret", "secret")
    site.redirects |= {"/open/in": "a", "/open/out": "../secret", "/open/loop": "loop"}
    with Scope(data=(f"{site.url}/open",)).active():
        lines = D.from_text("in")
        assert list(lines) == ["a"]
        site.redirects["/open/in"] = f"{site.url}/secret"
        for refused in (lambda: list(lines), lambda: D.from_text("out")):
            with pytest.raises(AccessError, match="redirects outside"):
                refused()
        with pytest.raises(RunError, match="redirects more than"):
            D.from_text("loop")
    assert "/secret" not in {path for path, _ in site.requests}
    assert list(D.from_text(f"{site.url}/open/out")) == ["secret"]


def test_a_server_reads_urls_only_under_its_prefixes(site, write, tmp_path, client):
    write("a\nb\n", "open/a")
    spec = {"steps": [{"op": "from_text", "files": f"{site.url}/open/a"}]}
    with pytest.raises(AccessError, match="--data"):
        client.register(spec)
    assert not site.requests
    with feedline_service.serve([tmp_path, f"{site.url}/open/"]) as allowed:
        assert list(allowed.stream(allowed.register(spec)["id"])) == ["a", "b"]


def test_prefixes_in_the_environment(site, tmp_path, monkeypatch):
    places = [f"{site.url}/a/", str(tmp_path), site.url, f"{site.url}/b"]
    monkeypatch.setenv("FEEDLINE_DATA", os.pathsep.join(places))
    assert Settings.load().data == (f"{site.url}/a", tmp_path, site.url, f"{site.url}/b")
    with pytest.raises(SpecError, match="cannot be a prefix"):
        Settings.load(data=[f"{site.url}/a/.."])
