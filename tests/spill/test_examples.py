"""The scripts in examples/spilled, unedited and in half of their peak."""

import sys
import zlib

import pytest
from real_kernel import Kernel
from sample_text import write_text
from support import MIB, ROOT, TOKENIZER, run_cli, run_command

ARGUMENTS = {
    "line_by_line": ["news.txt", TOKENIZER],
    "bpe_training": ["news.txt"],
    "shuffle_buffer": ["2000000"],
}
TEXT_MIB = {"line_by_line": 6, "bpe_training": 6, "shuffle_buffer": 0}


def widen_alphabet(path):
    """One ideograph for each word."""
    lines = (line.split() for line in path.read_text("utf-8").splitlines())
    rows = ("".join(chr(0x4E00 + zlib.crc32(w.encode()) % 6000) for w in line) for line in lines)
    path.write_text("\n".join(rows), "utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("name", ARGUMENTS)
def test_it_finishes_as_a_command_and_as_a_cell(spill_folder, tmp_path, name):
    write_text(tmp_path / "news.txt", TEXT_MIB[name])
    if name == "bpe_training":
        widen_alphabet(tmp_path / "news.txt")
    words = [str(ROOT / "examples" / "spilled" / f"{name}.py"), *ARGUMENTS[name]]
    plain = run_command([sys.executable, *words], cwd=tmp_path, measure=True)
    assert plain.status == 0 and plain.stdout, plain.stderr
    budget = f"{plain.peak_bytes // 2 // MIB}MB"

    spilled = run_cli(
        "run", "--spill", "--budget", budget, "--", sys.executable, *words, cwd=tmp_path
    )
    assert spilled.stdout == plain.stdout and "Spilling put" in spilled.stderr, spilled.stderr

    kernel = Kernel({}, tmp_path)
    try:
        kernel.run(f"%load_ext memguard\nimport sys; sys.argv = {words!r}")
        budget = f"{(plain.peak_bytes + kernel.used_bytes()) // 2 // MIB}MB"  # of the kernel's peak
        with open(words[0]) as script:
            outputs = kernel.run(f"%%memguard --spill {budget}\n{script.read()}")
        assert not outputs.error and plain.stdout in outputs.text, outputs.traceback
        assert "on disk" in outputs.html[-1]
    finally:
        kernel.close()
