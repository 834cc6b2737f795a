"""The paths that macOS and Windows take, as far as Linux can stand in: no /proc and no keeper."""

import os

from support import run_python

WITHOUT_PROC = """
import signal, time, warnings
from memguard._host import procfs
procfs.read = procfs.read_slow = lambda path: b""
from memguard._process import child
from memguard._forecast import confine
child.HAS_KEEPER, confine.can_confine = False, lambda: False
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


def test_a_forecast_says_what_it_cannot_promise():
    outcome = run_python(
        WITHOUT_PROC
        + "report(peak=memguard.estimate(lambda n: b'x' * n, 500 * MIB, time_limit=5).peak)"
    )
    assert 450 << 20 < outcome.facts["peak"] < 600 << 20
    assert "cannot be stopped" in outcome.stderr
