import sys

import pytest
from support import MIB, run_command

TESTS = """
import sys, pytest
def grow(): return [b"x" * 2**20 for _ in range(900)]
@pytest.mark.memguard("+50MB")
def test_marked(): grow()
@pytest.mark.memguard("+400MB")
def test_marker_wins(): b"x" * (150 * 2**20)
def test_unmarked(): [b"x" * 2**20 for _ in range(150)]
def test_unused(): assert "memguard._guard" not in sys.modules
"""


@pytest.mark.parametrize(
    ("arguments", "summary"),
    [
        (["-k", "mark"], "1 failed, 2 passed"),
        (["-k", "mark", "--memguard=+50MB", "-n", "2"], "2 failed, 1 passed"),
        (["-k", "unused"], "1 passed"),
    ],
)
def test_one_test_fails_and_the_run_goes_on(tmp_path, arguments, summary):
    (tmp_path / "test_it.py").write_text(TESTS)
    outcome = run_command(
        [sys.executable, "-m", "pytest", "-q", *arguments], cwd=tmp_path, measure=True
    )
    assert summary in outcome.stdout
    assert ("BudgetExceeded" in outcome.stdout) == ("failed" in summary)
    assert ("line 3: def grow()" in outcome.stdout) == ("failed" in summary)
    assert outcome.peak_bytes < 600 * MIB


def test_a_bad_default_is_a_usage_error(tmp_path):
    outcome = run_command([sys.executable, "-m", "pytest", "--memguard=12"], cwd=tmp_path)
    assert (outcome.status, "12GB" in outcome.stderr) == (4, True)
