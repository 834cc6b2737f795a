"""Profiles scripts whose answer is known, beside memray and Scalene.

Each script in scripts/profiled marks with `# TOP` the line that holds the most at its peak. How
much that is comes from a run without any profiler, which reads the kernel's figures before and
after that line or its loop: what that adds, or its highest rise if the peak comes during it.
Those in scripts/profiled/long are only timed.

    python benchmarks/profiling.py [NAME ...]

$ROUNDS sets the timed runs of each, 3 by default, and $TOOLS the profilers.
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
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from common import MIB, ROOT, support, table

ROUND_COUNT = int(os.environ.get("ROUNDS", 3))
SCRIPTS = ROOT / "benchmarks/scripts/profiled"
# This line frees as much as it takes, so the readings cannot show what it holds.
KEPT_BYTES = {"numpy_replaced": 25_000_000 * 8}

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
    """The top line's bytes, from the kernel's figures, and the peak, from polling outside."""

    class Probing(ast.NodeTransformer):
        def visit(self, node):
            is_line = isinstance(node, ast.stmt) and node.lineno == top_number(script)
            is_its_loop = isinstance(node, ast.For) and node.end_lineno == top_number(script)
            if not (is_line or is_its_loop):
                return self.generic_visit(node)
            after = ast.parse("_after()").body
            return [*ast.parse("_before()").body, ast.Try([node], [], [], after)]

    code = PROBES + ast.unparse(Probing().visit(ast.parse(script.read_text())))
    outcome = support.run_command([sys.executable, "-c", code], measure=True)
    visits, last_mark = ast.literal_eval(outcome.stderr.rpartition("TRUTH")[2].strip())
    before, _, after, mark = visits[-1]
    if last_mark < mark + 4 * MIB:
        line_bytes = mark - before
    else:
        line_bytes = KEPT_BYTES.get(script.stem, after - before)
    return line_bytes, outcome.peak_bytes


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


class Times(NamedTuple):
    wall_s: float
    cpu_s: float


class Result(NamedTuple):
    plain: Times
    profiled: Times
    is_right_line: bool = False
    line_error: float = 0.0
    peak_error: float = 0.0

    @property
    def wall_ratio(self):
        return self.profiled.wall_s / self.plain.wall_s


def measure(script, tools, known=None):
    """Each tool's result, if it gave one. `known` is the script's `truth`."""
    commands = {"plain": [script]}
    for name in tools:
        words = [word.format(python=sys.executable) for word in TOOLS[name][0].split()]
        commands[name] = ["-m", *words, script]
    runs = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as folder:
        # Scalene imports these at its start if they are installed, which is not profiling time.
        for name in ("tensorflow", "jax", "torch"):
            if f"import {name}" not in script.read_text():
                Path(folder, f"{name}.py").write_text("raise ImportError")
        for name in [*commands] * ROUND_COUNT:
            with suppress(subprocess.CalledProcessError):
                runs[name].append(timed(commands[name], folder))
        times = {
            name: Times(*map(statistics.median, zip(*found, strict=True)))
            for name, found in runs.items()
            if found
        }
        results = {}
        for name in (name for name in tools if name in times):
            with suppress(OSError, LookupError, StopIteration, ValueError):
                errors = judged(TOOLS[name][1](script, folder), script, *known) if known else ()
                results[name] = Result(times["plain"], times[name], *errors)
    return results


def judged(answer, script, line_bytes, peak_bytes):
    number, found_line_bytes, found_peak_bytes = answer
    is_right_line = number == top_number(script)
    return is_right_line, found_line_bytes / line_bytes - 1, found_peak_bytes / peak_bytes - 1


def plain_s(results):
    return "".join(f"{result.plain.wall_s:.1f}" for result in [*results.values()][:1])


def short_row(script, tools, found):
    known = truth(script)
    results = measure(script, tools, known)
    cells = dict.fromkeys(tools, "no result")
    for name, result in results.items():
        found[name].append(result)
        line = f"{result.line_error:+.0%}" if result.is_right_line else "wrong line"
        cells[name] = f"{line}, {result.peak_error:+.1%}, {result.wall_ratio:.2f}"
    return script.stem, round(known[0] / MIB), plain_s(results), *cells.values()


def long_row(script, tools):
    results, cells = measure(script, tools), dict.fromkeys(tools, "no result")
    for name, result in results.items():
        cells[name] = f"{result.wall_ratio:.2f}, {result.profiled.cpu_s / result.plain.cpu_s:.2f}"
    return script.stem, plain_s(results), *cells.values()


def median(values):
    return f"{statistics.median(values):.2f}"


# Each row's title, how it is summed up, and what it takes from a result.
SUMMARY = [
    ("The right top line", sum, lambda r: r.is_right_line),
    (
        "That, and its bytes within 15%",
        sum,
        lambda r: r.is_right_line and abs(r.line_error) <= 0.15,
    ),
    ("The peak within 2%", sum, lambda r: abs(r.peak_error) <= 0.02),
    ("Wall time over plain, median", median, lambda r: r.wall_ratio),
    ("Wall seconds added, median", median, lambda r: r.profiled.wall_s - r.plain.wall_s),
    ("CPU time over plain, median", median, lambda r: r.profiled.cpu_s / r.plain.cpu_s),
]


def print_summary(found, script_count):
    cells = (
        (title, *(total(map(value, results)) if results else "" for results in found.values()))
        for title, total, value in SUMMARY
    )
    table(f"Of {script_count} scripts", ["", *found], cells)


def chosen(folder):
    return [
        each for each in sorted(folder.glob("*.py")) if each.stem in (sys.argv[1:] or [each.stem])
    ]


def main():
    wanted = os.environ.get("TOOLS", " ".join(TOOLS)).split()
    tools = [name for name in wanted if importlib.util.find_spec(name)]
    if scripts := chosen(SCRIPTS):
        found = {name: [] for name in tools}
        table(
            "Each script: error of the line's bytes, error of the peak, wall time over plain",
            ["Script", "Top line, MiB", "Plain, s", *tools],
            (short_row(script, tools, found) for script in scripts),
        )
        print_summary(found, len(scripts))
    if scripts := chosen(SCRIPTS / "long"):
        rows = (long_row(script, tools) for script in scripts)
        table("Longer jobs: wall and CPU time over plain", ["Job", "Plain, s", *tools], rows)


if __name__ == "__main__":
    main()
