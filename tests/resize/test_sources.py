"""No retry works on input files that a failed attempt has used up."""

import os
import shutil
from pathlib import Path

import pytest

import memguard


def rewrite(folder):
    (folder / "0.txt").write_text((folder / "0.txt").read_text() * 2)


def rename(folder):
    first = min(folder.glob("*.txt"))
    first.rename(f"{first}.done")


def remove(folder):
    os.remove(min(folder.glob("*.txt")))


def clear_old_output(folder):
    for path in folder.glob("*.txt"):
        path.unlink()
    (folder / "new.txt").write_text("a")
    (folder / "new.txt").read_text()


def make_anew(folder):
    shutil.rmtree(folder)
    folder.mkdir()


def downsized(step, folder, **options):
    def build(size):
        step(Path(folder))
        if size > 1:
            raise MemoryError

    for number in range(3):
        (folder / f"{number}.txt").write_text("a")
    return memguard.downsize(build, {"size": [2, 1]}, **options)


@pytest.mark.parametrize("step", [rewrite, rename, remove])
def test_a_retry_on_changed_input_is_refused(step, tmp_path):
    with pytest.raises(memguard.InputError, match=r"0\.txt, which it had read or listed"):
        downsized(step, tmp_path)
    assert downsized(step, tmp_path, check=False).sizes == {"size": 1}


def test_an_isolated_retry_on_changed_input_is_refused(tmp_path):
    def step(folder):
        (folder / "0.txt").write_text((folder / "0.txt").read_text() * 2)

    with pytest.raises(memguard.InputError, match="which it had read or listed"):
        downsized(step, tmp_path, isolate=True)
    assert (tmp_path / "0.txt").read_text() == "aa"


@pytest.mark.parametrize("step", [clear_old_output, make_anew])
def test_old_output_may_be_removed(step, tmp_path):
    assert downsized(step, tmp_path).sizes == {"size": 1}
