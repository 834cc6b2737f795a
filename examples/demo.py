"""Forecasts a build, sees it stopped, and finishes it with no edit, by spilling to disk."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from sample_text import story
from tokenizers import ByteLevelBPETokenizer
from transformers import PreTrainedTokenizerFast

JOB = ["line_by_line.py", "news.txt", "tokenizer"]


def show(title: str, arguments: list[str], folder: Path) -> int:
    print(
        f"\n{title}\n\n$ {shlex.join(['memguard', *arguments, '--', 'python', *JOB])}", flush=True
    )
    command = [sys.executable, "-m", "memguard", *arguments, "--", sys.executable, *JOB]
    return subprocess.run(command, cwd=folder, stderr=subprocess.STDOUT).returncode


with story(__doc__, "300MB") as (path, budget, scratch):
    folder = scratch / "job"
    folder.mkdir()
    shutil.copy(path, folder / "news.txt")
    shutil.copy(Path(__file__).parent / "spilled" / JOB[0], folder)
    trained = ByteLevelBPETokenizer()  # so that nothing is downloaded
    trained.train([str(path)], vocab_size=4000, show_progress=False)
    PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer).save_pretrained(folder / JOB[2])

    show("1. Will it fit?", ["estimate", "news.txt", "--budget", budget], folder)
    show("2. Run it anyway", ["run", "--budget", budget], folder)
    sys.exit(show("3. Finish it, with no edit", ["run", "--spill", "--budget", budget], folder))
