"""What a guard costs: run time as a ratio to no guard, idling, entering, and importing.

python benchmarks/guard_cost.py [CORPUS] [--resident-gib=N]
"""

import statistics
import subprocess
import sys
import tempfile
import time

from common import MIB, corpora, support, table, workloads
from workloads import Work

PAIRS = 9
GUARD_PAIRS = 60  # single runs differ by a tenth
LOOP = "for _ in range(3): {n: [str(n), (n,)] * 30 for n in range(50_000)}"
SLEEPERS = "import subprocess; sleepers = [subprocess.Popen(['cat'], stdin=-1) for _ in range(32)]"
RESIDENT_GIB = next((float(a.partition("=")[2]) for a in sys.argv if "--resident" in a), 3)
TIMED = {
    "Python loop": Work("", LOOP),
    "NumPy": Work(workloads.NUMPY, "for n in [*range(600)] * 6: (np.ones(n * 1000) * 2).sum()"),
    "Tokenizing": Work(
        workloads.FAST, "for at in range(0, 9000, 500): tok.encode_batch(lines[at : at + 500])"
    ),
    f"Python loop, {RESIDENT_GIB:g} GiB resident": Work(
        f"held = b'x' * int({RESIDENT_GIB} * 2**30)", LOOP
    ),
    "Python loop, 32 children": Work(SLEEPERS, LOOP),
}

COMPARE = f"""
import json, os, statistics, tempfile, time, memguard, memory_profiler, memray, psutil, threading
def guarded():
    with memguard.guard(): work()
def polled():
    done, process = threading.Event(), psutil.Process()
    def poll():
        while not done.wait(0.01):
            [each.memory_info() for each in (process, *process.children(True))]
    thread = threading.Thread(target=poll); thread.start()
    work(); done.set(); thread.join()
def profiled(): memory_profiler.memory_usage(work, max_usage=True, max_iterations=1)
def traced():
    with tempfile.TemporaryDirectory() as folder, memray.Tracker(folder + "/capture"): work()
def seconds(call):
    start = time.perf_counter(); call(); return time.perf_counter() - start
def ratio(call, pairs):
    ratios = []
    for turn in range(pairs):  # the order alternates, so that drift cancels out
        times = {{each: seconds(each) for each in [work, call][:: (-1) ** turn]}}
        ratios.append(times[call] / times[work])
    return statistics.median(ratios)
work(); guarded()
close = [ratio(call, {GUARD_PAIRS}) for call in (guarded, lambda: work())]
print(json.dumps([*close, *(ratio(call, 4) for call in (polled, profiled, traced))]))
"""

IDLE = """
import os, time, psutil
def private(): info = psutil.Process().memory_info(); return info.rss - info.shared
before = private()
with memguard.guard():
    start = time.process_time(); time.sleep(10)
    report(share=(time.process_time() - start) / 10, size=private() - before)
times = []
for _ in range(2000):
    start = time.perf_counter()
    with memguard.guard(): pass
    times.append(time.perf_counter() - start)
report(entry=sorted(times)[1000])
"""


def output_of(script, *arguments):
    """Not through the tests' runner, whose polling would take one of the cores."""
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def ratios(corpus):
    for name, work in TIMED.items():
        figures = output_of(work.script(COMPARE), corpus).splitlines()[-1].strip("[]").split(",")
        yield name, *(f"{float(each):.2f}" for each in figures)


def import_ratio():
    def seconds(module):
        start = time.perf_counter()
        output_of(f"import {module}")
        return time.perf_counter() - start

    return statistics.median(seconds("memguard") / seconds("psutil") for _ in range(PAIRS))


def fixed_costs():
    facts = support.Outcome(0, output_of(support.PRELUDE + IDLE), "", 0).facts
    yield "An idle guard: share of a core", f"{facts['share']:.2%}", "0.5%"
    yield "An idle guard: memory, with its imports", f"{facts['size'] / MIB:.1f} MiB", "5 MiB"
    yield "Entering and leaving, warm", f"{facts['entry'] * 1000:.2f} ms", "1 ms"
    yield "`import memguard` over `import psutil`", f"{import_ratio():.2f}", "1.5"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        header = ["Work", "Guard", "No guard again", "psutil thread", "memory_profiler", "memray"]
        table("Run time over no guard", header, ratios(corpora(folder)[0]))
    table("Fixed costs", ["What", "Measured", "Target"], fixed_costs())
