import re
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
def test_unmarked(): sys.kept = [b"x" * 2**20 for _ in range(150)]
def test_unused(): assert "memguard._guard" not in sys.modules
"""


def run_pytest(folder, *arguments, **options):
    """With no other plugin, since loading those takes longer than the tests."""
    plugins = ["-p", "memguard._pytest_plugin", *["-p", "xdist.plugin"] * ("-n" in arguments)]
    command = [sys.executable, "-m", "pytest", *plugins, *arguments]
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return run_command(command, cwd=folder, env=env, **options)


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
    outcome = run_pytest(tmp_path, "-q", *arguments, measure=True)
    assert summary in outcome.stdout
    assert ("BudgetExceeded" in outcome.stdout) == ("failed" in summary)
    assert ("line 3: def grow()" in outcome.stdout) == ("failed" in summary)
    assert outcome.peak_bytes < 600 * MIB


def test_the_plugin_loads_by_itself_and_a_bad_default_is_a_usage_error(tmp_path):
    outcome = run_command([sys.executable, "-m", "pytest", "--memguard=12"], cwd=tmp_path)
    assert (outcome.status, "12GB" in outcome.stderr) == (4, True)


# Each needs about 65 MiB, and leaves that much freed in its own way, or in use.
ALIKE = """
import pytest
kept = []
def words(): return [str(n) * 3 for n in range(10**7, 10**7 + 750_000)]
def in_heap():
    rows = [b"x" * 2**16 for _ in range(1050)]
    kept.append(max(rows, key=id))
def in_arenas(): kept.append(words()[::1000])
def in_pools(): kept.append(words()[::20])
def in_a_cycle():
    rows = words()
    rows.append(rows)
WAYS = [in_heap, in_arenas, in_pools, in_a_cycle]

@pytest.mark.parametrize("budget", [
    pytest.param(name, marks=pytest.mark.memguard(name)) for name in ["+100MB", "+35MB"]
])
@pytest.mark.parametrize("work", WAYS)
def test_relative(work, budget): work()

@pytest.fixture
def large(): return b"x" * (150 << 20)
def test_leaks(): kept.append(b"x" * (300 << 20))
@pytest.mark.memguard("200MB")
def test_absolute(): b"x" * (100 << 20)
@pytest.mark.memguard("200MB")
def test_absolute_with_a_fixture(large): b"x" * (100 << 20)
"""


def test_a_verdict_does_not_depend_on_earlier_tests(tmp_path):
    (tmp_path / "test_it.py").write_text(ALIKE)
    outcome = run_pytest(tmp_path, "-v", "--tb=no")
    verdicts = dict(re.findall(r"^test_it.py::(\S+) ([A-Z]+)", outcome.stdout, re.M))
    failed = [name for name in verdicts if "+35MB" in name or "fixture" in name]
    assert len(failed) == 5, outcome.stdout
    assert verdicts == {name: "FAILED" if name in failed else "PASSED" for name in verdicts}


@pytest.mark.parametrize("workers", [[], ["-n", "1"]])
def test_peaks_are_listed_as_durations_are(tmp_path, workers):
    (tmp_path / "test_it.py").write_text(TESTS)
    outcome = run_pytest(tmp_path, "-k", "mark", "--memguard-peaks=2", *workers)
    text = outcome.stdout.partition("highest 2 memory peaks")[2]
    rows = re.findall(r"\+(\d+) MiB to +\d+ MiB  test_it.py::(\w+)$", text, re.M)
    assert {name for _, name in rows} == {"test_marker_wins", "test_unmarked"}, text
    assert all(145 <= int(size_mib) <= 160 for size_mib, _ in rows), text
    assert text.count(" MiB to ") == 2
