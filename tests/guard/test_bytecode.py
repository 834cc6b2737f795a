"""Where an interrupt may land, and what counts as clean-up, on each Python's own bytecode."""

import asyncio
import itertools
import random
import sys
import textwrap
from contextlib import suppress

import pytest
from support import run_python

from memguard._guard.delivery.bytecode import offsets_in

# Each `at` is told what its line is.
BODIES = {
    "finally": """
        try: at("work")
        finally:
            at("exit")
            for _ in [0]:
                try: at("exit")
                except OSError: pass
            at("exit")
        at("work")
    """,
    "finally_after_return": """
        try: return at("work")
        finally: at("exit")
    """,
    "finally_in_a_handler": """
        try: {}[0]
        except KeyError as error:
            try: at("work")
            finally: at("exit")
            at("work")
        return at("work")
    """,
    "work_that_follows_a_handler": """
        while True:
            try: next(iter([]))
            except StopIteration: break
        return at("work")
    """,
    "handler_that_raises": """
        with suppress(KeyError):
            try: {}[0]
            except KeyError:
                at("work")
                raise
    """,
    "with": """
        with Manager(at("work")) as manager, Manager(): [at("work") for _ in [0]]
        with Manager(): {}[0]
        at("work", None, None, None)
    """,
    "async_with": """
        async with Manager(): await asyncio.sleep(0, at("work"))
        async with Manager(): {}[0]
    """,
    "after_async_for": """
        async def rows(): yield 0
        async for _ in rows(): at("work")
        try: at("work")
        finally: at("exit")
    """,
}


@pytest.mark.parametrize("name", BODIES)
def test_entries_exits_and_work_are_told_apart(name):
    wanted, found = [], []

    def at(kind, *_, depth=1):
        frame = sys._getframe(depth)
        offsets, at = offsets_in(frame.f_code), frame.f_lasti
        wanted.append(kind)
        found.append("entry" if at in offsets.entries else "exit" * (at in offsets.exits) or "work")

    class Manager:
        def __init__(self, _=None):
            pass

        def __enter__(self):
            at("entry", depth=2)

        def __exit__(self, *_):
            return not at("exit", depth=2)

        async def __aenter__(self):
            at("entry", depth=2), await asyncio.sleep(0), at("entry", depth=2)

        async def __aexit__(self, *_):
            return at("exit", depth=2), await asyncio.sleep(0), at("exit", depth=2)

    names = {"at": at, "Manager": Manager, "asyncio": asyncio, "suppress": suppress}
    exec("async def main():" + textwrap.indent(textwrap.dedent(BODIES[name]), "    "), names)
    asyncio.run(names["main"]())
    assert wanted and found == wanted


def random_block(randomly, depth, is_in_loop=False):
    def block(is_loop=is_in_loop):
        return textwrap.indent(random_block(randomly, depth - 1, is_loop), " ")

    simple = ["pass", "x = abs(0)", "y = x and x", "[n for n in (1, 2)]", "if turn(): return x"]
    simple += ["if turn(): return abs(0)", "if turn(): {}[0]", "y = [" + "x, " * 150 + "]"]
    simple += ["if turn(): break", "if turn(): continue"] * is_in_loop
    compound = [
        lambda: f"with Manager():\n{block()}",
        lambda: f"with Manager() as y, Manager():\n{block()}",
        lambda: f"while turn():\n{block(True)}",
        lambda: (
            f"while True:\n try: x = turn()\n except OSError: pass\n if x: break\n{block(True)}"
        ),
        lambda: f"for _ in (1, 2):\n{block(True)}",
        lambda: f"if turn():\n{block()}\nelse:\n{block()}",
        lambda: f"try:\n{block()}\nexcept KeyError as error:\n{block()}",
        lambda: f"try:\n{block()}\nfinally:\n x = 0",
    ]
    return "\n".join(
        randomly.choice(compound)()
        if depth and randomly.random() < 0.7
        else randomly.choice(simple)
        for _ in range(randomly.randint(1, 2))
    )


def test_no_landing_skips_the_exit_of_a_with():
    """Python's own Ctrl-C does, in some loops on 3.12 and 3.13."""
    randomly, counter = random.Random(0), itertools.count()
    sources = [
        f"def f{next(counter)}(x=0):\n with Manager():\n"
        + textwrap.indent(random_block(randomly, 3), "  ")
        for _ in range(60)
    ]
    script = f"""
        import itertools, random, sys
        from memguard._guard.core import core
        from memguard._guard.delivery import tracing
        from memguard._guard.delivery.bytecode import offsets_in
        class Manager:
            def __enter__(self): entered.append(self)
            def __exit__(self, *_): entered.remove(self)
        def turn(): return randomly.random() < 0.5
        def listener(frame, event, error):
            if event == "on_instruction" and frame.f_lasti in offsets.safe_points:
                if frame.f_code is function.__code__ and next(steps) == doomed:
                    raise KeyboardInterrupt
            return frame.f_code is function.__code__
        (slot := core.NativeScope(1 << 60, 0, False, None)).open(False)
        function, count = turn, 0
        offsets, steps, doomed = offsets_in(turn.__code__), itertools.count(), -1
        tracing.listen(listener)
        for number, source in enumerate({sources!r}):
            exec(source)
            offsets = offsets_in((function := globals()[f"f{{number}}"]).__code__)
            for doomed in itertools.count(0, 1 + 6 * ("x, x" in source)):
                entered, steps, randomly = [], itertools.count(), random.Random(number)
                tracing.follow(slot, [])
                try: function()
                except KeyError: break
                except KeyboardInterrupt: count += 1
                else: break
                assert not entered, (source, doomed)
        report(count=count)
    """
    assert run_python(script).facts["count"] > 1000
