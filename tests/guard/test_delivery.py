"""Where a trip is raised, and what it does to the code around it."""

import pytest
from support import run_python
from workloads import GROW

NO_OTHER_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
CASES = {
    "swallowed_trip_is_raised_at_exit": """
        with stops(), guard("+50MB", gate=GATE):
            try: grow()
            except BaseException: pass
    """,
    "swallowed_trip_is_raised_again": """
        with stops(), guard("+50MB", gate=GATE):
            try: grow()
            except BaseException: pass
            report(late=True)
    """,
    "finally_blocks_finish": """
        done = []
        with stops(), guard("+50MB", gate=GATE):
            try: grow()
            finally:
                time.sleep(1)
                done.append(True)
        assert done
    """,
    "an_outer_trip_passes_an_inner_guard": """
        with stops(), guard("+50MB", gate=GATE):
            try:
                with guard("+400MB", gate=GATE): grow()
            except BudgetExceeded:
                raise SystemExit("the inner guard took it")
    """,
    "an_inner_trip_spares_the_outer_guard": """
        with guard("+400MB", gate=GATE) as outer:
            with stops(), guard("+50MB", gate=GATE): grow()
            grow(100)
        assert not outer.stopped
    """,
    "on_another_thread": """
        def run():
            with rises_less_than(50 + 16), stops(), guard("+50MB"): grow()
            with stops(), guard("+50MB", gate=False): overflow(60)
        thread = threading.Thread(target=run); thread.start(); thread.join()
    """,
    "only_the_thread_that_entered": """
        results = []
        other = threading.Thread(target=lambda: results.append(len(grow(120))))
        with stops(), guard("+50MB", gate=GATE):
            other.start()
            time.sleep(60)
        other.join()
        assert results == [120]
    """,
    "only_the_task_that_entered": """
        async def guarded():
            with stops(), guard("+50MB", gate=GATE): await asyncio.sleep(60)
            await asyncio.sleep(0.05)
            return "went on"
        async def bystander():
            await asyncio.sleep(0.01)
            return len(grow(120))
        async def main(): return await asyncio.gather(guarded(), bystander())
        assert asyncio.run(main()) == ["went on", 120]
    """,
    "in_a_running_task": """
        async def main():
            with stops(), guard("+50MB", gate=GATE):
                await asyncio.sleep(0)
                grow()
        asyncio.run(main())
    """,
    "a_task_may_await_its_clean_up": """
        done = []
        async def main():
            with stops(), guard("+50MB", gate=GATE):
                try: grow()
                finally:
                    await asyncio.sleep(1)
                    done.append(True)
        asyncio.run(main())
        assert done
    """,
    "in_a_task_that_swallows_it_and_keeps_growing": """
        async def fill():
            rows = []
            for _ in range(300):
                rows.append(b"x" * 10**6)
                await asyncio.sleep(0 if GATE else 0.001)  # or the poller never gets the GIL
            report(late=True)
        async def main():
            with stops(), guard("+50MB", gate=GATE):
                try: grow()
                except BaseException: pass
                await asyncio.gather(fill())
        asyncio.run(main())
    """,
    "through_exit_stack": """
        with stops(), contextlib.ExitStack() as stack:
            stack.enter_context(guard("+50MB", gate=GATE))
            grow()
    """,
    "through_a_context_manager": """
        @contextlib.contextmanager
        def limited():
            with guard("+50MB", gate=GATE): yield
        with stops(), limited(): grow()
    """,
    "across_a_yield": """
        def rows():
            with guard("+50MB", gate=False): yield from range(9)
        with stops():
            for _ in rows(): grow()
    """,
    "as_a_decorator": """
        build = guard("+50MB", gate=GATE)(grow)
        assert len(build(5)) == 5 and len(guard(grow)(5)) == 5
        with stops(): build()
        with stops(): build()
    """,
    "on_entry": """
        held = grow(30)
        try:
            with guard("20MB", gate=GATE): raise SystemExit("it ran")
        except BudgetExceeded as error:
            report(stopped="already exceeded" in str(error))
    """,
    "in_a_handler_that_keeps_growing": """
        with rises_less_than(50 + 16), stops(), guard("+50MB", gate=GATE) as g:
            try: held = grow(48); g.check()
            except BaseException:
                for _ in range(600): held.append(b"x" * MIB)
    """,
    "in_a_handler_whose_call_keeps_growing": """
        with rises_less_than(50 + 16), stops(), guard("+50MB") as g:
            try: held = grow(48); g.check()
            except BaseException: grow()
    """,
    "in_a_handler_whose_call_is_only_polled": """
        with stops(), guard("+50MB", gate=False) as g:
            try: held = grow(48); g.check()
            except BaseException: grow(); report(late=True)
    """,
    "in_a_handler_whose_native_loop_keeps_growing": """
        with rises_less_than(50 + 16), stops(), guard("+50MB", gate=GATE) as g:
            try: held = grow(48); g.check()
            except BaseException: list(map(lambda _: b"x" * 10_000, range(50_000)))
    """,
    "once_while_another_thread_grows": """
        done, other = [], threading.Thread(target=grow, args=(200,))
        with stops(), guard("+50MB", gate=GATE):
            try:
                other.start()
                time.sleep(60)
            finally:
                other.join()
                done.append(True)
        assert done
    """,
    "when_a_library_raises_it_anew": """
        with stops(), guard("+50MB", gate=False):
            try: grow()
            except KeyboardInterrupt: raise KeyboardInterrupt from None
    """,
    "when_a_library_exits_on_it": """
        with stops(), guard("+50MB", gate=False):
            try: grow()
            except KeyboardInterrupt: raise SystemExit(1)
    """,
    "across_a_yield_on_another_thread": """
        def rows():
            with guard("+50MB", gate=False): yield from range(9)
        def run():
            with stops():
                for _ in rows(): grow()
        thread = threading.Thread(target=run); thread.start(); thread.join()
    """,
    "by_check": """
        with stops(), guard("+50MB", gate=False) as g:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
            held = grow(60)
            g.check()
            report(late=True)
    """,
}


@pytest.mark.parametrize(
    ("name", "gate"),
    [(name, gate) for name in CASES for gate in (True, False) if gate or "GATE" in CASES[name]],
)
def test_a_trip_arrives(name, gate):
    script = f"{GROW}\nGATE = {gate}\nif True:{CASES[name]}"
    outcome = run_python(script, timeout_s=50)
    assert outcome.facts["stopped"]
    assert not outcome.facts.get("late")
    assert "Exception ignored" not in outcome.stderr
    assert "Exception in thread" not in outcome.stderr


@pytest.mark.native
@pytest.mark.parametrize("awaited", ["fill()", "asyncio.gather(fill())"])
@pytest.mark.parametrize("runner", ["run()", "ThreadPoolExecutor().submit(run).result()"])
def test_a_loop_that_awaits_on_every_turn_stops_at_the_budget(awaited, runner):
    script = f"""
from concurrent.futures import ThreadPoolExecutor
async def fill():
    rows = []
    while len(rows) < 600:
        rows.append(b"x" * 10**6)
        await asyncio.sleep(0)
async def main():
    with guard("+50MB"): await {awaited}
def run(): asyncio.run(main())
for _ in range(10):  # the poller may win the GIL by luck
    with rises_less_than(66), stops(): {runner}
"""
    assert run_python(GROW + script).facts["stopped"]


def test_ctrl_c_stays_ctrl_c():
    outcome = run_python(
        GROW
        + """
try:
    with guard("+50MB"):
        try: grow()
        finally: signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    report(interrupted=True)
"""
    )
    assert outcome.facts["interrupted"]


@pytest.mark.parametrize("handler", ["save", "Saver()", "Saver().save", "functools.partial(save)"])
def test_a_signals_handler_finishes_before_the_trip(handler):
    outcome = run_python(
        GROW
        + f"""
import functools
held = []
def save(*_):
    held.append(b"x" * (80 * MIB))
    time.sleep(0.5)
    report(saved=True)
class Saver:
    def __call__(self, *_): save()
    def save(self, *_): save()
signal.signal(signal.SIGTERM, {handler})
with stops(), guard("+50MB", gate=False):
    signal.raise_signal(signal.SIGTERM)
    time.sleep(999)
    report(late=True)
"""
    )
    assert outcome.facts == {"saved": True, "stopped": True}


def test_a_signals_handler_is_stopped_by_a_guard_of_its_own():
    outcome = run_python(
        GROW
        + """
def save(*_):
    with stops(), guard("+50MB", gate=False):
        held = b"x" * (80 * MIB)
        time.sleep(999)
        report(late=True)
signal.signal(signal.SIGTERM, save)
signal.raise_signal(signal.SIGTERM)
"""
    )
    assert outcome.facts == {"stopped": True}


def test_a_pytest_fixture_can_hold_a_guard(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import memguard, pytest\n"
        "@pytest.fixture\n"
        "def limited():\n"
        "    with memguard.guard('+50MB'): yield\n"
        "def test_large(limited): rows = [str(n) for n in range(10**7)]\n"
        "def test_small(limited): pass\n"
    )
    script = "import pytest; pytest.main(['-q', 'test_it.py'])"
    outcome = run_python(script, cwd=tmp_path, env=NO_OTHER_PLUGINS)
    assert "1 failed, 1 passed" in outcome.stdout
    assert "BudgetExceeded" in outcome.stdout


@pytest.mark.native
def test_the_pytest_plugin_names_the_budget_where_unittest_has_caught_the_refusal(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import pytest, unittest\n"
        "class Case(unittest.TestCase):\n"
        "    @pytest.mark.memguard('+50MB')\n"
        "    def test_large(self): [0] * 10**8\n"
        "    @pytest.mark.memguard('+50MB')\n"
        "    def test_wrong(self): self.fail('its own')\n"
    )
    script = "import pytest; pytest.main(['-q', '-p', 'memguard._pytest_plugin', 'test_it.py'])"
    shown = run_python(script, cwd=tmp_path, env=NO_OTHER_PLUGINS).stdout
    assert "test_large - memguard.BudgetExceeded" in shown
    assert "test_wrong - AssertionError: its own" in shown


def test_a_forked_child_has_no_guard_and_can_make_its_own():
    run_python(
        GROW
        + """
import os
with guard("+400MB"):
    pid = os.fork()
    if not pid:
        assert signal.getsignal(signal.SIGURG) == signal.SIG_DFL
        with stops(), guard("+30MB"): grow()
    else:
        assert os.waitpid(pid, 0)[1] == 0
"""
    )


ON_A_THREAD = """
def run():
    with stops(), guard("+50MB", gate=False): work()
    after()
thread = threading.Thread(target=run); thread.start(); thread.join()
"""


def test_another_thread_is_stopped_between_two_blocking_calls():
    """The first ends once the guard has tripped, and the second never would."""
    script = """
from memguard._guard import delivery
from memguard._guard.watch import watch
(first := threading.Lock()).acquire(), (second := threading.Lock()).acquire()
waiting = threading.Event()
def run():
    with stops(), guard("+50MB", gate=False):
        waiting.set()
        first.acquire()
        second.acquire()
(thread := threading.Thread(target=run)).start()
waiting.wait()
held = b"x" * (80 * MIB)
while not delivery.in_progress: watch().await_tick()
watch().await_tick()
first.release()
thread.join()
"""
    assert run_python(GROW + script, timeout_s=50).facts == {"stopped": True}


@pytest.mark.parametrize("tracer", ["None", "lambda *_: None"])
def test_another_threads_trace_function_is_left_as_it_was(tracer):
    script = f"""
import sys
threading.settrace(tracer := {tracer})
work = grow
def after(): report(is_same=sys.gettrace() is tracer, asks=sys._getframe(1).f_trace_opcodes)
"""
    facts = run_python(GROW + script + ON_A_THREAD).facts
    assert facts == {"stopped": True, "is_same": True, "asks": False}


def test_another_thread_is_stopped_while_a_third_has_an_exception_waiting():
    script = """
import ctypes
blocked = threading.Thread(target=time.sleep, args=(300,), daemon=True)
blocked.start()
time.sleep(0.1)
ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(blocked.ident), ctypes.py_object(OSError))
def step(): pass
def work():
    held = b"x" * (80 * MIB)
    while True: step()
def after(): pass
"""
    assert run_python(GROW + script + ON_A_THREAD, timeout_s=50).facts["stopped"]
