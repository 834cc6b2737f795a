"""Forked workers wait for a late poller, and never for one that will not come."""

import pytest
from support import run_python
from workloads import GROW

pytestmark = pytest.mark.native

FORKS = (
    GROW
    + """
import mmap, os, psutil
from memguard._guard.watch import watch
made = mmap.mmap(-1, 1)  # MiB, by the worker
def work(size_mib, allocate=lambda: b"x" * MIB):
    rows = []
    for made[0] in range(1, size_mib + 1): rows.append(allocate())
    os._exit(0)
"""
)
ALLOCATIONS = {
    "bytes": 'lambda: b"x" * MIB',
    "small_objects": 'lambda: [b"x" * size for size in [223] * 4096]',
    "numpy": 'lambda: numpy.ones(MIB, "u1")',
}


@pytest.mark.parametrize("name", ALLOCATIONS)
@pytest.mark.parametrize("is_grandchild", [False, True])
def test_a_fork_waits_at_the_budget_while_the_poller_is_late(name, is_grandchild):
    script = f"""
{"import numpy" * (name == "numpy")}
with guard("+60MB"), watch().lock:
    if not (pid := os.fork()):
        if {is_grandchild} and os.fork(): os.wait(), os._exit(0)
        work(200, {ALLOCATIONS[name]})
    tree = lambda: [psutil.Process(pid), *psutil.Process(pid).children()]
    while made[0] < 200 and not (made[0] > 40 and tree()[-1].status() == "sleeping"): pass
    report(made_mib=made[0])
    for each in (processes := tree()): each.kill()
    psutil.wait_procs(processes[:1])
"""
    assert run_python(FORKS + script, status=None).facts["made_mib"] <= 60


def test_a_fork_waits_for_a_call_that_holds_the_parents_gil():
    script = """
from itertools import takewhile
with stops(), guard("+60MB"):
    os.fork() or work(200)
    end_s = time.process_time() + 2.5  # more than the fork's patience with an idle parent
    sum(takewhile(end_s.__gt__, iter(time.process_time, 0)))
    time.sleep(60)
report(made_mib=made[0])
"""
    assert run_python(FORKS + script).facts["made_mib"] <= 60


def test_a_fork_finishes_if_the_poller_never_comes():
    script = """
with contextlib.suppress(BudgetExceeded), guard("+30MB"), watch().lock:
    report(status=os.waitpid(os.fork() or work(100), 0)[1], made_mib=made[0])
"""
    assert run_python(FORKS + script).facts == {"status": 0, "made_mib": 100}


def test_a_fork_that_outlives_the_guard_grows_freely():
    script = """
import multiprocessing, resource
def waits_while_growing():
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    grow(100)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before
with guard("+30MB"): pool = multiprocessing.get_context("fork").Pool(1)
with pool: report(wait_count=pool.apply(waits_while_growing))
"""
    # The kernel makes it wait a few times too. One pause for a poller is some thousand sleeps.
    assert run_python(FORKS + script).facts["wait_count"] < 150
