import pytest


@pytest.fixture(autouse=True)
def snapshots(monkeypatch, tmp_path):
    """The folder of this test's snapshots."""
    monkeypatch.setenv("FEEDLINE_STATE", str(tmp_path / "state"))
    return tmp_path / "state" / "snapshots"
