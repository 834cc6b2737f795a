"""What a guard costs: run time over no guard, far from the budget and near it, and fixed costs.

python benchmarks/guard_cost.py [CORPUS] [--only NAME ...] [--methods NAME ...] [--pairs N]

A shared machine's speed drifts by a tenth from one second to the next. So the two processes of a
pair take turns of 20 ms, each paused while the other runs, and their running times are compared.
A guard's clocks go on during its pauses, so its periodic work weighs more here than in real use.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import psutil
from common import MIB, ROOT, corpora, support, table, workloads
from workloads import Work

LOOP = "{n: [str(n), (n,)] * 30 for n in range(50_000)}"
SLEEPERS = """
import functools, subprocess
@functools.cache
def sleepers(): return [subprocess.Popen(["cat"], stdin=subprocess.PIPE) for _ in range(32)]
"""
# Each runs under the default budget, and is repeated to fill the time.
STEADY = {
    "python": Work("", LOOP),
    "numpy": Work(workloads.NUMPY, "for n in range(600): (np.ones(n * 1000) * 2).sum()"),
    "tokenizing": Work(
        workloads.FAST, "for at in range(0, 9000, 500): tok.encode_batch(lines[at : at + 500])"
    ),
    "10gib_resident": Work("held = b'x' * 10 * 2**30", LOOP),
    "32_children": Work(SLEEPERS, f"sleepers(); {LOOP}"),
}
# Arrays come and go. The room is what the budget leaves above the work's own peak.
CHURN = {
    f"churn_{array_kib}kib_arrays_{room_mib}mib_room": Work(
        workloads.NUMPY,
        f"for _ in range(100): (np.ones({array_kib * 128}) * 2 + 1).sum()",
        room_mib + 2 * array_kib // 1024,
    )
    for array_kib in (64, 1024, 4096)
    for room_mib in (8, 30)
} | {
    f"churn_rising_sizes_{room_mib}mib_room": STEADY["numpy"]._replace(budget_mib=room_mib + 5)
    for room_mib in (8, 30)
}

COMPARE = """
import json, os, select, signal, tempfile, threading, time, memguard
def plain():
    for _ in range(repeat_count): work()
def guarded():
    with memguard.guard(BUDGET): plain()
def spilling():
    with memguard.guard(BUDGET, spill=True): plain()
def polled():
    import psutil
    done, process = threading.Event(), psutil.Process()
    def poll():
        while not done.wait(0.01):
            [each.memory_info() for each in (process, *process.children(True))]
    thread = threading.Thread(target=poll); thread.start()
    plain(); done.set(); thread.join()
def profiled():
    import memory_profiler
    memory_profiler.memory_usage(plain, max_usage=True, max_iterations=1)
def traced():
    import memray
    with tempfile.TemporaryDirectory() as folder, memray.Tracker(folder + "/capture"): plain()
def start_paused(call):
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        global repeat_count
        timed_count, repeat_count = repeat_count, 1
        call()  # imports and caches
        repeat_count = timed_count
        os.kill(os.getpid(), signal.SIGSTOP)
        call()
        os.write(writing, b"done")
        os.kill(os.getpid(), signal.SIGSTOP)
    os.close(writing)
    os.waitpid(pid, os.WUNTRACED)
    return pid, reading

def seconds_in_turns(*calls):
    pipes = dict(map(start_paused, calls))
    seconds = dict.fromkeys(pipes, 0.0)
    while pipes:
        for pid, pipe in list(pipes.items()):
            start = time.perf_counter()
            os.kill(pid, signal.SIGCONT)
            if select.select([pipe], [], [], TURN_S)[0]:
                assert os.read(pipes.pop(pid), 4) == b"done", "the work failed"
            os.kill(pid, signal.SIGSTOP)
            os.waitpid(pid, os.WUNTRACED)
            seconds[pid] += time.perf_counter() - start
    for pid in seconds: os.kill(pid, signal.SIGKILL), os.waitpid(pid, 0)
    return seconds.values()

def ratio(call):
    theirs, plains = seconds_in_turns(call, plain)
    return theirs / plains

with memguard.guard(): pass  # both sides start from one heap, which sets the collector's pace
TURN_S, repeat_count = 0.02, 1
repeat_count = max(1, round(SECONDS / sum(seconds_in_turns(plain))))
print(json.dumps([[ratio(globals()[name]) for _ in range(PAIRS)] for name in METHODS]))
"""
METHODS = {"guarded": "Guard", "spilling": "With spill=True", "plain": "No guard again"}
METHODS |= {"polled": "psutil thread", "profiled": "memory_profiler", "traced": "memray"}

IDLE = """
import time, psutil
def private(): info = psutil.Process().memory_info(); return info.rss - info.shared
before = private()
with memguard.guard():
    start = time.process_time(); time.sleep(5)
    report(share=(time.process_time() - start) / 5, size=private() - before)
times = []
for _ in range(1000):
    start = time.perf_counter()
    with memguard.guard(): pass
    times.append(time.perf_counter() - start)
report(entry=sorted(times)[500])
"""
ONE_GUARD = "import memguard\nwith memguard.guard(): pass"
ONE_READING = "import psutil\npsutil.Process().memory_info().rss"
START_UP_PAIRS = 30


def output_of(script, *arguments):
    """Not through the tests' runner, whose polling would take one of the cores."""
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def spread(ratios):
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"


def compared(works, options, corpus):
    for name, work in works.items():
        budget = f"+{work.budget_mib}MB" if name in CHURN else None
        settings = f"BUDGET, METHODS = {budget!r}, {options.methods}\n"
        settings += f"PAIRS, SECONDS = {options.pairs}, {options.seconds}"
        last_line = output_of(work.script(settings + COMPARE), corpus).splitlines()[-1]
        yield name, *map(spread, json.loads(last_line))


def start_up_row(folder):
    """In a bare environment: the .pth files of a full one import modules for both sides."""
    venv.create(Path(folder, "bare"), symlinks=True)
    path = os.pathsep.join([str(ROOT), str(Path(psutil.__file__).parent.parent)])

    def seconds(script):
        start = time.perf_counter()
        command = [Path(folder, "bare/bin/python"), "-c", script]
        subprocess.run(command, env={"PYTHONPATH": path, "XDG_STATE_HOME": folder}, check=True)
        return time.perf_counter() - start

    pairs = [(seconds(ONE_GUARD), seconds(ONE_READING)) for _ in range(START_UP_PAIRS + 1)][1:]
    medians_ms = (f"{1000 * statistics.median(times):.0f}" for times in zip(*pairs, strict=True))
    return *medians_ms, spread([ours / theirs for ours, theirs in pairs]), "1.5"


def idle_rows():
    facts = support.Outcome(0, output_of(support.PRELUDE + IDLE), "", 0).facts
    yield "An idle guard: share of a core", f"{facts['share']:.2%}", "0.5%"
    yield "An idle guard: memory, with its imports", f"{facts['size'] / MIB:.1f} MiB", "5 MiB"
    yield "Entering and leaving, warm", f"{facts['entry'] * 1000:.2f} ms", "1 ms"


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("corpora", nargs="*", help="the first is the text to tokenize")
    names = ", ".join([*STEADY, "churn", "start_up", "idle"])
    parser.add_argument("--only", nargs="+", default=[""], help=f"starts of names: {names}")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="the length of each timed block")
    return parser.parse_args()


def main(options, folder):
    def is_chosen(name):
        return name.startswith(tuple(options.only))

    for target, works in ((1.02, STEADY), (1.15, CHURN)):
        if chosen := {name: work for name, work in works.items() if is_chosen(name)}:
            title = f"Run time over no guard: median and range. The target is {target}"
            rows = compared(chosen, options, corpora(folder)[0])
            table(title, ["Work", *map(METHODS.get, options.methods)], rows)
    if is_chosen("start_up"):
        header = ["One guard, ms", "One reading with psutil, ms", "Ratio", "Target"]
        table("A new process", header, [start_up_row(folder)])
    if is_chosen("idle"):
        table("Fixed costs", ["What", "Measured", "Target"], idle_rows())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(parse_options(), folder)
