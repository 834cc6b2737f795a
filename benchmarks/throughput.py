"""Scanning beside `wc -l`, tokenizing beside `datasets.map`, and forecasting beside the build.

python benchmarks/throughput.py [CORPUS] [--long]    # --long adds a build of over ten minutes
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import MIB, corpora, repeated, support, table

TOKENIZE = f"""
import sys, tempfile, time, datasets, psutil, transformers
datasets.disable_progress_bars()
tok = transformers.AutoTokenizer.from_pretrained({support.TOKENIZER!r})
memguard.tokenize_file
def ours(path, folder): memguard.tokenize_file(path, tok, block_size=128, out=folder)
def theirs(path, folder):
    def encode(rows):
        lines = [line for line in rows["text"] if line.strip()]
        return tok(lines, truncation=True, max_length=128, return_attention_mask=False)
    rows = datasets.Dataset.from_text(path, cache_dir=folder)
    rows.map(encode, batched=True, remove_columns=["text"])
with tempfile.TemporaryDirectory() as folder:
    info, start = psutil.Process().memory_info(), time.perf_counter()
    globals()[sys.argv[2]](sys.argv[1], folder)
    report(seconds=time.perf_counter() - start, imports=info.rss - info.shared)
"""
SLOW_BUILD = """
import hashlib, sys
def build(path):
    with open(path, "rb") as lines:
        return [hashlib.pbkdf2_hmac("sha256", line, b"", 2500) + line for line in lines]
"""


def seconds(*command):
    start = time.perf_counter()
    subprocess.run([str(part) for part in command], capture_output=True, check=True)
    return time.perf_counter() - start


def scanning(corpus, folder):
    for size_mib in (200, 2000):
        path = repeated(corpus, size_mib * MIB, Path(folder, "large.txt"))
        scan = [sys.executable, "-m", "memguard", "scan", path]
        pairs = [(seconds(*scan), seconds("wc", "-l", path)) for _ in range(5)]
        ratio = statistics.median(ours / theirs for ours, theirs in pairs)
        peak_mib = support.run_command(scan, measure=True).peak_bytes / MIB
        yield f"{size_mib} MiB", f"{min(pairs)[0]:.2f}", f"{ratio:.1f}", f"{peak_mib:.0f}"
        path.unlink()


def tokenizing(corpus, folder):
    for size_mib in (8, 80):
        path = repeated(corpus, size_mib * MIB, Path(folder, "text.txt"))
        ours, theirs = (
            support.run_python(TOKENIZE, path, way, timeout_s=900, measure=True)
            for way in ("ours", "theirs")
        )
        above = [f"{(o.peak_bytes - o.facts['imports']) / MIB:.0f}" for o in (ours, theirs)]
        ratio = ours.facts["seconds"] / theirs.facts["seconds"]
        yield f"{size_mib} MiB", f"{ours.facts['seconds']:.1f}", f"{ratio:.2f}", *above


def forecasting(corpus, folder):
    path = repeated(corpus, 130 * MIB, Path(folder, "text.txt"))
    script = Path(folder, "slow.py")
    script.write_text(SLOW_BUILD + "if __name__ == '__main__': build(sys.argv[1])")
    estimate_s = seconds(
        sys.executable, "-m", "memguard", "estimate", path, "--build", f"{script}:build"
    )
    build_s = seconds(sys.executable, script, path)
    yield f"{build_s:.0f}", f"{estimate_s:.0f}", f"{estimate_s / build_s:.3f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        corpus = corpora(folder)[0]
        header = ["File", "Seconds", "Over `wc -l`", "Peak, MiB"]
        table("`memguard scan`, with start-up", header, scanning(corpus, folder))
        header = ["File", "Seconds", "Over `datasets.map`", "MiB above imports", "`datasets.map`"]
        table("`tokenize_file`", header, tokenizing(corpus, folder))
        if "--long" in sys.argv:
            table("`estimate`", ["Build, s", "Estimate, s", "Ratio"], forecasting(corpus, folder))
