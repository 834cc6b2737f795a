"""`memguard profile` and `run --report`, on programs that know nothing of memguard."""

import json
import sys
import textwrap

import pytest
from support import MIB, run_cli, run_command

import memguard


def profile(folder, code, *options, status=0, name="prep.py", shell=False, **more):
    (folder / name).write_text(textwrap.dedent(code).lstrip(), encoding="utf-8")
    command = ["sh", "-c", f"{sys.executable} {name}; :"] if shell else [sys.executable, name]
    outcome = run_cli(*options, "--report", "r.json", "--", *command, cwd=folder, **more)
    assert outcome.status == status, outcome.stderr
    return json.loads((folder / "r.json").read_text()), outcome


def near(mib):
    return pytest.approx(mib * MIB, rel=0.15)


@pytest.mark.native
def test_a_script_gets_its_lines_variables_and_limit(tmp_path):
    code = """
        def main():
            raw = b"x" * (30 << 20)
            packed = []
            for n in range(120):
                packed.append(raw[: 1 << 20])
            print("done")
        main()
    """
    found, outcome = profile(tmp_path, code, "profile", name="prép 数.py")
    assert [(e["number"], e["bytes"]) for e in found["lines"][:2]] == [
        (5, near(120)),
        (2, near(30)),
    ]
    assert found["location"].endswith("prép 数.py:5")
    assert (found["variables"][0]["name"], found["workers"]) == ("packed", 0)
    assert found["peak"] == near(160) and found["suggested_limit"] == 384 * MIB
    assert outcome.stdout == "done\n"
    for part in (".py:5; `packed` holds most of it", "packed.append(", "--mem=384M", "384Mi"):
        assert part in outcome.stderr


@pytest.mark.native
def test_a_kill_inside_native_code_has_the_line_and_the_variables(tmp_path):
    code = """
        import ctypes, mmap
        def main():
            table = b"x" * (50 << 20)
            pages = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)
            address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(pages)))
            ctypes.PyDLL(None).memset(address, 1, 1 << 30)
        main()
    """
    found, outcome = profile(tmp_path, code, "run", "--budget", "250MB", status=125)
    assert (found["kind"], found["stopped"]) == ("native_call", True)
    assert [each["number"] for each in found["lines"][:2]] == [6, 3]
    assert [(each["name"], each["bytes"]) for each in found["variables"]] == [("table", near(50))]
    assert "line 6: ctypes.PyDLL" in outcome.stderr and "`table`" in outcome.stderr


@pytest.mark.native
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_are_apart_from_the_main_process(tmp_path, method):
    code = f"""
        import multiprocessing, time
        def work(barrier):
            rows = [b"x" * (1 << 20) for _ in range(60)]
            barrier.wait(); time.sleep(0.5)
        if __name__ == "__main__":
            own = b"y" * (40 << 20)
            context = multiprocessing.get_context({method!r})
            barrier = context.Barrier(2)
            workers = [context.Process(target=work, args=(barrier,)) for _ in range(2)]
            for worker in workers: worker.start()
            for worker in workers: worker.join()
    """
    found, _ = profile(tmp_path, code, "profile", shell=method == "spawn")
    lines = [(each["number"], each["bytes"], each["workers"]) for each in found["lines"][:2]]
    assert lines == [(3, near(120), 2), (6, near(40), 0)]
    assert {each["name"]: each["workers"] for each in found["variables"]} == {"rows": 2, "own": 0}
    assert 115 * MIB < found["workers"] < 180 * MIB


@pytest.mark.native
def test_a_function_that_joblib_has_copied_keeps_its_file(tmp_path):
    code = """
        import time
        from joblib.externals import loky
        def work():
            block = b"x" * (90 << 20)
            time.sleep(0.3)
        loky.get_reusable_executor(1).submit(work).result()
    """
    top = profile(tmp_path, code, "run")[0]["lines"][0]
    assert (top["file"], top["text"]) == (str(tmp_path / "prep.py"), 'block = b"x" * (90 << 20)')


@pytest.mark.native
def test_what_a_pool_of_threads_takes_goes_to_their_line(tmp_path):
    code = """
        import concurrent.futures, time
        def work(_):
            time.sleep(0.02)
            return b"x" * (3 << 20)
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            results = list(pool.map(work, range(40)))
    """
    top = profile(tmp_path, code, "run")[0]["lines"][0]
    assert (top["number"], top["bytes"]) == (4, near(120))


@pytest.mark.native
def test_a_native_object_has_the_bytes_of_the_line_that_made_it(tmp_path):
    code = """
        import sqlite3
        rows = "WITH n(i) AS (VALUES(1) UNION ALL SELECT i + 1 FROM n LIMIT 20000) SELECT"
        db = sqlite3.connect(":memory:").execute(f"CREATE TABLE t AS {rows} zeroblob(4000) FROM n")
        labels = b"x" * (20 << 20)
    """
    found, outcome = profile(tmp_path, code, "profile")
    assert [(e["name"], e["bytes"]) for e in found["variables"]] == [
        ("db", near(80)),
        ("labels", near(20)),
    ]
    assert "at prep.py:4; `db` holds most of it, from prep.py:3" in outcome.stderr


@pytest.mark.native
@pytest.mark.parametrize(("size", "pause_s"), [(1 << 20, 0.004), (300_000, 0.002)])
def test_a_line_that_sleeps_gets_none_of_its_neighbours_growth(tmp_path, size, pause_s):
    code = f"""
        import time
        pile = []
        for _ in range((150 << 20) // {size}):
            pile.append(b"x" * {size})
            time.sleep({pause_s})
    """
    top = profile(tmp_path, code, "run")[0]["lines"][0]
    assert (top["number"], top["bytes"]) == (4, near(150))


TOOL = """\
import dataclasses, runpy, sys, time, helper
@dataclasses.dataclass
class Row:
    text: bytes = dataclasses.field(default_factory=helper.make)
def main():
    if sys.argv[1:]: return runpy.run_path(sys.argv[1]) and None
    rows = [Row() for _ in range(40)]
    time.sleep(0.1)
"""
LAUNCHER = """\
import sys
from tool.cli import main
if __name__ == '__main__':
    sys.exit(main())
"""


@pytest.mark.native
@pytest.mark.parametrize("start", ["-m tool", "-mtool", "bin/tool", "bin/tool own.py"])
def test_an_installed_program_has_its_own_lines_unless_it_runs_the_users(tmp_path, start):
    files = {
        "site-packages/helper.py": "def make(): return b'x' * (2 << 20)",
        "site-packages/tool/__init__.py": "import helper\ndef make(): return helper.make()",
        "site-packages/tool/cli.py": TOOL,
        "site-packages/tool/__main__.py": LAUNCHER,
        "bin/tool": LAUNCHER,
        "own.py": "import tool; rows = []\nfor _ in range(40): rows.append(tool.make())",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    command = ["run", "--report", "r.json", "--", sys.executable, *start.split()]
    outcome = run_cli(*command, cwd=tmp_path, env={"PYTHONPATH": tmp_path / "site-packages"})
    assert outcome.status == 0, outcome.stderr
    found = json.loads((tmp_path / "r.json").read_text())
    top = found["lines"][0]
    assert f"{top['file']}:{top['number']}".endswith("own.py:2" if "own" in start else "cli.py:7")
    assert (top["bytes"], top["library"]) == (near(80), "helper")
    assert found["variables"][0]["name"] == "rows"


def test_a_program_that_fails_gets_a_lower_bound_and_inline_code_its_text():
    code = "import time\nrows = b'x' * (60 << 20); time.sleep(0.2)\nraise SystemExit(3)"
    outcome = run_cli("profile", "--", sys.executable, "-u", "-c", code)
    assert outcome.status == 3
    assert "Ask for at least" in outcome.stderr and "rows = b'x'" in outcome.stderr


@pytest.mark.parametrize(
    ("program", "status", "fix"),
    [
        ("prep.py", 127, "Write `python prep.py`"),
        ("./prep.sh", 126, "`chmod +x ./prep.sh`"),
        ("prep", 127, "Write `./prep`"),
        ("python prep.py", 127, "`sh -c 'python prep.py'`"),
    ],
)
def test_a_command_that_cannot_start_gets_the_fix(tmp_path, program, status, fix):
    for name, mode in {"prep.py": 0o644, "prep.sh": 0o644, "prep": 0o755}.items():
        (tmp_path / name).touch(mode)
    outcome = run_cli("profile", program, cwd=tmp_path)
    assert (outcome.status, fix in outcome.stderr) == (status, True), outcome.stderr


def test_only_a_report_is_written_over(tmp_path):
    (tmp_path / "data.json").write_text('{"schema": 1}')
    memguard.Report(MIB).save(tmp_path / "r.json")
    memguard.Report(MIB).save(tmp_path / "r.html")
    for name, status in {"data.json": 2, "r.json": 0, "r.html": 0}.items():
        before = (tmp_path / name).read_bytes()
        assert run_cli("run", "--report", name, "true", cwd=tmp_path).status == status
        assert ((tmp_path / name).read_bytes() == before) == bool(status)


def test_profiling_loads_no_slow_module():
    outcome = run_command([sys.executable, "-X", "importtime", "-m", "memguard", "profile", "true"])
    loaded = {line.rpartition("| ")[2].strip() for line in outcome.stderr.splitlines()}
    assert "memguard._display.report" in loaded
    assert not loaded & {"rich", "psutil", "tempfile", "dataclasses", "memguard._guard"}


def test_without_the_core_a_thread_finds_the_lines(tmp_path):
    code = """
        import time
        rows = []
        for _ in range(40): rows.append(b"x" * (2 << 20)); time.sleep(0.01)
    """
    found, _ = profile(tmp_path, code, "run", env={"MEMGUARD_NO_CORE": "1"})
    assert (found["lines"][0]["number"], found["variables"][0]["name"]) == (3, "rows")


def test_any_other_command_gets_its_peak_and_timeline(tmp_path):
    command = "dd if=/dev/zero bs=64M count=1 status=none | (sleep 0.6; cat >/dev/null); exit 7"
    outcome = run_cli("profile", "--report", "r.html", "--", "sh", "-c", command, cwd=tmp_path)
    assert outcome.status == 7 and "Peak 6" in outcome.stderr
    assert "<polyline" in (tmp_path / "r.html").read_text("utf-8")


def test_a_profiled_program_sees_no_difference(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("mark = 'theirs'")
    code = """
        import os, sys, sitecustomize
        print(sorted(os.environ.items()), sys.path, sitecustomize.mark, os.listdir("/proc/self/fd"))
        print([name for name in ("re", "typing", "json", "threading") if name in sys.modules])
        os._exit(0) if not os.fork() else os.wait()
    """
    command = [sys.executable, "-u", "-W", "always", "-c", textwrap.dedent(code)]
    env = {"PYTHONPATH": tmp_path / "site"}
    plain, profiled = run_command(command, env=env), run_cli("run", "--", *command, env=env)
    assert (profiled.stdout, profiled.stderr) == (plain.stdout, plain.stderr)


@pytest.mark.native
def test_a_guard_works_in_a_profiled_program_and_profiling_goes_on(tmp_path):
    code = """
        import memguard
        try:
            with memguard.guard("+30MB"): [0] * 10**9
        except memguard.BudgetExceeded as error: print(error.report.kind)
        after = b"x" * (80 << 20)
    """
    found, outcome = profile(tmp_path, code, "run")
    assert (outcome.stdout, found["lines"][0]["number"]) == ("large_request\n", 5)


@pytest.mark.parametrize("path", ["r.txt", "missing/r.json"])
def test_an_unwritable_report_fails_before_the_run(tmp_path, path):
    outcome = run_cli("profile", "--report", path, "--", "touch", "ran", cwd=tmp_path)
    assert (outcome.status, path in outcome.stderr, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.native
def test_an_isolated_call_has_a_report():
    def build():
        rows = []
        while True:
            rows.append(b"x" * MIB)

    with pytest.raises(memguard.BudgetExceeded, match=r"`rows` \(list of \d+\) holds") as caught:
        memguard.isolated(build, budget="+100MB")
    assert caught.value.report.lines[0].text == 'rows.append(b"x" * MIB)'
