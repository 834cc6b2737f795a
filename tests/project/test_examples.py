import re
import sys

import nbclient
import nbformat
import pytest
from support import ROOT, run_command

EXAMPLES = ROOT / "examples"


@pytest.mark.native
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("demo.py --mib 4 --budget 200MB", "exceeds.*was stopped.*examples, whose.*on disk"),
        ("line_by_line.py --mib 4 --budget +120MB", "exceeds.*not help.*Stopped.*Finished.*Step 3"),
        ("offsets.py --gib 4.1", "Finding.*OverflowError.*Finished"),
        ("bpe_training.py --mib 4", "no pre-tokenizer.*Stopped.*Finished"),
        ("shuffle_buffer.py --count 800000 --budget +60MB", "exceeds.*Stopped.*Finished"),
        ("padding.py --mib 1", "placeholder.*Stopped.*Finished"),
    ],
)
def test_an_example_tells_its_story(command, expected):
    outcome = run_command([sys.executable, *command.split()], cwd=EXAMPLES, timeout_s=280)
    assert outcome.status == 0, outcome.stderr[-3000:]
    assert re.search(expected, " ".join(outcome.stdout.split())), outcome.stdout


def test_the_tour_notebook():
    notebook = nbformat.read(EXAMPLES / "tour.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": EXAMPLES}}).execute()
    outputs = str([cell.get("outputs") for cell in notebook.cells])
    assert re.search("exceeds.*BudgetExceeded.*finished with batch_size.*in use", outputs)
