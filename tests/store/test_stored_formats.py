"""Folders that releases wrote. The make.py beside them says how."""

import shutil
import sys
from pathlib import Path

import pytest
from store.format_2.make import BUILDS, HERE, build

import memguard

NAMES = [name for name in BUILDS if name != "hashed" or sys.version_info[:2] == (3, 11)]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("state", ["finished", "unfinished"])
@pytest.mark.parametrize("name", NAMES)
def test_they_open_or_resume(name, state, version, tmp_path, monkeypatch):
    import datasets

    monkeypatch.chdir(tmp_path)
    stored = HERE.with_name(f"format_{version}")
    expected = datasets.load_from_disk(str(stored / f"finished_{name}"))
    out = shutil.copytree(stored / f"{state}_{name}", tmp_path / "out")
    (folder,) = out.glob("memguard-*")
    Path("calls").touch()
    for _ in range(2):
        dataset = build(name, out)
        assert dataset.data.table.equals(expected.data.table)
        assert dataset.features == expected.features
        assert dataset.tokens_dropped == (120 if name == "tokens" else 0)
    assert datasets.load_from_disk(str(out)).to_list() == expected.to_list()
    assert list(out.glob("memguard-*")) == [folder]
    saved_line = {2: "line50 ", 3: "line20 "}[version]  # format 3's parts end earlier
    assert saved_line not in Path("calls").read_text()


def test_a_later_format_is_refused(tmp_path):
    out = shutil.copytree(HERE / "finished_packed", tmp_path / "out")
    next(out.glob("*/build.json")).write_text('{"version": 99}')
    with pytest.raises(memguard.InputError, match="later memguard"):
        memguard.map_to_disk(list, 1, out=out, overwrite=True)
