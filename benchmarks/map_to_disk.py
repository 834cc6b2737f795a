"""`map_to_disk`: the examples' memory, memory as the data grows, and time beside `datasets.map`.

python benchmarks/map_to_disk.py [CORPUS] [examples] [flat] [time]    # by default all three
"""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from common import MIB, ROOT, corpora, repeated, support, table

import on_disk  # isort: skip

ENV = {"PYTHONPATH": ROOT / "tests"}
SCRIPT = """
import sys, on_disk
kind, name, share = sys.argv[1:]
rest = on_disk.load_script(kind, name)
report(bare=on_disk.used_bytes())
if kind == "on_disk": import memguard._store.build, memguard._store.map
report(imports=on_disk.used_bytes())
if float(share): on_disk.die_past(float(share))
rest()
"""
WORK = f"""
import os, shutil, sys, time, datasets, numpy as np, on_disk
import memguard._store.build, memguard._store.map
datasets.disable_progress_bars()
work, path, pair_count = sys.argv[1:]
if work == "tokens":
    import transformers
    tok = transformers.AutoTokenizer.from_pretrained({support.TOKENIZER!r})
def words(lines): return {{"words": [line.lower().split() for line in lines]}}
def tokens(lines): return dict(tok(lines, truncation=True, max_length=128))
def vectors(lines): return {{"v": [np.full(768, len(line), "float32") for line in lines]}}
def pictures(lines): return {{"v": [np.full((64, 64, 3), len(line), "float32") for line in lines]}}
function = globals()[work]
def ours(workers):
    return memguard.map_to_disk(function, path, out="out", workers=workers, progress=False)
def theirs(workers):
    rows, columns = datasets.Dataset.from_text(path, cache_dir="out"), ["text"]
    options = dict(input_columns=columns, remove_columns=columns, num_proc=workers)
    return rows.map(function, batched=True, **options)
def timed(way, workers):
    start, cpu_start = time.perf_counter(), sum(os.times()[:4])
    rows = way(workers)
    facts = dict(seconds=time.perf_counter() - start, cpu=sum(os.times()[:4]) - cpu_start)
    written = sum(os.path.getsize(each["filename"]) for each in rows.cache_files)
    shutil.rmtree("out")
    return dict(facts, rows=len(rows), written=written)
report(imports=on_disk.used_bytes())
if not int(pair_count): report(**timed(ours, None))
for count, workers in (("1", None), ("2", 2)):
    pairs = [[timed(way, workers) for way in (ours, theirs)] for _ in range(int(pair_count))]
    report(**{{count: pairs}})
"""


def above_mib(outcome, floor="imports"):
    return (outcome.peak_bytes - outcome.facts[floor]) / MIB


def examples(folder):
    options = {"cwd": folder, "timeout_s": 1800}
    env = {**ENV, "HF_DATASETS_CACHE": str(folder / "cache")}

    def run(kind, name, share=0):
        status = -9 if share else 0
        return support.run_python(
            SCRIPT, kind, name, share, status=status, env=env, measure=True, **options
        )

    for name, (data, _) in on_disk.SCRIPTS.items():
        make = [sys.executable, on_disk.EXAMPLES / "unedited" / "make_data.py", data]
        assert support.run_command(make, **options).status == 0
        plain = run("unedited", name)
        (folder / "out").rename(folder / "plain")
        runs = [run("on_disk", name, share) for share in (0.25, 0.5, 0.75, 0)]
        is_same = on_disk.have_the_same_rows(name, folder / "plain", folder / "out")
        ours, bare = (max(above_mib(each, floor) for each in runs) for floor in ("imports", "bare"))
        figures = (f"{each:.0f}" for each in (above_mib(plain), ours, bare))
        yield name, *figures, f"{ours / above_mib(plain):.2f}", "yes" if is_same else "NO"
        for each in ("plain", "out", "data"):
            shutil.rmtree(folder / each)


def run_work(folder, *arguments, measure=False):
    env = {**ENV, "TOKENIZERS_PARALLELISM": "false"}
    try:
        return support.run_python(
            WORK, *arguments, cwd=folder, env=env, measure=measure, timeout_s=1800
        )
    finally:
        shutil.rmtree(folder / "out", ignore_errors=True)


def flat(corpus, folder):
    for work, size_mib in (("words", 5), ("words", 50), ("pictures", 1.2), ("pictures", 12)):
        path = repeated(corpus, int(size_mib * MIB), folder / "text.txt")
        outcome = run_work(folder, work, path, 0, measure=True)
        written = f"{outcome.facts['written'] / MIB:,.0f}"
        yield work, size_mib, written, f"{above_mib(outcome):.0f}"


def timing(corpus, folder):
    for work, size_mib in (("tokens", 4), ("words", 16), ("vectors", 8)):
        path = repeated(corpus, size_mib * MIB, folder / "text.txt")
        facts = run_work(folder, work, path, 3).facts
        for count in "12":
            pairs = facts[count]
            assert all(ours["rows"] == theirs["rows"] for ours, theirs in pairs)
            ratios = (
                f"{statistics.median(ours[key] / theirs[key] for ours, theirs in pairs):.2f}"
                for key in ("seconds", "cpu")
            )
            seconds = f"{statistics.median(ours['seconds'] for ours, _ in pairs):.1f}"
            yield work, size_mib, count, seconds, *ratios


if __name__ == "__main__":
    wanted = {"examples", "flat", "time"} & set(sys.argv) or {"examples", "flat", "time"}
    with tempfile.TemporaryDirectory() as name:
        folder, corpus = Path(name), corpora(name)[0]
        if "examples" in wanted:
            header = ["Script", "Plain", "On disk", "With its own imports", "Share", "Same rows"]
            table("MiB above imports and model", header, examples(folder))
        if "flat" in wanted:
            header = ["Work", "Input, MiB", "Output, MiB", "MiB above imports"]
            table("Memory as the data grows", header, flat(corpus, folder))
        if "time" in wanted:
            header = ["Work", "Input, MiB", "Processes", "Seconds", "Ratio", "Ratio of CPU time"]
            table("Beside `datasets.map`", header, timing(corpus, folder))
