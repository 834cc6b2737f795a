"""Sees a build stopped, finishes it with no edit by spilling to disk, and forecasts it."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from sample_text import example_inputs
from tokenizers import ByteLevelBPETokenizer
from transformers import PreTrainedTokenizerFast

JOB = ["line_by_line.py", "news.txt", "tokenizer"]


def show(title: str, arguments: list[str], folder: Path) -> int:
    """Prints a memguard command and runs it on the job. Returns its exit status."""
    typed = shlex.join(["memguard", *arguments, "--", "python", *JOB])
    print(f"\n{title}\n\n$ {typed}", flush=True)
    command = [sys.executable, "-m", "memguard", *arguments, "--", sys.executable, *JOB]
    return subprocess.run(command, cwd=folder, stderr=subprocess.STDOUT).returncode


with example_inputs(__doc__, "300MB") as (path, budget, scratch):
    folder = scratch / "job"
    folder.mkdir()
    shutil.copy(path, folder / "news.txt")
    shutil.copy(Path(__file__).parent / "spilled" / JOB[0], folder)
    trained = ByteLevelBPETokenizer()  # so that nothing is downloaded
    trained.train([str(path)], vocab_size=4000, show_progress=False)
    PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer).save_pretrained(folder / JOB[2])

    within = ["--budget", budget]
    show("1. The job does not fit. See where it grows.", ["run", *within], folder)
    status = show("2. Finish it, with no edit.", ["run", "--spill", *within], folder)
    show("3. Next time, ask before you run it.", ["estimate", "news.txt", *within], folder)
    sys.exit(status)
