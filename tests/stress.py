"""Trips at random moments, with threads, nesting and forks.

`python stress.py COUNT SEED` goes on until COUNT guards have tripped. It fails on a lost trip or on
one outside its block, and prints the growth in bytes.
"""

import contextlib
import os
import random
import sys
import threading
import time

import psutil

import memguard
from memguard._host.release import release_memory

MIB = 1 << 20


def grow(randomly, total_bytes):
    """Holds about this much, in pieces of a random size."""
    piece_bytes = randomly.choice([400, 3000, 300_000, 4 * MIB])
    rows, swallows = [], randomly.random() < 0.3
    while len(rows) * piece_bytes < total_bytes:
        try:
            rows.append(b"x" * piece_bytes)
        except MemoryError:
            if not swallows:
                raise
            break
    return rows


def one_turn(randomly):
    """Returns whether the guard tripped."""
    total_bytes = randomly.randrange(4 * MIB, 20 * MIB)  # often just as the block ends
    gate, is_nested = randomly.random() < 0.5, randomly.random() < 0.3
    held = None
    try:
        with contextlib.ExitStack() as outer:
            if is_nested:
                outer.enter_context(memguard.guard(randomly.choice(["+6MB", "+99MB"]), gate=gate))
            with memguard.guard("+8MB", gate=gate) as guard:
                if randomly.random() < 0.02:
                    fork_and_wait()
                held = grow(randomly, total_bytes)
    except memguard.BudgetExceeded:
        return True
    assert guard.used <= guard.budget, f"a trip was lost: {len(held)} rows"
    return False


def fork_and_wait():
    pid = os.fork()
    if not pid:
        os._exit(0)
    os.waitpid(pid, 0)


def run(count, seed, failures):
    randomly = random.Random(seed)
    try:
        while count > 0 and not failures:
            count -= one_turn(randomly)
            for _ in range(200):  # a late trip would land here
                pass
            time.sleep(0)
    except BaseException as error:
        failures.append(error)


def private_bytes():
    release_memory()
    info = psutil.Process().memory_info()
    return info.rss - info.shared


def main(count, seed):
    failures = []
    run(20, seed, failures)
    before_bytes = private_bytes()
    run(count // 2, seed, failures)
    threads = [threading.Thread(target=run, args=(count // 6, n, failures)) for n in (1, 2)]
    for thread in threads:
        thread.start()
    run(count - count // 2 - 2 * (count // 6), seed + 1, failures)
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]
    print(private_bytes() - before_bytes)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
