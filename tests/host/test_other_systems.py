"""The paths that macOS and Windows take, as far as Linux can stand in: no /proc and no reaper."""

import os

from support import run_python

WITHOUT_PROC = """
import signal, time, warnings
from memguard._host import procfs
procfs.read = procfs.read_slow = lambda path: b""
from memguard._process import child
from memguard._forecast.trials import environment
child.HAS_REAPER, environment.has_tracer = False, lambda: False
def grow(): return len([(b"x" * MIB, time.sleep(0.001)) for _ in range(400)])
def stops(call):
    try: call()
    except memguard.BudgetExceeded: return True
"""


def test_the_guard_and_isolation_work_through_psutil_alone():
    outcome = run_python(
        "import signal; del signal.SIGURG, signal.SIGUSR2"
        + WITHOUT_PROC
        + """
report(guard=stops(memguard.guard("+50MB")(grow)))
report(isolated=stops(lambda: memguard.isolated(grow, budget="100MB")))
report(result=memguard.isolated(abs, [-3]))
"""
    )
    assert outcome.facts == {"guard": True, "isolated": True, "result": 3}
    reason = "$MEMGUARD_NO_CORE" if os.environ.get("MEMGUARD_NO_CORE") else "it needs Linux's /proc"
    assert reason in outcome.stderr


def test_a_forecast_runs_a_build_only_if_it_may_write_and_never_says_fits():
    script = """
def build(n): return b"x" * n
allowed = {"allow_writes": True, "allow_network": True}
report(reason=memguard.estimate(build, 500 * MIB).reason)
report(peak=memguard.estimate(build, 500 * MIB, budget="100MB", **allowed).peak)
report(why_not_fits=memguard.estimate(build, 20 * MIB, **allowed).reason)
"""
    facts = run_python(WITHOUT_PROC + script).facts
    assert "cannot be kept from changing your files" in facts["reason"]
    assert 450 << 20 < facts["peak"] < 600 << 20
    assert "misses a brief peak" in facts["why_not_fits"]


# As gVisor's source has it: no kinds of page in status or statm, and no proportional shares.
AS_GVISOR = """
import mmap, os, re, sys, time, psutil
from memguard._host import procfs
read, memory_info = procfs.read, psutil.Process.memory_info
def sandboxed(path):
    return b"" if "rollup" in path else re.sub(rb"Rss(Anon|File|Shmem):.*\\n", b"", read(path))
procfs.read = procfs.read_slow = sandboxed
psutil.Process.memory_info = lambda process: memory_info(process)._replace(shared=0)
from memguard._host.usage import HAS_PAGE_KINDS
assert not HAS_PAGE_KINDS

def in_forks(count, work):
    for _ in range(count):
        if not os.fork():
            held = work(), time.sleep(0.5)
            os._exit(0)
    for _ in range(count): os.wait()

def read_mapped():
    with open(sys.argv[1], "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
        view[::4096], time.sleep(0.3)

def grow(): return [(b"x" * MIB, time.sleep(0.005)) for _ in range(200)]

def stops(work):
    try: memguard.guard("+60MB")(work)()
    except memguard.BudgetExceeded: return True
    return False

held = b"x" * (100 * MIB)
report(mapped=stops(read_mapped), idle_forks=stops(lambda: in_forks(3, int)))
report(growth=stops(grow), growing_fork=stops(lambda: in_forks(1, grow)))
"""


def test_a_sandbox_that_hides_kinds_of_page_trips_only_on_real_growth(tmp_path):
    (tmp_path / "data").write_bytes(b"x" * (120 << 20))
    facts = run_python(AS_GVISOR, tmp_path / "data").facts
    assert facts == {"mapped": False, "idle_forks": False, "growth": True, "growing_fork": True}
