import json
import os
import stat
import sys
import textwrap

import pytest
from support import MIB, run_cli, run_command, run_python

import memguard
from memguard._profile.report import Line

DIE = """
import os, time
with memguard.guard("+300MB"):
    held = b"x" * (100 * MIB)
    time.sleep(0.5); os.kill(os.getpid(), 9)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "memguard"


def test_last_shows_a_death_privately(folder):
    assert "No guarded process" in run_cli("last").stdout
    run_python(DIE, status=-9)
    found = json.loads(run_cli("last", "--json").stdout)
    assert 100 * MIB < found["used"] < found["budget"]
    assert found["location"].endswith("script.py:9")
    assert [stat.S_IMODE(p.stat().st_mode) for p in (folder, *folder.iterdir())] == [0o700, 0o600]
    assert "script.py:9" in run_cli("last", "--clear").stdout
    assert not os.listdir(folder)


@pytest.mark.parametrize(
    ("start", "name"), [(["prep.py"], "prep.py"), (["-m", "prep"], "prep"), (["-c"], "python")]
)
def test_a_record_holds_the_programs_name_and_no_argument(start, name, folder, tmp_path):
    code = "import memguard; MIB = 1 << 20" + DIE
    (tmp_path / "prep.py").write_text(code)
    command = [sys.executable, *start, *[f"{code}# hf_secret"] * (start == ["-c"]), "hf_secret"]
    assert run_command(command, cwd=tmp_path).status == -9
    (record,) = folder.iterdir()
    assert json.loads(record.read_text())["command"].startswith(name)
    assert "hf_secret" not in json.loads(record.read_text())["command"]


@pytest.mark.native
def test_last_has_the_lines_also_of_a_native_call_that_never_returned(folder, tmp_path):
    code = """
        import ctypes, os, time, memguard
        libc, MIB = ctypes.PyDLL(None), 1 << 20
        with memguard.guard("+500MB"):
            table = b"x" * (60 * MIB)
            for _ in range(100): scratch = bytes(9999); time.sleep(0.01)
            rows = b"y" * (120 * MIB); libc.usleep(500_000); libc.kill(os.getpid(), 9)
    """
    script = tmp_path / "script.py"  # it must outlast the run: `last` reads that line's text there
    script.write_text(textwrap.dedent(code))
    assert run_command([sys.executable, script]).status == -9
    found = json.loads(run_cli("last", "--json").stdout)
    lines = [(line["text"][:5], round(line["bytes"] / MIB / 10)) for line in found["lines"][:2]]
    assert lines == [("rows ", 12), ("table", 6)]
    assert "table" in [each["name"] for each in found["variables"]]
    assert "Lines that hold the peak" in run_cli("last").stdout


@pytest.mark.parametrize("grown_at", ["", b"7:a.py".hex()])
def test_last_never_asks_for_less_than_the_last_reading(folder, grown_at):
    folder.mkdir()
    early = memguard.Report(40 * MIB, lines=[Line("a.py", 3, "rows = ...", 30 * MIB)])
    fields = {"version": 1, "pid": 1, "host": "h", "command": "c", "location": None}
    fields |= {"used": 900 * MIB, "budget": 4000 * MIB, "grown_at": grown_at}
    (folder / "1-0.json").write_text(json.dumps({**fields, "report": early.to_dict()}))
    text = " ".join(run_cli("last").stdout.split())
    for part in ("Peak 900 MiB", "last counted at 40.0 MiB", "at least --mem=1152M"):
        assert part in text
    assert ("860 MiB a a.py:7" in text) == bool(grown_at)


def test_a_live_process_is_no_death_and_a_clean_exit_leaves_nothing(folder):
    outcome = run_python(
        """
        import os, subprocess, sys
        with memguard.guard():
            assert os.listdir(os.environ["XDG_STATE_HOME"] + "/memguard")
            subprocess.run([sys.executable, "-m", "memguard", "last"])
        memguard.guard().__enter__()
        """
    )
    assert "No guarded process" in outcome.stdout
    assert not os.listdir(folder)


def test_version_1_records_open_and_only_twenty_are_kept(folder):
    folder.mkdir()
    fields = {"version": 1, "used": 5, "host": "h", "command": "c", "budget": 9, "location": None}
    for pid in range(30):
        (folder / f"{pid}-0.json").write_text(json.dumps({**fields, "pid": pid}))
        os.utime(folder / f"{pid}-0.json", (pid, pid))
    (folder / "99-0.json").write_text("{broken")
    run_python("with memguard.guard(): pass")
    found = json.loads(run_cli("last", "--json").stdout)
    assert [record["pid"] for record in found["records"]] == list(range(29, 9, -1))


def test_a_folder_that_cannot_be_made_or_a_full_disk_is_no_failure(folder):
    folder.write_text("a file in the way")
    run_python("with memguard.guard(): pass")
    folder.unlink()
    run_python(
        "import resource, time; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
        "with memguard.guard(): held = b'x' * (9 * MIB); time.sleep(0.2)"
    )
