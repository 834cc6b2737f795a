import pytest


def pytest_itemcollected(item):
    item.add_marker("native")


@pytest.fixture
def spill_folder(tmp_path, monkeypatch):
    """Where children spill by default. pytest's own temp folder must be on a disk."""
    folder = tmp_path.resolve() / "spill"
    folder.mkdir()
    monkeypatch.setenv("MEMGUARD_SPILL_DIR", str(folder))
    return folder
