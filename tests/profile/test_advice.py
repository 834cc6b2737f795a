"""Each stop says what was measured. Its step, followed to the letter, gives the plain job's output
under the same budget."""

import json
import re
import shlex
import sys
from textwrap import dedent
from typing import NamedTuple

import pytest
from support import TOKENIZER, run_cli, run_command, run_python

pytestmark = pytest.mark.native


class Job(NamedTuple):
    code: str
    kind: str
    cause: str  # a pattern
    step: str = ""  # a part of it
    edit: tuple[str, str] = ("", "")  # what the step asks for
    budget: str = "120MB"


LIBRARY = """
_cache = {}
def extract(page):
    _cache[page] = bytes([page % 256]) * (1 << 20)
    return f"page {page}"
"""

EDITED = {
    "slices": Job(
        """
        import numpy as np
        kept = []
        for n in range(100):
            tokens = np.full((256, 1024), n)
            kept.append(tokens[0])
        print(sum(each.sum() for each in kept))
        """,
        "pinned_by_slices",
        r"`kept` \(list of \d+\) holds .* slices",
        ".copy()",
        ("tokens[0]", "tokens[0].copy()"),
    ),
    "cache": Job(
        """
        import functools
        @functools.lru_cache(maxsize=None)
        def embed(n): return bytes([n % 256]) * 100_000
        print(sum(embed(n)[0] for n in range(2000)))
        """,
        "piling_up",
        "The cache of `embed`",
        "lru_cache(maxsize=32)",
        ("maxsize=None", "maxsize=32"),
    ),
    "workers": Job(
        """
        import multiprocessing, time
        def work(n):
            block = bytes([n]) * (50 << 20)
            time.sleep(0.3)
            return block[0]
        with multiprocessing.get_context("fork").Pool(4) as pool: print(pool.map(work, range(4)))
        """,
        "workers",
        r"[2-4] child processes",
        "start fewer",
        ("Pool(4)", "Pool(1)"),
    ),
    "copied_pages": Job(
        """
        import multiprocessing, time, numpy as np
        class Paths:
            def __init__(self): self.items = [f"{n:09}.jpg" for n in range(800_000)]
        data = Paths()
        def read(_):
            total = sum(len(data.items[at]) for at in range(0, 800_000, 20))
            time.sleep(0.5)
            return total
        with multiprocessing.get_context("fork").Pool(4) as pool: print(pool.map(read, range(4)))
        """,
        "copied_pages",
        "Forked workers hold",
        "such as `data`, in NumPy or Arrow",
        ('[f"{n:09}.jpg" for n in range(800_000)]', "np.full(800_000, b'000000000.jpg')"),
        "180MB",
    ),
    "autograd": Job(
        """
        import torch
        weights, losses = torch.ones(1 << 20, requires_grad=True), []
        for n in range(70):
            loss = (weights * n).relu().sum()
            losses.append(loss if n % 2 else loss.repeat(2))
        print([torch.as_tensor(each).sum().item() for each in losses])
        """,
        "autograd",
        r"`losses` \(list of \d+\) keep their autograd graphs",
        ".item()",
        ("loss if n % 2 else loss.repeat(2)", "loss.item() if n % 2 else loss.repeat(2).tolist()"),
        "330MB",
    ),
}

UNEDITED = {
    "library": Job(
        """
        import reader
        texts = []
        for page in range(200):
            texts.append(reader.extract(page))
        print(len(texts))
        """,
        "library",
        "is not in any variable .* calls to reader on line 4",
    ),
    "list": Job(
        """
        rows = []
        for batch in range(200):
            rows.append(b"batches" * 150_000)
        print(len(rows))
        """,
        "piling_up",
        r"^`rows` \(list of \d+\) holds",
    ),
    "unnamed": Job(
        "print(len(list(map(lambda n: bytes([n]) * (1 << 20), range(200)))))",
        "piling_up",
        "is not in any variable .* still being built",
    ),
    "replaced": Job(
        """
        import numpy as np
        for count in (45, 90):
            frames = np.stack([np.full(1 << 17, n) for n in range(count)])
        print(frames.sum())
        """,
        "piling_up",
        "is not in any variable .* still being built",
        budget="135MB",
    ),
    "memoized": Job(
        """
        import functools
        @functools.cache
        def rows(n): return bytes([rows(n - 1)[0] + rows(n - 2)[0] & 255 if n > 1 else 1]) * 10**6
        print([rows(n)[0] for n in range(200)][-1])
        """,
        "piling_up",
        "The cache of `rows`",
    ),
    "allocation": Job("print(len(b'x' * (300 << 20)))", "large_request", "allocation of 300 MiB"),
    "child": Job(
        """
        import subprocess
        read = "dd if=/dev/zero bs=200M count=1 iflag=fullblock status=none"
        subprocess.run(f"{read} | wc -c", shell=True)
        """,
        "workers",
        "^Child processes took",
    ),
}


def stop_of(job, folder):
    """The stopped run, its report, and what the job prints without memguard."""
    (folder / "site-packages").mkdir()
    (folder / "site-packages/reader.py").write_text(LIBRARY)
    (folder / "prep.py").write_text(dedent(job.code).lstrip())
    stopped = run(job, folder, "--report", "r.json")
    report = json.loads((folder / "r.json").read_text())
    assert (stopped.status, report["kind"]) == (125, job.kind), stopped.stderr
    assert re.search(job.cause, report["advice"][0]), stopped.stderr
    env = {"PYTHONPATH": folder / "site-packages"}
    return stopped, report, run_command([sys.executable, "prep.py"], cwd=folder, env=env).stdout


def run(job, folder, *options):
    command = ["run", "--budget", job.budget, *options, "--", sys.executable, "prep.py"]
    return run_cli(*command, cwd=folder, env={"PYTHONPATH": folder / "site-packages"})


def pasted(stderr, start):
    [command] = [line for line in stderr.splitlines() if line.startswith(f"  {start}")]
    return command.strip()


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "autograd")) for name in EDITED]
)
def test_an_edit_that_is_advised_finishes_the_job(name, tmp_path):
    job = EDITED[name]
    _, report, expected = stop_of(job, tmp_path)
    assert job.step in report["advice"][1]
    (tmp_path / "prep.py").write_text(dedent(job.code).replace(*job.edit))
    mended = run(job, tmp_path)
    assert (mended.status, mended.stdout) == (0, expected), mended.stderr


@pytest.mark.parametrize("job", UNEDITED.values(), ids=UNEDITED)
def test_with_no_remedy_known_the_printed_command_finishes_the_job(job, tmp_path):
    stopped, report, expected = stop_of(job, tmp_path)
    assert report["advice"][1].startswith("To finish without editing the job")
    assert "prep.py" not in "".join(report["advice"]), "a saved report has no command line"
    command = shlex.split(pasted(stopped.stderr, "memguard run --spill"))[1:]
    spilled = run_cli(*command, cwd=tmp_path, env={"PYTHONPATH": tmp_path / "site-packages"})
    assert (spilled.status, spilled.stdout) == (0, expected), spilled.stderr


def test_isolated_and_a_guard_name_their_own_options():
    code = """
        def build(): return len([bytes([n]) * MIB for n in range(200)])
        try: memguard.isolated(build, budget="120MB")
        except memguard.BudgetExceeded as error: report(text=str(error))
        report(result=memguard.isolated(build, budget="120MB", spill=True))
        try:
            with memguard.guard("120MB"): build()
        except memguard.BudgetExceeded as error: report(guards=str(error))
        with memguard.guard("120MB", spill=True): report(guarded=build())
    """
    facts = run_python(code).facts
    assert facts["text"].endswith("add spill=True to isolated()") and facts["result"] == 200
    assert facts["guards"].endswith("add spill=True to guard()") and facts["guarded"] == 200


def test_a_block_that_is_run_again_blames_the_variable_that_it_fills_anew():
    code = """
        for _ in range(2):
            try:
                with memguard.guard("120MB"):
                    pile, sizes = [], [1, 2, 3]
                    while True: pile.append(b"x" * MIB); sizes[0] += 1
            except memguard.BudgetExceeded as error: report(cause=error.report.advice[0])
            del pile[-20:]
    """
    assert run_python(code).facts["cause"].startswith("`pile` (list of ")


def test_a_guard_sees_that_workers_copy_pages():
    job = dedent(EDITED["copied_pages"].code).strip().splitlines()
    code = "\n".join([*job[:-1], "try:", " with memguard.guard('180MB'):", f"  {job[-1]}"])
    code += "\nexcept memguard.BudgetExceeded as error: report(advice=error.report.advice)"
    assert EDITED["copied_pages"].step in run_python(code).facts["advice"][1]


def test_what_was_held_before_is_named_and_deleting_it_finishes_the_block():
    code = """
        def work():
            with memguard.guard(budget): return len(b"y" * (30 * MIB))
        before = b"x" * (150 * MIB)
        with memguard.guard() as g: pass
        budget = g.used + 20 * MIB
        try: work()
        except memguard.BudgetExceeded as error:
            report(kind=error.report.kind)
            exec(error.report.advice[1].partition(": ")[2])
        report(result=work() // MIB)
    """
    assert run_python(code).facts == {"kind": "held_from_before", "result": 30}


TOKENIZING = f"""
import os, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained({TOKENIZER!r})
def main(folder, length):
    with open(os.path.join(folder, "my news.txt")) as file:
        lines = file.read().splitlines()
    return tokenizer(lines, truncation=True, max_length=length)["input_ids"]
"""


@pytest.mark.slow
def test_one_tokenizer_call_on_a_file_gets_its_command(tmp_path):
    """It needs `import transformers, datasets`."""
    lines = (f"{n} is a number, and {n * n} is its square. " * 4 for n in range(50_000))
    (tmp_path / "my news.txt").write_text("\n".join(lines))
    (tmp_path / "prep.py").write_text(TOKENIZING + "main('.', 48)")
    stopped = run(Job("", "", "", budget="700MB"), tmp_path)
    assert stopped.status == 125 and "will differ" not in stopped.stderr
    command = shlex.split(pasted(stopped.stderr, "memguard tokenize"))
    assert command[2:7] == ["./my news.txt", "--tokenizer", TOKENIZER, "--block-size", "48"]
    assert command[-2:] == ["--budget", "700MB"]
    assert run_cli(*command[1:], cwd=tmp_path).status == 0
    check = f"""
import datasets, memguard
{pasted(stopped.stderr, "ds = ")}
try:
    with memguard.guard("+100MB"): main('.', 48)
except memguard.BudgetExceeded as error: print(error)
some = open("my news.txt").read().splitlines()[::99]
assert len(ds) == 50_000
assert ds[::99]["input_ids"] == tokenizer(some, truncation=True, max_length=48)["input_ids"]
"""
    checked = run_command([sys.executable, "-c", TOKENIZING + check], cwd=tmp_path)
    assert checked.status == 0, checked.stderr
    assert shlex.split(pasted(checked.stdout, "memguard tokenize")) == command[:-2]


@pytest.mark.parametrize(
    ("texts", "is_exact"),
    [
        (lambda lines: lines, True),
        (lambda lines: [line + "\n" for line in lines], False),
        (lambda lines: [line.upper() for line in lines], None),
        (lambda lines: lines[:1500], None),
        (lambda lines: lines[1::2], None),
        (lambda lines: lines[:1500] + lines[1501:], None),
        (lambda lines: [line.replace("1500", "***") for line in lines], None),
        (lambda lines: [*lines, "one more"], None),
    ],
)
def test_texts_that_are_not_the_files_lines_get_no_command(tmp_path, texts, is_exact):
    from memguard._profile.tokenizer_call import _compare

    lines = [f"line {n}" for n in range(2000)]
    (tmp_path / "a.txt").write_text("\n".join(lines) + "\n")
    assert _compare(texts(lines), str(tmp_path / "a.txt")) is is_exact
