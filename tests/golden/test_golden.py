"""What users rely on from release to release. Add files here; never regenerate one."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import feedline as fl
import feedline_service

HERE = Path(__file__).parent
ORDERS = json.loads((HERE / "orders-1.json").read_text())
CHECKPOINTS = json.loads((HERE / "checkpoints-1.json").read_text())


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    for part in range(4):
        rows = "".join(
            f"{number},w{number % 7}\n" for number in range(part * 100, part * 100 + 100)
        )
        (tmp_path / f"part-{part}.csv").write_bytes(f"id,word\n{rows}".encode())
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("case", ORDERS.values(), ids=ORDERS)
def test_a_seed_gives_the_same_order_and_draws(case):
    ds = fl.Dataset.from_spec(case["spec"])
    assert [[x.tolist() for x in ds.iterate(epoch=epoch)] for epoch in (0, 1)] == case["epochs"]


@pytest.mark.parametrize("case", CHECKPOINTS.values(), ids=CHECKPOINTS)
@pytest.mark.parametrize("left_out", [None, "cursor"])
def test_a_stored_checkpoint_resumes(case, left_out):
    state = {key: value for key, value in case["state"].items() if key != left_out}
    rest = fl.Dataset.from_spec(case["spec"]).iterate(*case["reader"], resume=state)
    assert [batch.tolist() for batch in rest] == case["rest"]


def test_a_stored_catalog_opens(tmp_path):
    (tmp_path / "state").mkdir()
    with closing(sqlite3.connect(tmp_path / "state" / "catalog.sqlite")) as catalog:
        catalog.executescript((HERE / "catalog-1.sql").read_text())
    with feedline_service.serve(state=tmp_path / "state") as client:
        assert [x.tolist() for x in client.stream("buffer")] == ORDERS["buffer"]["epochs"][0]
        assert client.register(ORDERS["buffer"]["spec"])["id"] == client.describe("buffer")["id"]
