"""`map_to_disk` and `tokenize_file`: their memory, and their time beside `datasets.map`.

python benchmarks/map_to_disk.py [CORPUS] [PIECE...]    # by default all pieces

A piece is `examples`, `flat`, `time` or `tokenize`, or one row of it, such as
`examples:audio_features`, `flat:words`, `time:dataset` or `tokenize:alone`. The last three pieces
run at two sizes, ten times apart, so that fixed costs can be told from those of each record.
"""

import functools
import gc
import itertools
import multiprocessing
import os
import runpy
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from common import MIB, ROOT, corpora, repeated, support, table

import map_work  # isort: skip
import on_disk  # isort: skip

ROUNDS = 3
# The 4,000 lines of make_data.py give 6 MiB of embeddings, far less than one batch takes to make.
# These give 70 MiB. They are short, so that the model is done in minutes.
EMBEDDED_LINES, EMBEDDED_WORDS = 48_000, (1, 3)
KILLED_AT_SHARES = (0.25, 0.5, 0.75)
FLAT_SIZES_MIB = {"words": 5, "pictures": 1.2, "tokenize_file": 2}  # and ten times that
EXAMPLE = """
import sys, on_disk
kind, name, share = sys.argv[1:]
rest = on_disk.load_script(kind, name)
if name == "embed_corpus":  # six times quicker, and each layer frees what the last one took
    layers = model[0].auto_model.encoder.layer
    model[0].auto_model.encoder.layer = layers[:1]
report(bare=on_disk.used_bytes())
if kind == "on_disk": import memguard._store.mapping
report(imports=on_disk.used_bytes())
if float(share): on_disk.die_past(float(share))
rest()
"""
FLAT = """
import os, sys, map_work, on_disk
name, path = sys.argv[1:]
if name == "tokenize_file": map_work.load_tokenizer()
report(imports=on_disk.used_bytes())
if name == "tokenize_file": rows = map_work.by_tokenize_file(path, "out")
else: rows = memguard.map_to_disk(getattr(map_work, name), path, out="out")
report(written=sum(os.path.getsize(each["filename"]) for each in rows.cache_files))
"""


def measured(code, folder, *arguments, status=0):
    path = os.pathsep.join(str(ROOT / name) for name in ("tests", "benchmarks"))
    env = {"PYTHONPATH": path, "HF_DATASETS_CACHE": str(folder / "cache")}
    options = {"cwd": folder, "env": env, "measure": True, "timeout_s": 1800}
    return support.run_python(code, *arguments, status=status, **options)


def above_mib(outcome, floor="imports"):
    return (outcome.peak_bytes - outcome.facts[floor]) / MIB


def make_example_data(name, folder):
    script = on_disk.EXAMPLES / "unedited" / "make_data.py"
    made = support.run_command([sys.executable, script, on_disk.SCRIPTS[name][0]], cwd=folder)
    assert made.status == 0, made.stderr
    if name == "embed_corpus":
        sentences = runpy.run_path(script)["sentences"](2, *EMBEDDED_WORDS)
        lines = itertools.islice(sentences, EMBEDDED_LINES)
        (folder / "data" / "corpus.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def example_rows(name, _corpus, folder):
    make_example_data(name, folder)
    plain_mib = above_mib(measured(EXAMPLE, folder, "unedited", name, 0))
    (folder / "out").rename(folder / "plain")
    runs = [
        measured(EXAMPLE, folder, "on_disk", name, share, status=-9 if share else 0)
        for share in (*KILLED_AT_SHARES, 0)
    ]
    is_same = on_disk.have_the_same_rows(name, folder / "plain", folder / "out")
    ours_mib, bare_mib = (max(above_mib(r, floor) for r in runs) for floor in ("imports", "bare"))
    figures = (f"{each:.0f}" for each in (plain_mib, ours_mib, bare_mib))
    yield name, *figures, f"{ours_mib / plain_mib:.2f}", "yes" if is_same else "NO"


def flat_rows(name, corpus, folder):
    for size_mib in (FLAT_SIZES_MIB[name], 10 * FLAT_SIZES_MIB[name]):
        path = repeated(corpus, int(size_mib * MIB), folder / "text.txt")
        outcome = measured(FLAT, folder, name, path)
        shutil.rmtree(folder / "out")
        yield name, size_mib, f"{outcome.facts['written'] / MIB:,.0f}", f"{above_mib(outcome):.0f}"


def timed(way, out, is_one_thread):
    """Its seconds and its number of rows. Each run is a fork, so none warms a cache for another."""
    forks = multiprocessing.get_context("fork")
    answers = forks.SimpleQueue()

    def run():
        os.environ["TOKENIZERS_PARALLELISM"] = str(not is_one_thread)
        gc.collect()  # or a collection that the imports have made due would fall to one side
        started_at = time.perf_counter()
        row_count = len(way(str(out)))
        answers.put((time.perf_counter() - started_at, row_count))

    out.mkdir()
    process = forks.Process(target=run)
    process.start()
    process.join()
    assert process.exitcode == 0
    shutil.rmtree(out)
    os.sync()  # what one run left unwritten must not slow the next
    return answers.get()


def compared(ways, folder, *, is_one_thread):
    """The first way's median seconds, and its median ratio to each other way, with the range."""
    rounds = [[timed(way, folder / "out", is_one_thread) for way in ways] for _ in range(ROUNDS)]
    assert len({row_count for runs in rounds for _, row_count in runs}) == 1
    yield f"{statistics.median(runs[0][0] for runs in rounds):.2f}"
    for other in range(1, len(ways)):
        ratios = [runs[0][0] / runs[other][0] for runs in rounds]
        yield f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"


def time_rows(name, corpus, folder):
    work = map_work.TIMED[name]
    if work.function is map_work.tokens:
        map_work.load_tokenizer()
    for size_mib in (work.size_mib, 10 * work.size_mib):
        text = repeated(corpus, int(size_mib * MIB), folder / f"{size_mib}.txt")
        data, cells = map_work.input_of(work.form, text), []
        alone = functools.partial(map_work.by_the_function_alone, work, text)
        for workers in (None, 2):
            sides = (map_work.by_memguard, map_work.by_datasets)
            ways = [functools.partial(side, work, data, workers=workers) for side in sides]
            cells += compared(ways if workers else [*ways, alone], folder, is_one_thread=True)
        yield name, size_mib, *cells


def tokenize_rows(name, corpus, folder):
    map_work.load_tokenizer()
    work = map_work.Work(map_work.ids, "text", 3)
    for size_mib in (work.size_mib, 10 * work.size_mib):
        path = str(repeated(corpus, int(size_mib * MIB), folder / "text.txt"))
        others = {
            "alone": functools.partial(map_work.by_the_tokenizer_alone, path),
            "datasets": functools.partial(map_work.by_datasets, work, path),
        }
        ways = [functools.partial(map_work.by_tokenize_file, path), others[name]]
        yield name, size_mib, *compared(ways, folder, is_one_thread=False)


# For each piece: its title, its header, the names of its rows, and what measures one.
PIECES = {
    "examples": (
        "The examples, in MiB above imports and model",
        ["Script", "Plain", "On disk", "With its own imports", "Share", "Same rows"],
        on_disk.SCRIPTS,
        example_rows,
    ),
    "flat": (
        "Memory as the data grows",
        ["Work", "Input, MiB", "Output, MiB", "MiB above imports"],
        FLAT_SIZES_MIB,
        flat_rows,
    ),
    "time": (
        "`map_to_disk` over `datasets.map`",
        ["Work", "MiB", "One process, s", "Ratio", "Over the function alone", "Two, s", "Ratio"],
        map_work.TIMED,
        time_rows,
    ),
    "tokenize": (
        f"`tokenize_file` with {support.TOKENIZER}, over the tokenizer alone or `datasets.map`",
        ["Beside", "Input, MiB", "Seconds", "Ratio"],
        ["alone", "datasets"],
        tokenize_rows,
    ),
}


def rows_of(measure, names, corpus):
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            yield from measure(name, corpus, Path(folder))


if __name__ == "__main__":
    wanted = {word for word in sys.argv[1:] if not os.path.isfile(word)} or set(PIECES)
    known = {*PIECES, *(f"{piece}:{name}" for piece in PIECES for name in PIECES[piece][2])}
    if unknown := wanted - known:
        sys.exit(f"{min(unknown)} is no file, and none of {', '.join(sorted(known))}")
    with tempfile.TemporaryDirectory() as scratch:
        corpus = corpora(scratch)[0]
        for piece, (title, header, names, measure) in PIECES.items():
            if chosen := [name for name in names if {piece, f"{piece}:{name}"} & wanted]:
                table(title, header, rows_of(measure, chosen, corpus))
