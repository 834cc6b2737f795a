"""Which lines count as setting up or undoing something, on each Python's own bytecode."""

import sys
import textwrap

import pytest

from memguard._guard.delivery import brackets

# Each `at` is told whether its line is in a bracket.
BODIES = {
    "finally": """
        try: at(False)
        finally:
            at(True)
            for _ in [0]:
                at(True)
        at(False)
    """,
    "finally_after_return": """
        try: return at(False)
        finally: at(True)
    """,
    "work_that_follows_a_handler": """
        while True:
            try: next(iter([]))
            except StopIteration: break
        at(False)
    """,
    "with_and_comprehension": """
        with open(os.devnull), at(False):
            [at(False) for _ in [0]]
    """,
    "await": """
        await asyncio.sleep(0, at(False))
        async with asyncio.Lock(): at(False)
    """,
    "after_async_for": """
        async def rows(): yield 0
        async for _ in rows(): at(False)
        try: at(False)
        finally: at(True)
    """,
    "lock_without_a_try": """
        at(False)
        lock.acquire()
        at(True)
        lock.release()
        at(False)
    """,
    "lock_with_a_try": """
        lock.acquire()
        try: at(False)
        finally: lock.release()
    """,
}
SCRIPT = """
import asyncio, os, threading
lock = threading.Lock()
async def main():{}
asyncio.run(main())
"""


@pytest.mark.parametrize("name", BODIES)
def test_lines(name):
    wanted, found = [], []

    def at(is_inside):
        wanted.append(is_inside)
        found.append(brackets.is_inside([sys._getframe(1)]))
        return memoryview(b"")

    body = textwrap.indent(textwrap.dedent(BODIES[name]), "    ")
    exec(compile(SCRIPT.format(body), __file__, "exec"), {"at": at})
    assert wanted and found == wanted
