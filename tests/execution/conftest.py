import pytest


@pytest.fixture
def trouble(tmp_path, monkeypatch):
    """The folder through which a test and the methods of troubled.py talk."""
    folder = tmp_path / "trouble"
    folder.mkdir()
    monkeypatch.setenv("TROUBLE", str(folder))
    return folder
