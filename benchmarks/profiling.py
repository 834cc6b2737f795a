"""Profiles scripts whose answer is known, beside memray and Scalene.

Each script in scripts/profiled marks with `# TOP` the line that holds the most at its peak. How
much that is comes from a run without any profiler, which reads the kernel's figures before and
after that line or its loop: what that adds, or its highest rise if the peak comes during it.

    python benchmarks/profiling.py [NAME ...]      $ROUNDS timed runs of each; 3 by default
"""

import ast
import importlib.util
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import MIB, ROOT, support, table

ROUND_COUNT = int(os.environ.get("ROUNDS", 3))

PROBES = """
import atexit, sys
def _read():
    with open("/proc/self/status") as status:
        kib = {row.split(":")[0]: int(row.split()[1]) for row in status if row.endswith("kB\\n")}
    return (kib["RssAnon"] + kib["RssShmem"]) * 1024, (kib["VmHWM"] - kib["RssFile"]) * 1024
_visits = []
def _before(): _visits.append(_read())
def _after(): _visits[-1] += _read()
atexit.register(lambda: print("TRUTH", [_visits, _read()[1]], file=sys.stderr))
"""


def top_number(script):
    rows = script.read_text().splitlines()
    return next(number for number, row in enumerate(rows, 1) if row.endswith("# TOP"))


def truth(script):
    """The top line's bytes, and the peak, from the kernel's high-water mark and from polling."""

    class Probing(ast.NodeTransformer):
        def visit(self, node):
            is_line = isinstance(node, ast.stmt) and node.lineno == top_number(script)
            is_its_loop = isinstance(node, ast.For) and node.end_lineno == top_number(script)
            if not (is_line or is_its_loop):
                return self.generic_visit(node)
            after = ast.parse("_after()").body
            return [*ast.parse("_before()").body, ast.Try([node], [], [], after)]

    code = PROBES + ast.unparse(Probing().visit(ast.parse(script.read_text())))
    outcome = support.run_command([sys.executable, "-c", code])
    visits, last_mark = ast.literal_eval(outcome.stderr.rpartition("TRUTH")[2].strip())
    before, _, after, mark = visits[-1]
    if last_mark < mark + 4 * MIB:
        line_bytes = mark - before
    else:
        line_bytes = KEPT_BYTES.get(script.stem, after - before)
    return line_bytes, support.run_command([sys.executable, script], measure=True).peak_bytes


# This line frees as much as it takes, so the readings cannot show what it holds.
KEPT_BYTES = {"numpy_replaced": 25_000_000 * 8}


def timed(command, folder):
    """Wall seconds, and CPU seconds of the whole tree."""
    before, started_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    subprocess.run(
        [sys.executable, *map(str, command)], cwd=folder, capture_output=True, check=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.monotonic() - started_s, sum(after[:2]) - sum(before[:2])


def memguard_answer(script, folder):
    report = json.loads(Path(folder, "memguard.json").read_text())
    return report["lines"][0]["number"], report["lines"][0]["bytes"], report["peak"]


def memray_answer(script, folder):
    import memray

    held = {}
    with memray.FileReader(Path(folder, "memray.bin")) as reader:
        for record in reader.get_high_watermark_allocation_records(merge_threads=True):
            numbers = [n for _, file, n in record.stack_trace() if file.endswith(script.name)]
            if numbers:
                held[numbers[0]] = held.get(numbers[0], 0) + record.size
        number = max(held, key=held.get)
        return number, held[number], reader.metadata.peak_memory


def scalene_answer(script, folder):
    profile = json.loads(Path(folder, "scalene.json").read_text())
    lines = next(each for name, each in profile["files"].items() if name.endswith(script.name))
    top = max(lines["lines"], key=lambda line: line["n_peak_mb"])
    return top["lineno"], top["n_peak_mb"] * MIB, profile["max_footprint_mb"] * MIB


TOOLS = {
    "memguard": ("memguard profile --report memguard.json -- {python}", memguard_answer),
    "memray": ("memray run --force --aggregate -o memray.bin", memray_answer),
    "scalene": ("scalene run --memory -o scalene.json", scalene_answer),
}


def measure(script, tools):
    """For each tool: whether its line is right, its two errors, and its two slowdowns."""
    line_bytes, peak_bytes = truth(script)
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        # Scalene imports these at its start if they are installed, which is not profiling time.
        for name in ("tensorflow", "jax", "torch"):
            if f"import {name}" not in script.read_text():
                Path(folder, f"{name}.py").write_text("raise ImportError")
        times = {name: [] for name in ("plain", *tools)}
        for _ in range(ROUND_COUNT):
            times["plain"].append(timed([script], folder))
            for name in tools:
                words = [word.format(python=sys.executable) for word in TOOLS[name][0].split()]
                try:
                    times[name].append(timed(["-m", *words, script], folder))
                    number, size_bytes, found_bytes = TOOLS[name][1](script, folder)
                except (subprocess.CalledProcessError, OSError, LookupError, StopIteration):
                    continue
                errors = (size_bytes / line_bytes - 1, found_bytes / peak_bytes - 1)
                results.setdefault(name, (number == top_number(script), *errors))
    plain = [min(each) for each in zip(*times["plain"], strict=True)]
    for name in results:
        least = [min(each) for each in zip(*times[name], strict=True)]
        results[name] += (least[0] / plain[0], least[1] / plain[1], least[1] - plain[1])
    return line_bytes, plain[1], results


def main():
    scripts = sorted((ROOT / "benchmarks/scripts/profiled").glob("*.py"))
    scripts = [each for each in scripts if not sys.argv[1:] or each.stem in sys.argv[1:]]
    wanted = os.environ.get("TOOLS", " ".join(TOOLS)).split()
    tools = [name for name in wanted if importlib.util.find_spec(name)]
    found = {name: [] for name in tools}

    def rows():
        for script in scripts:
            line_bytes, plain_s, results = measure(script, tools)
            cells = []
            for name in tools:
                if name not in results:
                    cells.append("no result")
                    continue
                found[name].append(results[name])
                is_right, size_error, peak_error, _, cpu_ratio, _ = results[name]
                line = f"{size_error:+.0%}" if is_right else "wrong line"
                cells.append(f"{line}, {peak_error:+.1%}, {cpu_ratio:.2f}")
            yield script.stem, round(line_bytes / MIB), f"{plain_s:.1f}", *cells

    header = ["Script", "Top line, MiB", "CPU s", *tools]
    table("Each script: error of the line's bytes, error of the peak, CPU time", header, rows())
    summary = {
        "The right top line": lambda each: sum(r[0] for r in each),
        "That, and its bytes within 15%": lambda each: sum(
            r[0] and abs(r[1]) <= 0.15 for r in each
        ),
        "The peak within 2%": lambda each: sum(abs(r[2]) <= 0.02 for r in each),
        "Wall time over plain, median": lambda each: f"{statistics.median(r[3] for r in each):.2f}",
        "CPU time over plain, median": lambda each: f"{statistics.median(r[4] for r in each):.2f}",
        "CPU seconds added, median": lambda each: f"{statistics.median(r[5] for r in each):.2f}",
    }
    cells = (
        (title, *(count(found[name]) if found[name] else "" for name in tools))
        for title, count in summary.items()
    )
    table(f"Of {len(scripts)} scripts", ["", *tools], cells)


if __name__ == "__main__":
    main()
