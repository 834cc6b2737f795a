"""A stop leaves no lock held, and still reaches a block that waits for one."""

import pytest
from marks import some_slow
from support import run_python
from workloads import GROW

TOOLS = """
import logging, multiprocessing, os, queue, random, sys
from concurrent.futures import Future, ThreadPoolExecutor, wait
def ends(function):
    "On a new thread, since a re-entrant lock is free to the one that holds it."
    done = []
    thread = threading.Thread(target=lambda: done.append(function()), daemon=True)
    thread.start()
    thread.join(20)
    if not done:
        print("it hung or failed:", function, file=sys.stderr, flush=True)
        os._exit(1)  # an ordinary exit would wait for the hung pool
def run(function):
    function() if ON_MAIN else ends(function)
def stop_at_random(work):
    "Another thread passes the budget, so the trip may find the block anywhere."
    held = []
    grower = threading.Timer(random.uniform(0, 0.003), lambda: held.append(b"x" * (40 * MIB)))
    with stops(), guard("+20MB"):
        grower.start()
        work()
    grower.join()
"""

# `step` runs in a loop until it is stopped, and must then still work, or `check` in its place.
LOOPS = {
    "thread_pool": """
        pool = ThreadPoolExecutor(2)
        def step(): list(pool.map(abs, range(20)))
        check = pool.shutdown
    """,
    "new_threads": """
        before = set(threading.enumerate())
        def step():
            global pool
            pool = ThreadPoolExecutor(1)
            pool.submit(abs, 0)
            pool.shutdown(wait=False)
        def check():  # Python's exit wakes only the workers that their pools know of
            known = sys.modules["concurrent.futures.thread"]._threads_queues
            workers = [t for t in set(threading.enumerate()) - before if not t.daemon]
            assert all(worker in known for worker in workers)
    """,
    "many_futures": """
        futures = [Future() for _ in range(300)]
        def step(): wait(futures, timeout=0)
    """,
    "semaphore": """
        permits = threading.Semaphore(1)
        def step():
            with permits: pass
    """,
    "queue": """
        rows = queue.Queue()
        def step(): rows.put(0); rows.get(); rows.task_done()
    """,
    "process_lock": """
        lock = multiprocessing.Lock()
        def step():
            with lock: pass
    """,
    "logging": """
        log = logging.Logger("build")
        log.addHandler(logging.FileHandler(os.devnull))
        def step(): log.warning("a row")
    """,
    "logging_levels": """
        logs = [logging.getLogger(f"part{number}") for number in range(100)]
        def step(): logs[0].setLevel(logging.INFO)
    """,
    "acquire_then_try": """
        lock = threading.Lock()
        def step():
            lock.acquire()
            try: abs(0)
            finally: lock.release()
    """,
    "loop_inside_with": """
        lock = threading.Lock()
        def step():
            with lock:
                while True:
                    try: abs(0)
                    except ValueError: pass
        check = lock.acquire
    """,
    "loop_without_calls": """
        lock = threading.Lock()
        def step(count=0):
            with lock:
                while count >= 0: count += 1
        check = lock.acquire
    """,
    "own_context_manager": """
        class Turn:
            lock = threading.Lock()
            def __enter__(self): self.lock.acquire()
            def __exit__(self, *_): self.give_back()
            def give_back(self): self.lock.release()
        def step():
            with Turn(): abs(0)
    """,
    "generator_as_context_manager": """
        lock = threading.Lock()
        def begin(): lock.acquire()
        @contextlib.contextmanager
        def transaction():
            begin()
            abs(0)
            try: yield
            finally: lock.release()
        def step():
            with transaction(): pass
    """,
    "finally_without_an_error": """
        rows, busy = queue.Queue(), {}
        def clean_up(): busy.clear()
        def step():
            try:
                busy[0] = True
                rows.put(0), rows.get()
            finally:
                clean_up()
        def check(): assert not busy
    """,
    "progress_bar": """
        import tqdm
        tqdm.tqdm.monitor_interval = 0
        bar = tqdm.tqdm(total=10**9, file=open(os.devnull, "w"), mininterval=0, miniters=1)
        step = bar.update
        def check(): bar.update(), bar.close()
    """,
}

# Each of these would never end.
WAITS = {
    "event": "threading.Event().wait()",
    "future": "Future().result()",
    "full_process_queue": "rows = multiprocessing.Queue(1); rows.put(0); rows.put(0)",
    "pipe": "reader, writer = multiprocessing.Pipe(); reader.recv()",
    "bare_acquire": "lock = threading.Lock(); lock.acquire(); lock.acquire()",
    "bare_with": "lock = threading.Lock(); lock.acquire()\n    with lock: pass",
    "process_with": "lock = multiprocessing.Lock(); lock.acquire()\n    with lock: pass",
    "child_with_timeout": "child.wait(timeout=300)",
}

# These grow without ever leaving the kind of code that a trip avoids.
RUNAWAYS = {
    "pool_map": "pool.map(abs, range(300_000))",
    "enter": "with Loader(): pass",
    "exit": "with Flusher(): pass",
    "finally": "try: abs(0)\n        finally: Loader().__enter__()",
}

EITHER_THREAD = pytest.mark.parametrize("on_main", [True, False], ids=["main", "other"])


@pytest.mark.native
@pytest.mark.parametrize("on_main", some_slow([True, False], False), ids=["main", "other"])
@pytest.mark.parametrize("name", LOOPS)
def test_what_a_stopped_loop_used_still_works(name, on_main):
    script = f"""
ON_MAIN = {on_main}
random.seed(0)
def loop():
    while True: step()
check = None
for _ in range(25):
    if True:{LOOPS[name]}
    run(lambda: stop_at_random(loop))
    ends(check or step)
"""
    outcome = run_python(GROW + TOOLS + script)
    assert outcome.facts["stopped"]
    assert "Exception" not in outcome.stderr


@pytest.mark.native
def test_a_trip_does_not_land_in_an_audit_hook_that_the_guard_has_set_off():
    """The guard's signal handler calls `id`, which is audited, and may be signalled again then."""
    script = """
import signal
is_in_hook, hook_errors, signal_count = False, [], 0
def audit(event, arguments):
    global is_in_hook, signal_count
    if is_in_hook or event != "builtins.id": return
    if threading.current_thread() is not threading.main_thread(): return
    is_in_hook = True
    try:
        signal_count += 1
        signal.raise_signal(signal.SIGURG)
    except BaseException as error:
        hook_errors.append(repr(error))
        raise
    finally:
        is_in_hook = False
def loop():
    while True: abs(0)
sys.addaudithook(audit)
for _ in range(5): stop_at_random(loop)
report(hook_errors=hook_errors, was_signalled=signal_count > 0)
"""
    facts = run_python(GROW + TOOLS + script).facts
    assert facts == {"stopped": True, "hook_errors": [], "was_signalled": True}


@pytest.mark.native
@EITHER_THREAD
@pytest.mark.parametrize("taking", ["with condition: pass", "take_by_hand()"])
def test_a_lock_that_comes_free_during_the_stop_is_given_back(taking, on_main):
    script = f"""
ON_MAIN = {on_main}
random.seed(0)
condition = threading.Condition(lock := threading.Lock())
def take_by_hand():
    lock.acquire()
    try: abs(0)
    finally: lock.release()
def work():
    {taking}
    while True: time.sleep(0.001)
for _ in range(40):
    lock.acquire()
    threading.Timer(random.uniform(0.01, 0.06), lock.release).start()
    run(lambda: stop_at_random(work))
    ends(take_by_hand)
"""
    assert run_python(GROW + TOOLS + script).facts["stopped"]


@pytest.mark.parametrize("name", WAITS)
def test_a_wait_is_ended(name):
    script = f"""
import subprocess
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
def work():
    {WAITS[name]}
stop_at_random(work)
child.communicate()
"""
    assert run_python(GROW + TOOLS + script, timeout_s=50).facts["stopped"]


@pytest.mark.native
@EITHER_THREAD
@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_long_loop_in_such_code_is_stopped_at_the_budget(name, on_main):
    script = f"""
ON_MAIN = {on_main}
pool = ThreadPoolExecutor(2)
class Loader(contextlib.nullcontext):
    def __enter__(self):
        rows = []
        for number in range(3_000_000): rows.append(str(number))
class Flusher(contextlib.nullcontext):
    def __exit__(self, *_): Loader().__enter__()
def work():
    with rises_less_than(46), stops(), guard("+30MB"):
        {RUNAWAYS[name]}
run(work)
ends(lambda: pool.submit(abs, 0).result())
ends(pool.shutdown)
"""
    assert run_python(GROW + TOOLS + script).facts["stopped"]


@pytest.mark.native
@EITHER_THREAD
def test_large_steps_in_a_clean_up_are_stopped_near_the_budget(on_main):
    script = f"""
from memguard._guard.watch import watch
ON_MAIN = {on_main}
def work():
    with rises_less_than(30 + 64 + 16), stops(), guard("+30MB", gate=False):
        try: abs(0)
        finally:
            rows = grow(30)
            watch().await_tick()  # the bound is on what follows the trip, not on the poller's delay
            for _ in range(300): rows.append(b"x" * MIB)
run(work)
"""
    assert run_python(GROW + TOOLS + script).facts["stopped"]


@EITHER_THREAD
def test_entries_and_exits_run_whole_while_another_thread_grows(on_main):
    script = f"""
ON_MAIN = {on_main}
def steps():
    (grower := threading.Thread(target=lambda: held.append(grow(150)))).start()
    for _ in range(20): time.sleep(0.005), done.append(1)
    grower.join()
    done.append(1)
async def awaited_steps():
    held.append(grow(40))
    for _ in range(21): await asyncio.sleep(0.005), done.append(1)
class Entry(contextlib.nullcontext):
    def __enter__(self): steps()
    async def __aenter__(self): await awaited_steps()
class Exit(contextlib.nullcontext):
    def __exit__(self, *_): steps()
    async def __aexit__(self, *_): await awaited_steps()
def plain(manager):
    with stops(), guard("+20MB"):
        with manager: pass
        done.clear()
async def in_a_task(manager):
    with stops(), guard("+20MB", gate=False):
        async with manager: pass
        done.clear()
for manager in (Entry(), Exit()):
    for work in (plain, lambda manager: asyncio.run(in_a_task(manager))):
        done, held = [], []
        run(lambda: work(manager))
        assert len(done) == 21, (manager, work, done)
"""
    assert run_python(GROW + TOOLS + script).facts["stopped"]


@EITHER_THREAD
def test_a_trip_that_a_task_has_kept_does_not_come_back_as_ctrl_c(on_main):
    script = f"""
ON_MAIN = {on_main}
loop = asyncio.new_event_loop()
async def runaway():
    held = b"x" * (40 * MIB)
    while True: abs(0)
async def parent(): await asyncio.gather(runaway())
def work():
    task = loop.create_task(parent())
    with stops(), guard("+20MB", gate=False): loop.run_until_complete(task)
    loop.run_until_complete(asyncio.wait([task]))
    report(kept=isinstance(task.exception(), RuntimeError))
run(work)
"""
    assert run_python(GROW + TOOLS + script).facts == {"stopped": True, "kept": True}


@pytest.mark.native
@EITHER_THREAD
def test_a_librarys_callback_in_an_event_loop_runs_whole(on_main, tmp_path):
    library = tmp_path / "site-packages" / "ticker.py"
    library.parent.mkdir()
    library.write_text("def tick(loop):\n    sorted(range(9))\n    loop.call_soon(tick, loop)\n")
    script = f"""
ON_MAIN = {on_main}
sys.path.append({str(library.parent)!r})
import ticker
random.seed(0)
loop = asyncio.new_event_loop()
loop.call_soon(ticker.tick, loop)
for _ in range(6):
    run(lambda: stop_at_random(loop.run_forever))
    assert [handle._callback for handle in loop._ready] == [ticker.tick]
"""
    assert run_python(GROW + TOOLS + script).facts["stopped"]
