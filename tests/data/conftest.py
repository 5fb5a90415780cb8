import pytest


@pytest.fixture
def data_root(tmp_path, monkeypatch):
    """An empty data root."""
    monkeypatch.setenv("VLODTTA_DATA", str(tmp_path / "data root"))
    return tmp_path / "data root"
