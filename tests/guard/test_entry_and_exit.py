"""A guard is closed however its block ends, and no trip is lost on the way."""

import pytest
from marks import some_slow
from support import run_python
from workloads import GROW

IS_CLOSED = """
assert signal.getsignal(signal.SIGURG) == signal.SIG_DFL
assert len(grow(150)) == 150 and len([0] * 10**7)
"""


def run(script, **options):
    return run_python(f"{GROW}\nif True:{script}", timeout_s=100, **options)


@pytest.mark.parametrize(
    "block",
    [
        "with guard('+50MB'): r = m @ m",
        "for attempt in memguard.attempts({'n': 9}, budget='+50MB'):\n"
        "                with attempt: r = m @ m",
        "with guard('+50MB'):\n                while True:\n                    if m @ m: break",
    ],
    ids=["last_statement", "attempt", "loop_that_escapes_its_handler"],
)
def test_ctrl_c_leaves_no_guard_open(block):
    outcome = run(
        f"""
        import _thread, functools
        class Matrix:  # as in a long native product, the signal is heard only afterwards
            __matmul__ = staticmethod(functools.partial(_thread.interrupt_main))
            __index__ = lambda self: int(signal.SIGINT)
        m = Matrix()
        def work():
            {block}
            time.sleep(999)
        try:
            work()
        except KeyboardInterrupt:
            report(interrupted=True)\n{IS_CLOSED}"""
    )
    assert outcome.facts["interrupted"]


@pytest.mark.native
def test_an_interrupt_at_each_step_of_entry_and_exit():
    outcome = run(
        f"""
        import importlib, itertools, subprocess, sys
        def state(): return importlib._bootstrap._find_and_load, dict(vars(subprocess.Popen))
        older_child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)  # entry looks for its thread
        with guard(): pass
        before = state()
        for doomed in itertools.count(1):
            steps = itertools.count(1)
            def interrupt(frame, event, _):
                is_under_ours = frame.f_code.co_filename != __file__
                if is_under_ours and event in ("call", "c_return") and next(steps) == doomed:
                    raise KeyboardInterrupt
            try:
                sys.setprofile(interrupt)
                with guard("+50MB"): pass
                sys.setprofile(None)
            except KeyboardInterrupt:
                assert state() == before, doomed
                assert signal.getsignal(signal.SIGURG) == signal.SIG_DFL, doomed
                bytes(200 * MIB)
            else:
                if next(steps) <= doomed: break
        report(steps=doomed)
        older_child.communicate()
        other = threading.Thread(target=guard(lambda: None), daemon=True)
        other.start(); other.join(30)
        assert not other.is_alive(), "a lock is left held"
        with stops(), guard("+50MB"): grow()\n{IS_CLOSED}"""
    )
    assert outcome.facts["steps"] > 100


def test_entry_and_exit_take_no_lock_that_others_need():
    """From Python 3.14, Ctrl-C can leave a lock held in any `with`."""
    outcome = run(
        """
        import _thread, subprocess, sys
        older_child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        takers = set()
        def note(frame, event, function):
            if isinstance(getattr(function, "__self__", None), (_thread.LockType, _thread.RLock)):
                takers.add(frame.f_globals["__name__"].partition(".")[0])
        def take_one(): _thread.allocate_lock().acquire()  # shows that it would be seen
        def work():
            with guard("+50MB"): pass
        work()  # its imports take locks
        sys.setprofile(note)
        work(), take_one()
        sys.setprofile(None)
        older_child.communicate()
        report(takers=sorted(takers - {"memguard"}))
        """
    )
    assert outcome.facts["takers"] == ["__main__"]


def test_a_guard_ends_with_its_thread():
    run(
        f"""
        def rows():
            with guard("+30MB"): yield from range(9)
        async def enter_and_hang():
            with guard("+30MB"): await asyncio.sleep(999)
        def leave_a_task_pending():
            kept.append(loop := asyncio.new_event_loop())
            kept.append(loop.create_task(enter_and_hang()))
            loop.run_until_complete(asyncio.sleep(0.01))
        def on_a_thread(work):
            thread = threading.Thread(target=work); thread.start(); thread.join()
        generator, kept = rows(), []
        on_a_thread(lambda: next(generator))
        on_a_thread(leave_a_task_pending)
        on_a_thread(lambda: (guard('+30MB').__enter__() and None, __import__('gc').collect()))
        on_a_thread(lambda: kept.append(len(grow(100)) + len([0] * 10**7)))
        assert kept[-1] == 100 + 10**7 and list(generator) == list(range(1, 9))\n{IS_CLOSED}"""
    )


def test_a_fork_leaves_another_threads_guard_and_its_record_alone():
    run(
        """
        import os
        entered, done = threading.Event(), threading.Event()
        def hold():
            with guard("+300MB") as g:
                while not done.is_set(): g.used, entered.set()
        thread = threading.Thread(target=hold); thread.start(); entered.wait()
        for _ in range(30): os.waitpid(os.fork() or os._exit(0), 0)
        records = os.listdir(os.environ["XDG_STATE_HOME"] + "/memguard")
        done.set()
        assert any(name.startswith(f"{os.getpid()}-") for name in records)
        """
    )


def test_a_suspended_generator_that_holds_a_guard_lets_the_process_exit():
    for _ in range(5):
        run(
            """
        def rows():
            with guard(): yield from range(9)
        next(generator := rows())
            """
        )


def test_a_generators_consumer_that_makes_room_is_left_in_peace():
    run(
        """
        def rows():
            with guard("+50MB"): yield from range(999)
        generator, kept = rows(), []
        with stops():
            for _ in generator: kept += grow(1)
        time.sleep(0.7)  # longer than any allowance
        kept.clear()
        time.sleep(0.7)
        with guard("+30MB"): grow(10)
        with stops(): grow()
        """
    )


def test_under_gevent_only_the_greenlet_that_entered_is_stopped():
    facts = run_python(
        "from gevent import monkey, spawn; monkey.patch_all()"
        + GROW
        + """
bystander = spawn(lambda: len([time.sleep(0.001) for _ in range(300)]))
with stops(), guard("+50MB"): grow()
report(count=bystander.get())
""",
        timeout_s=60,
    ).facts
    assert facts == {"stopped": True, "count": 300}


def test_under_trio_a_waiting_block_is_stopped_when_it_resumes():
    run(
        """
        import trio
        async def main():
            with stops(), guard("+50MB"): await trio.to_thread.run_sync(grow, 150)
        trio.run(main)
        """
    )


def test_an_idle_pool_thread_gets_no_trip_from_a_generator_that_it_advanced():
    run(
        """
        from concurrent.futures import ThreadPoolExecutor
        def rows():
            with guard("+30MB"): yield from range(9)
        generator = rows()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(next, generator).result()
            held = grow(60)
            for n in range(100): assert pool.submit(abs, -n).result(30) == n
            with stops(): list(generator)
        """
    )


def test_a_trip_never_lands_in_the_event_loop_as_its_task_suspends():
    run(
        """
        async def main():
            loop = asyncio.get_running_loop()
            call_soon, held = loop.call_soon, []
            def slowly(*arguments, **options):  # the task is still current, and off the stack
                if not held: held.append(grow(60)), time.sleep(0.2)
                return call_soon(*arguments, **options)
            with stops(), guard("+50MB", gate=False):
                loop.call_soon = slowly
                await asyncio.sleep(0)
        asyncio.run(main())
        """
    )


def test_thousands_of_tasks_can_each_hold_a_guard():
    outcome = run(
        """
        async def one(all_in):
            with guard("+300MB"): await all_in.wait()
            return 1
        async def main():
            all_in = asyncio.Event()
            asyncio.get_running_loop().call_soon(asyncio.get_running_loop().call_soon, all_in.set)
            report(count=sum(await asyncio.gather(*(one(all_in) for _ in range(2000)))))
        asyncio.run(main())
        """
    )
    assert outcome.facts["count"] == 2000


@pytest.mark.native
@pytest.mark.parametrize("has_child", some_slow([False, True], True))
def test_a_peak_that_was_freed_before_anyone_could_act_is_not_lost(has_child):
    outcome = run(
        f"""
        import multiprocessing, subprocess, sys, polars as pl
        texts = [str(n) * 60 for n in range(250_000)]
        def turn():
            code = "import time; held = b'x' * 9**7; time.sleep(99)"
            child = {has_child} and subprocess.Popen([sys.executable, "-c", code])
            try:
                with guard("+20MB"): pl.Series(texts)
            except BudgetExceeded:
                raise SystemExit(3)
            finally:
                if child: child.kill()
        workers = [multiprocessing.get_context("fork").Process(target=turn) for _ in range(12)]
        for worker in workers: worker.start(), worker.join()
        report(statuses=[worker.exitcode for worker in workers])
        """
    )
    assert outcome.facts["statuses"] == [3] * 12


@pytest.mark.native
def test_ctrl_c_just_after_arrow_is_cancelled_stays_ctrl_c():
    outcome = run(
        """
        import io, pyarrow.csv
        from memguard._guard.core import core
        cancel, text = core.cancel_arrow, b"a,b\\n" + b"1,2.5\\n" * 20_000_000
        core.cancel_arrow = lambda n: cancel(n) and signal.raise_signal(signal.SIGINT)
        try:
            with guard("+60MB"): pyarrow.csv.read_csv(io.BytesIO(text))
        except KeyboardInterrupt as error:
            report(kind=type(error).__name__)
        """
    )
    assert outcome.facts["kind"] == "KeyboardInterrupt"


@pytest.mark.native
def test_ctrl_c_at_each_traced_instruction_of_a_stop_skips_no_exit():
    """The tracer is Python code, so that is where a signal's handler runs during a stop."""
    outcome = run(
        f"""
        import itertools, sys
        from memguard._guard.delivery import Delivery
        from memguard._host.release import release_memory
        lock, on_instruction = threading.Lock(), Delivery.on_instruction
        def work():
            with guard("+20MB") as g:
                try:
                    held = grow(30); g.check()
                finally:
                    with lock:
                        try: 1 / 0
                        except ZeroDivisionError: pass
        for chosen in itertools.count(1):
            steps = itertools.count(1)
            def interrupt(delivery, frame, detail):
                if frame.f_code is work.__code__ and next(steps) == chosen:
                    raise KeyboardInterrupt
                on_instruction(delivery, frame, detail)
                return frame.f_code is work.__code__
            Delivery.on_instruction = interrupt
            release_memory()  # or the block would reuse the last one's
            try:
                work()
                sys.exit(f"nothing was raised at {{chosen}}")
            except KeyboardInterrupt as error:
                assert type(error) is KeyboardInterrupt, chosen
            except BudgetExceeded:
                assert next(steps) <= chosen, f"the Ctrl-C at {{chosen}} was lost"
                break
            assert not lock.locked() and sys.exc_info()[1] is None, chosen
        report(steps=chosen)\n{IS_CLOSED}"""
    )
    assert outcome.facts["steps"] > 20
