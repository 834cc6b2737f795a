"""Scanning beside `wc -l`, each command at ten times the input, and forecasting beside the build.

    python benchmarks/throughput.py [CORPUS] [PIECE ...]

A piece is `text`, `files`, `members` or a command's name, and takes up to three minutes. All run by
default, except the piece --long, which is a build of over ten minutes.
"""

import itertools
import os
import random
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from common import MIB, corpora, repeated, support, table

MEMGUARD = [sys.executable, "-m", "memguard"]
SMALL_FILES = 200_000
# Accented Latin, Cyrillic, CJK and emoji: two to four bytes a character.
SCRIPTS = [range(0xE0, 0x100), range(0x430, 0x450), range(0x4E00, 0x9000), range(0x1F600, 0x1F640)]
JOB = """
import sys
def lengths(lines):
    return [{"text": line, "length": len(line)} for line in lines]
if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as file:
        print(sum(len(line.split()) for line in file))
"""
# By command: the smaller input's MiB, and the arguments.
COMMANDS = {
    "scan": (150, "text.txt"),
    "estimate": (20, "text.txt --budget 8GB"),
    "run": (20, "--budget 1GB -- python job.py text.txt"),
    "profile": (20, "-- python job.py text.txt"),
    "map": (10, "job.py:lengths text.txt --out {out}"),
    "tokenize": (2, f"text.txt --tokenizer {support.TOKENIZER} --block-size 128 --out {{out}}"),
    "limits": (0, ""),
    "last": (0, ""),
}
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


def in_many_scripts(corpus, path):
    """Lines of the corpus, with about every fourth word in another script."""
    draw = random.Random(0)
    foreign = ["".join(map(chr, draw.choices(script, k=4))) for script in SCRIPTS * 500]
    with open(corpus, encoding="utf-8", errors="replace") as lines, open(path, "wb") as file:
        for line in lines.readlines(2 * MIB):
            words = (draw.choice(foreign) if draw.random() < 0.25 else w for w in line.split())
            file.write(" ".join(words).encode() + b"\n")
    return path


def scan_beside(path, command, rounds):
    """The median seconds of `memguard scan` and of the command, and their ratio with its range."""
    pairs = [(seconds(*MEMGUARD, "scan", path), seconds(*command)) for _ in range(rounds)]
    ours_s, theirs_s = map(statistics.median, zip(*pairs, strict=True))
    least, *_, most = ratios = sorted(ours / theirs for ours, theirs in pairs)
    spread = f"{statistics.median(ratios):.2f} ({least:.2f}-{most:.2f})"
    return f"{ours_s:.2f}", f"{theirs_s:.2f}", spread


def scanning_text(corpus, folder):
    mixed = in_many_scripts(corpus, Path(folder, "mixed.txt"))
    for name, text in (("Many scripts", mixed), (corpus.name, corpus)):
        path = repeated(text, 1_500_000_000, Path(folder, "large.txt"))
        with open(path, "rb") as file:
            os.fsync(file.fileno())  # or writing it back would run beside the timings
        yield name, *scan_beside(path, ["wc", "-l", path], 9)
        path.unlink()


def scanning_small_files(corpus, folder):
    """Files of 20 lines each, a thousand to a folder."""
    lines, top = itertools.cycle(corpus.read_bytes().splitlines(True)), Path(folder, "small")
    for number in range(SMALL_FILES):
        if not number % 1000:
            (inner := top / f"{number // 1000:03}").mkdir(parents=True)
        (inner / f"{number}.txt").write_bytes(b"".join(itertools.islice(lines, 20)))
    os.sync()
    cat = ["sh", "-c", 'find "$0" -type f -exec cat {} + >/dev/null', top]
    yield f"{SMALL_FILES:,}", *scan_beside(top, cat, 3)
    shutil.rmtree(top)


def measured(*arguments, **options):
    """Seconds and peak MiB. The reader of memory takes some time from the command."""
    start = time.perf_counter()
    outcome = support.run_command([*MEMGUARD, *arguments], measure=True, timeout_s=900, **options)
    assert outcome.status == 0, outcome.stderr
    return f"{time.perf_counter() - start:.1f}", f"{outcome.peak_bytes / MIB:.0f}"


def scanning_members(folder):
    header, path = tarfile.TarInfo(""), Path(folder, "members.tar")
    header.size = 20
    block = header.tobuf()  # filled in below, since `tobuf` takes longer than the scan
    for count in (100_000, 1_000_000):
        with open(path, "wb") as file:
            for number in range(count):
                name = b"texts/%d.txt" % number
                checksum = b"%06o" % (int(block[148:154], 8) + sum(name))
                file.write(name + block[len(name) : 148] + checksum + block[154:] + b"x" * 512)
            file.write(bytes(1024))
        yield f"{count:,}", *measured("scan", path)
    path.unlink()


def growing(names, corpus, folder):
    Path(folder, "job.py").write_text(JOB)
    mixed = in_many_scripts(corpus, Path(folder, "mixed.txt"))
    # Not `folder` itself: a `memguard` folder in the working one hides an editable install.
    env = {"XDG_STATE_HOME": str(Path(folder, "state"))}
    for name in names:
        small_mib, words = COMMANDS[name]
        for size_mib in dict.fromkeys((small_mib, 10 * small_mib)):
            repeated(mixed, size_mib * MIB, Path(folder, "text.txt"))
            given = words.format(out=f"{name}-{size_mib}").split()
            arguments = [sys.executable if each == "python" else each for each in given]
            figures = measured(name, *arguments, cwd=folder, env=env)
            yield f"`{name}`", size_mib or "None", *figures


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
    all_pieces = ["text", "files", "members", *COMMANDS]
    pieces = [each for each in sys.argv[1:] if each in (*all_pieces, "--long")] or all_pieces
    with tempfile.TemporaryDirectory() as folder:
        corpus = corpora(folder)[0]
        if "text" in pieces:
            header = ["Text", "Seconds", "`wc -l`", "Ratio (range of 9)"]
            table("`memguard scan` of 1.5 GB, with start-up", header, scanning_text(corpus, folder))
        if "files" in pieces:
            header = ["Files", "Seconds", "`cat`", "Ratio (range of 3)"]
            rows = scanning_small_files(corpus, folder)
            table("`memguard scan` of small files, with start-up", header, rows)
        if "members" in pieces:
            header = ["Members", "Seconds", "Peak, MiB"]
            table("`memguard scan` of a tar", header, scanning_members(folder))
        if names := [each for each in pieces if each in COMMANDS]:
            header = ["Command", "Input, MiB", "Seconds", "Peak, MiB"]
            table("At ten times the input", header, growing(names, corpus, folder))
        if "--long" in pieces:
            table("`estimate`", ["Build, s", "Estimate, s", "Ratio"], forecasting(corpus, folder))
