import re
import sys

import nbclient
import nbformat
import pytest
from support import ROOT, run_command

EXAMPLES = ROOT / "examples"
# A user's transformers may well have no torch, which takes most of the time of each start.
HIDE_TORCH = """
import os, sys
if not os.environ.pop("THIS_PROCESS_NEEDS_TORCH", ""):
    sys.modules["torch"] = None
"""


@pytest.mark.slow
@pytest.mark.native
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("demo.py --mib 3 --budget 170MB", "was stopped.*examples, whose.*on disk.*exceeds"),
        ("line_by_line.py --mib 4 --budget +120MB", "exceeds.*not help.*Stopped.*Finished.*Step 3"),
        ("offsets.py --gib 4.1", "Finding.*OverflowError.*Finished"),
        ("bpe_training.py --mib 4", "no pre-tokenizer.*Stopped.*Finished"),
        ("shuffle_buffer.py --count 800000 --budget +60MB", "exceeds.*Stopped.*Finished"),
        ("padding.py --mib 1", "placeholder.*Stopped.*Finished"),
    ],
    ids=lambda text: text.partition(".py")[0] if ".py" in text else "",
)
def test_an_example_runs(command, expected, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HIDE_TORCH)
    env = {"PYTHONPATH": tmp_path, "THIS_PROCESS_NEEDS_TORCH": "1" if "Step" in expected else ""}
    outcome = run_command([sys.executable, *command.split()], cwd=EXAMPLES, env=env, timeout_s=280)
    assert outcome.status == 0, outcome.stderr[-3000:]
    assert re.search(expected, " ".join(outcome.stdout.split())), outcome.stdout


@pytest.mark.native
@pytest.mark.slow
def test_the_tour_notebook():
    notebook = nbformat.read(EXAMPLES / "tour.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": EXAMPLES}}).execute()
    outputs = str([cell.get("outputs") for cell in notebook.cells])
    assert re.search("BudgetExceeded.*on disk.*exceeds.*finished with batch_size.*in use", outputs)
