"""`memguard map prep.py:rows` runs what the function needs of a script, and never its job."""

import socket

from support import run_cli, run_python

ROWS = "def rows(lines): return [{'n': int(line) * TIMES} for line in lines]\n"
PLAIN = "TIMES = 3\n" + ROWS
MAIN = "if __name__ == '__main__':\n    open('kept', 'w')\n"
ODD = "import pyarrow as pa\nsink = getattr(pa, 'OSFile')('kept', 'wb'[:1])\n"
WORKING = [
    PLAIN + "dataset = rows(open('in.txt'))",
    PLAIN + "with open('kept', 'w') as f:\n    f.write(str(rows(open('in.txt'))))",
    PLAIN + "out = open('kept', 'w')\nfor row in rows(open('in.txt')): print(row, file=out)",
    PLAIN + "lines = open('absent').read().splitlines()\nrows(lines)",
    "import sys\n" + PLAIN + "def main(): open('kept', 'w'), rows([])\nsys.exit(main())",
    "import os\n" + PLAIN + "rows([])\nos.remove('kept')",
    "from __future__ import annotations\ndef rows(lines: Absent): return [{'n': 3}]",
    # Any call may bear on the function, wherever it stands.
    "import os, random\nrandom.seed(1)\nfirst = random.random()\n"
    "class Base: pass\nclass Three(Base): n = int(4 * random.random())\n"
    + ROWS.replace("TIMES", "Base.__subclasses__()[0].n * int(os.environ.pop('ONE'))")
    + "unused = os.environ.setdefault('ONE', '1')",
    # Logs, folders, temporary files and a database that is only read are no job.
    "import logging, os, sqlite3, tempfile\nlogging.basicConfig(filename='a.log', force=True)\n"
    "logging.warning('hi')\nos.makedirs('made/here')\nos.write(tempfile.mkstemp()[0], b'a')\n"
    "open('kept', 'a')\nos.listdir()\n" + PLAIN,
    "import socket\ntry: socket.create_connection(('127.0.0.1', PORT))\nexcept OSError: pass\n"
    "open('new', 'w').write('a')\n" + PLAIN + MAIN,
]
REFUSED = [
    ROWS + "if __name__ == '__main__':\n    TIMES = 3",
    PLAIN + "rows([])\nTIMES = 4\nrows([])",
    "import os\n" + PLAIN + "rows([])\nunused = os.environ.setdefault('ONE', '1')\n" + MAIN,
    "class Base: pass\n" + ROWS.replace("TIMES", "len(Base.__subclasses__())") + "rows([])\n"
    "class Late(Base): pass",
    ODD + PLAIN + "sink.write(bytes(rows([])))",
    "import subprocess\nsubprocess.run(['mv', 'kept', 'moved'])\n" + PLAIN + MAIN,
    "import other\n" + PLAIN,
    PLAIN + "def old_job(): open('result', 'w').write('a')\nold_job()",
    "import socket\nsocket.create_connection(('127.0.0.1', PORT))\n" + PLAIN,
    "import sys\nTIMES = sys.exit()\n" + ROWS,
]
LOAD = """
import os, sys
from memguard._cli import dry_run
from memguard._store.loading import load_function
if sys.argv[1] == "untraced": dry_run.why_not_traced = lambda: "not here"
found = []
for name in sys.argv[2:]:
    try: found.append(load_function(f"{name}:rows", None, dry_run.check_script)(["1"]))
    except memguard.InputError as error: found.append(str(error))
    assert open("kept").read() == "real" and not os.path.exists("result"), name
report(found=found)
"""


def loaded(scripts, folder, way="traced"):
    """Every other one is named as a module."""
    (folder / "kept").write_text("real")
    (folder / "other.py").write_text("open('kept', 'w')")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for number, script in enumerate(scripts):
            port = str(server.getsockname()[1])
            (folder / f"prep{number}.py").write_text(script.replace("PORT", port))
        names = [f"prep{number}{'.py' * (number % 2)}" for number in range(len(scripts))]
        return run_python(LOAD, way, *names, cwd=folder).facts["found"]


def test_a_script_gives_its_function_or_is_refused_and_changes_no_file(tmp_path):
    for script, found in zip(WORKING + REFUSED, loaded(WORKING + REFUSED, tmp_path), strict=True):
        assert found == [{"n": 3}] if script in WORKING else "__main__" in found, (script, found)


def test_where_no_trial_can_run_a_script_with_calls_needs_its_main_block(tmp_path):
    calling = "int('1')\n" + PLAIN
    scripts = [PLAIN, calling + MAIN, calling, "open('kept', 'w')\n" + PLAIN + MAIN]
    plain, with_main, without, writing = loaded(scripts, tmp_path, "untraced")
    assert plain == with_main == [{"n": 3}]
    assert "__main__" in without and "would change kept" in writing


def test_the_command(tmp_path):
    import datasets

    (tmp_path / "in.txt").write_text("1\n2\n")
    words = ["map", "prep.py:rows", "in.txt", "--out", "out", "--budget", "400MB"]
    (tmp_path / "prep.py").write_text(WORKING[1])
    outcome = run_cli(*words, cwd=tmp_path)
    assert "prep.py is run up to line 3, where its job starts" in outcome.stderr
    assert datasets.load_from_disk(str(tmp_path / "out"))[:]["n"] == [3, 6]
    (tmp_path / "prep.py").write_text("TIMES = len([b'x' * 2**20 for _ in range(900)])\n" + ROWS)
    outcome = run_cli(*words, cwd=tmp_path)
    assert (outcome.status, "does not fit even as it is loaded" in outcome.stderr) == (3, True)
