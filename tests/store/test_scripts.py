"""`memguard map prep.py:rows` runs what the function needs of a script, and never its job."""

from support import run_cli, run_python

ROWS = "def rows(lines): return [{'n': int(line) * TIMES} for line in lines]\n"
PLAIN = "TIMES = 3\n" + ROWS
MAIN = "if __name__ == '__main__':\n    open('kept', 'w')\n"
WORKING = [
    PLAIN + "dataset = rows(open('in.txt'))",
    PLAIN + "with open('kept', 'w') as f:\n    f.write(str(rows(open('in.txt'))))",
    PLAIN + "out = open('kept', 'w')\nfor row in rows(open('in.txt')): print(row, file=out)",
    "import pyarrow as pa\nout = pa.OSFile('kept', 'w')\nlines = open('absent').read()\n" + PLAIN,
    "import sys\n" + PLAIN + "def main(): open('kept', 'w'), rows([])\nsys.exit(main())",
    PLAIN + "def old_job(): open('kept', 'w')\nprint('starting')\nold_job()",
    "import os\n" + PLAIN + "rows([])\nos.remove('kept')",
    "import gc\ngc.collect()\n" + PLAIN + MAIN,
    "from __future__ import annotations\ndef rows(lines: Absent): return [{'n': 3}]",
    "import random, os\nrandom.seed(0)\nos.environ['T'] = '3'\nTIMES = int(os.getenv('T'))\n"
    + ROWS,
    ROWS + "def setup():\n    global TIMES\n    TIMES = 3\nsetup()\nrows([])",
    ROWS + "with open('in.txt') as f: TIMES = 2 + len(f.readlines())\n"
    "with open('kept', 'w') as f: f.write(str(rows([])))",
    "import argparse\nparser = argparse.ArgumentParser()\n"
    "parser.add_argument('--times', default=2)\n"
    "settings = vars(parser.parse_args())\n"
    + ROWS.replace("TIMES", "settings['times']")
    + "same = settings\nsame['times'] += 1\nrows([])",
    "TIMES = int('3')\nprint('times', TIMES, len(str(TIMES)))\n" + ROWS,
    "import random\nrandom.seed(1)\nfirst = random.random()\nTIMES = int(4 * random.random())\n"
    + ROWS,
    "class Base: pass\nclass Three(Base): n = 3\n"
    + ROWS.replace("TIMES", "Base.__subclasses__()[0].n"),
    "def three(): return 3\n" + ROWS.replace("TIMES", "globals().get('thr' + 'ee', int)()"),
    "import decimal\ncontext = decimal.getcontext()\ncontext.prec = 3\n"
    + ROWS.replace("TIMES", "decimal.getcontext().prec"),
    "TIMES = int('3')\n" + ROWS + "lines = open('absent').readlines()\nrows(lines)",
]
REFUSED = [
    ROWS + "if __name__ == '__main__':\n    TIMES = 3",
    "import os\nos.remove('kept')\n" + PLAIN,
    "import os\nos.remove('kept')\n" + PLAIN + MAIN,
    "import subprocess\nsubprocess.run(['rm', 'kept'])\n" + PLAIN + MAIN,
    "import pandas\npandas.DataFrame().to_csv('kept')\n" + PLAIN + MAIN,
    "import other\n" + PLAIN,
    "try: TIMES = open('kept', 'w').write('abc')\nexcept Exception: TIMES = 3\n" + ROWS,
    PLAIN + "rows([])\nTIMES = 4\nrows([])",
    "def fill(found): found.append(3)\nfound = []\ncount = fill(found)\n"
    + ROWS.replace("TIMES", "found[0]"),
    "import sys\nTIMES = sys.exit()\n" + ROWS,
    "import pyarrow as pa\nout = pa.OSFile('kept', 'w')\nTIMES = int('3')\n" + ROWS,
    "import decimal\ndef set_up(): decimal.getcontext().prec = 5\nset_up()\n" + PLAIN,
    "class Base: pass\n" + ROWS.replace("TIMES", "len(Base.__subclasses__())") + "rows([])\n"
    "class Late(Base): pass",
]
LOAD = """
import os, sys
from memguard._store.loading import load_function
found = []
for number in range(int(sys.argv[1])):
    for name in (f"prep{number}.py", f"module{number}"):
        try: found.append(load_function(f"{name}:rows", None)(["1"]))
        except memguard.InputError as error: found.append(str(error))
        assert os.path.exists("kept") and open("kept").read() == "real", name
report(found=found)
"""


def test_a_script_gives_its_function_or_is_refused_and_changes_no_file(tmp_path):
    (tmp_path / "kept").write_text("real")
    (tmp_path / "in.txt").write_text("1\n")
    (tmp_path / "other.py").write_text("open('kept', 'w')")
    for number, script in enumerate(scripts := WORKING + REFUSED):
        for stem in ("prep", "module"):
            (tmp_path / f"{stem}{number}.py").write_text(script)
    found = run_python(LOAD, len(scripts), cwd=tmp_path).facts["found"]
    for script, *results in zip(scripts, found[::2], found[1::2], strict=True):
        for result in results:
            assert result == [{"n": 3}] if script in WORKING else "__main__" in result, script


def test_the_command(tmp_path):
    import datasets

    (tmp_path / "in.txt").write_text("1\n2\n")
    words = ["map", "prep.py:rows", "in.txt", "--out", "out", "--budget", "400MB"]
    (tmp_path / "prep.py").write_text(WORKING[1])
    outcome = run_cli(*words, cwd=tmp_path)
    assert "prep.py is run without its own job, at line 3" in outcome.stderr
    assert datasets.load_from_disk(str(tmp_path / "out"))[:]["n"] == [3, 6]
    (tmp_path / "prep.py").write_text("TIMES = len([b'x' * 2**20 for _ in range(900)])\n" + ROWS)
    outcome = run_cli(*words, cwd=tmp_path)
    assert (outcome.status, "does not fit even as it is loaded" in outcome.stderr) == (3, True)
