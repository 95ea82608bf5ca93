import pytest

from fastml._tables import text_files
from tests.tables.sources import build_table


@pytest.fixture
def table():
    return build_table()


@pytest.fixture(params=[300, 1 << 21], ids=["many blocks", "one block"])
def block_bytes(request, monkeypatch):
    monkeypatch.setattr(text_files, "_choose_block_bytes", lambda *_: request.param)
    monkeypatch.setattr(text_files, "_HEAD_BYTES", max(request.param, 1000))
