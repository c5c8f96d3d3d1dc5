"""Many small files are cut together, and fetched ahead where they keep a reader waiting."""

import gzip
import random
import threading
import time

import pytest

import feedline as fl
from feedline.sources.ahead import ahead
from feedline.sources.small_files import Alike
from tests.support.reading import assert_same_however_read, blocks, slots, source

LINES = {
    "from_text": ("", ["one", "", "é"], "\udcff"),
    "from_jsonl": ("", ['{"a": 1}', '{"a": 2}', " "], "{"),
    "from_csv": ("a,b\n", ["1,x", "2,y", "", '3,"q\nr"'], "4"),
}


@pytest.mark.parametrize("op", LINES)
def test_they_give_what_each_gives_alone(op, write, monkeypatch):
    rng, (head, good, bad), paths = random.Random(1), LINES[op], []
    for number in range(40):
        end = rng.choice(["\n"] * 8 + ["\r\n", "\r"])
        lines = rng.choices([*good[:3] * 5, *good, bad], k=rng.randrange(4))
        text = rng.choice([""] * 9 + ["\ufeff"]) + head + end.join(lines) + rng.choice([end, ""])
        data = text.encode(errors="surrogateescape")
        paths.append(write(gzip.compress(data) if number == 17 else data, str(number)))
    node = source(op, paths)
    together = assert_same_however_read(node)
    monkeypatch.setattr(Alike, "add", lambda *_: False)
    assert repr(together) == repr(slots(node))
    assert "DataError" in repr(together)


def test_those_before_a_missing_one_still_arrive(write, tmp_path):
    node, found = source("from_text", [write(f"{n}", str(n)) for n in range(30)]), []
    (tmp_path / "25").unlink()
    with pytest.raises(fl.RunError, match="is gone"):
        for block in blocks(node):
            found += block.elements()
    assert found == [str(n) for n in range(25)]


def test_calls_that_wait_overlap_and_keep_their_order():
    together = threading.Barrier(8, timeout=60)

    def fetch(number):
        together.wait() if 20 <= number < 28 else time.sleep(0.003)
        return number

    assert list(ahead(fetch, range(40), is_remote=False)) == list(range(40))
