"""How far each runaway gets past its budget, beside a polling thread and an address-space limit.

python benchmarks/overshoot.py [CORPUS] [--guard-only]
"""

import statistics
import sys
import tempfile

from common import MIB, corpora, support, table, workloads

HEAD = """
import psutil
info = psutil.Process().memory_info()
budget = info.rss - info.shared + BUDGET_MIB * MIB
report(budget=budget)
"""
METHODS = {
    "guard": "with memguard.guard(budget): work()",
    "psutil thread": """
import _thread, threading, time
def poll(process=psutil.Process()):
    while True:
        try: used = sum(p.memory_info().rss for p in (process, *process.children(True)))
        except psutil.Error: continue
        if used - info.shared > budget: return _thread.interrupt_main()
        time.sleep(0.01)
threading.Thread(target=poll, daemon=True).start()
work()
""",
    "RLIMIT_AS": """
import resource
resource.setrlimit(resource.RLIMIT_AS, (info.vms + BUDGET_MIB * MIB, resource.RLIM_INFINITY))
work()
""",
}
if "--guard-only" in sys.argv:
    METHODS = {"guard": METHODS["guard"]}
ISOLATED = 'memguard.isolated(work, budget=f"+{BUDGET_MIB}MB")'
POLLED = "with memguard.guard(budget, gate=False): work()"
WORKER_RUN_COUNT = 10
CATCH = """
import os
try: exec({!r})
except BaseException as error:
    spilled = getattr(getattr(error, "report", None), "spilled", 0)  # `used` counts that too
    used = error.report.peak if spilled else getattr(error, "used", 0)
    report(stopped=True, over=used - getattr(error, "budget", 0))
report(alive=True)
for child in psutil.Process().children(True): child.kill()
os._exit(0)
"""


def attempt(work, method, corpus):
    script = work.script(HEAD + CATCH.format(method))
    try:
        return support.run_python(script, corpus, status=None, timeout_s=300, measure=True)
    except AssertionError:  # it hung, or passed the tests' safety limit
        return None


def overshoot(outcome):
    if outcome is None:
        return "ran on"
    if "ModuleNotFoundError" in outcome.stderr:
        return "not installed"
    if not outcome.facts.get("alive"):
        return "died"
    over_bytes = outcome.peak_bytes - outcome.facts["budget"]
    # Reading several forks takes so long that their peak can be missed from outside.
    own_bytes = outcome.facts.get("over") or over_bytes
    return f"{max(over_bytes, own_bytes) / MIB:+.0f}"


def runaways(works, corpus):
    for name, work in works.items():
        yield name, *(overshoot(attempt(work, method, corpus)) for method in METHODS.values())


def workers(corpus):
    """Their overshoot depends on the scheduler, so each runs many times."""
    for name, work in workloads.WORKERS.items():
        cells = []
        for method in (METHODS["guard"], POLLED):
            overs = [int(overshoot(attempt(work, method, corpus))) for _ in range(WORKER_RUN_COUNT)]
            cells.append(f"{statistics.median(overs):+.0f}, {max(overs):+}")
        yield name, *cells


def fitting(corpus):
    for name, work in workloads.FITTING.items():
        outcomes = [attempt(work, method, corpus) for method in METHODS.values()]
        is_fine = [o and o.facts.get("alive") and not o.facts.get("stopped") for o in outcomes]
        yield name, *("fine" if each else "broken" for each in is_fine)


def isolated(corpus):
    for name, work in workloads.NEED_ISOLATION.items():
        yield name, f"{attempt(work, ISOLATED, corpus).facts['over'] / MIB:+.0f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        corpus, header = corpora(folder)[0], ["Work", *METHODS]
        works = (
            workloads.RUNAWAYS | workloads.ENGINES | workloads.WORKERS | workloads.NEED_ISOLATION
        )
        table("Peak over the budget, MiB", header, runaways(works, corpus))
        table("Workers: median and most, MiB", ["Work", "guard", "only polled"], workers(corpus))
        table("Work that fits", header, fitting(corpus))
        table("Isolated, by the supervisor's last reading", ["Work", "MiB"], isolated(corpus))
