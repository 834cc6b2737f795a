"""Trips at random moments, with Ctrl-C, threads, asyncio tasks, nesting and forks among them.

`python stress.py COUNT SEED` goes on until COUNT guards have tripped. It fails on a lost trip or
Ctrl-C, on a trip outside its block and on anything left behind. It prints the growth in bytes.
"""

import asyncio
import gc
import importlib
import os
import random
import signal
import sys
import threading
import time
import warnings

import psutil

import memguard
from memguard._host.release import release_memory

MIB = 1 << 20
FIND_AND_LOAD, THREAD_START = importlib._bootstrap._find_and_load, threading.Thread.start


class Turn:
    """The random choices for one guarded block."""

    def __init__(self, randomly):
        self.total_bytes = randomly.randrange(MIB, 5 * MIB)  # often just as the block ends
        if randomly.random() < 0.01:  # or a thread whose heap has kept 5 MiB would never trip
            self.total_bytes = 70 * MIB
        self.piece_bytes = randomly.choice([400, 3000, 300_000, 2 * MIB, 9 * MIB])
        self.gate, self.swallows = randomly.random() < 0.6, randomly.random() < 0.3
        self.outer_budget = randomly.choice([None] * 5 + ["+1MB", "+99MB"])
        self.forks = randomly.random() < 0.02
        self.guard = memguard.guard("+2MB", gate=self.gate)
        release_memory(
            collect=False
        )  # or what the last turn has freed would be headroom for this one

    def work(self):
        if self.forks:
            fork_and_wait()
        rows = []
        while len(rows) * self.piece_bytes < self.total_bytes:
            try:
                rows.append(b"x" * self.piece_bytes)
            except MemoryError:
                if not self.swallows:
                    raise
                break
        return rows

    def run(self):
        """Returns whether a guard tripped."""
        try:
            if self.outer_budget:
                with memguard.guard(self.outer_budget, gate=self.gate), self.guard:
                    self.work()
            else:
                with self.guard:
                    self.work()
        except memguard.BudgetExceeded:
            return True
        return self.check_none_lost()

    async def run_in_task(self):
        try:
            with self.guard:
                await asyncio.sleep(0)
                rows = self.work()
                await asyncio.sleep(0)
                del rows
        except memguard.BudgetExceeded:
            return True
        return self.check_none_lost()

    def check_none_lost(self):
        assert self.guard.peak <= self.guard.budget, f"a trip was lost: {vars(self)}"
        return False


def fork_and_wait():
    parent_pid = os.getpid()
    try:
        os.waitpid(os.fork() or os._exit(0), 0)
    finally:
        if os.getpid() != parent_pid:
            os._exit(0)


def linger():
    """A late trip or refusal would land here."""
    for _ in range(100):
        pass
    time.sleep(0)


def plainly(count, randomly):
    while count > 0:
        count -= Turn(randomly).run()
        linger()


def with_ctrl_c(count, randomly):
    """The kernel's timer stands in for the key, with the handler that Python gives SIGINT."""
    swallowed = []  # Python itself drops an interrupt that lands in a finalizer
    sys.unraisablehook = lambda report: swallowed.append(report.exc_type)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    # The timer's own word will not do: cancelled in its last microsecond, it seems to have run out.
    arrivals, notices = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(notices)
    while count > 0:
        turn, delay_s = Turn(randomly), 10 ** randomly.uniform(-4, -1)
        turn.forks = False  # with or without a guard, that can leave logging's lock held
        try:
            signal.setitimer(signal.ITIMER_REAL, delay_s)
            count -= turn.run()
            left_s, _ = signal.setitimer(signal.ITIMER_REAL, 0)
            linger()
            if not (left_s or swallowed):
                time.sleep(1)  # the timer has run out, so its signal may be on its way
                assert signal.SIGALRM not in drained(arrivals), f"a Ctrl-C was lost: {vars(turn)}"
        except KeyboardInterrupt as error:
            assert type(error) is KeyboardInterrupt, "a trip has left its block"
        assert set(swallowed) <= {KeyboardInterrupt}, swallowed
        swallowed.clear()
        drained(arrivals)
        check_nothing_is_left()
    sys.unraisablehook = sys.__unraisablehook__
    os.close(signal.set_wakeup_fd(-1))
    os.close(arrivals)


def drained(descriptor):
    try:
        return os.read(descriptor, MIB)
    except BlockingIOError:
        return b""


def on_threads(count, randomly):
    failures = []

    def run(seed):
        try:
            plainly(count // 3, random.Random(seed))
        except BaseException as error:
            failures.append(error)

    threads = [threading.Thread(target=run, args=(randomly.random(),)) for _ in range(2)]
    for thread in threads:
        thread.start()
    plainly(count - 2 * (count // 3), randomly)
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]


def in_tasks(count, randomly):
    async def run(count):
        while count > 0:
            count -= await Turn(randomly).run_in_task()
            await asyncio.sleep(0)  # a late cancellation would land here

    async def run_all():
        await asyncio.gather(run(count // 3), run(count // 3), run(count - 2 * (count // 3)))

    asyncio.run(run_all())


def check_nothing_is_left():
    assert importlib._bootstrap._find_and_load is FIND_AND_LOAD
    assert threading.Thread.start is THREAD_START
    assert psutil.Process().num_threads() < 20, "pollers are stuck"
    assert signal.getsignal(signal.SIGURG) == signal.SIG_DFL
    bytes(64 * MIB)  # an open guard would refuse it


def private_bytes():
    release_memory()
    info = psutil.Process().memory_info()
    return info.rss - info.shared


def main(count, seed):
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
    randomly, ways = random.Random(seed), [plainly, with_ctrl_c, on_threads, in_tasks]
    for way in ways:
        way(12, randomly)
    gc.freeze()  # each stop collects
    before_bytes, descriptors = private_bytes(), psutil.Process().num_fds()
    for index, way in enumerate(ways):
        way((count + index) // len(ways), randomly)
        check_nothing_is_left()
    assert psutil.Process().num_fds() == descriptors, psutil.Process().open_files()
    print(private_bytes() - before_bytes)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
