import pytest

from feedline.sources import reader


@pytest.fixture
def write(tmp_path):
    def write(contents, name="data"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return str(path)

    return write


@pytest.fixture(params=[7, None], ids=["tiny chunks", "whole"])
def any_chunks(request, monkeypatch):
    """Runs a test again with files cut every few bytes."""
    if request.param:
        monkeypatch.setattr(reader, "HEAD_BYTES", request.param * 8)
        monkeypatch.setattr(reader, "CHUNK_BYTES", request.param)
