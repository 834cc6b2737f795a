"""Finds code that sets something up or undoes it, and that has no handler to finish it if cut.

A trip that has waited for a library's call to return would otherwise land in the next thing to run,
which is often that call's clean-up.
"""

from __future__ import annotations

import dis
import functools
from types import CodeType, FrameType

from memguard._guard.delivery import bytecode
from memguard._profile import frames

ENTRIES_AND_EXITS = ("__enter__", "__aenter__", "__exit__", "__aexit__")
_EVENT_LOOPS_CALLBACK = ("asyncio.events", "_run")
_NEVER_FALL_THROUGH = (
    *("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"),
    *("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"),
)


def is_inside(stack: list[FrameType]) -> bool:
    """`stack` is innermost first."""
    # A library's callback may be all that would wake a task. The user's own code is fair game.
    is_librarys = not frames.is_users(stack[0].f_code.co_filename)
    return stack[0].f_code.co_name in ("acquire", "release") or any(
        each.f_code.co_name in ENTRIES_AND_EXITS
        or (is_librarys and (frames.module_of(each), each.f_code.co_name) == _EVENT_LOOPS_CALLBACK)
        or each.f_lasti in _bracket_offsets(each.f_code)
        for each in stack
    )


@functools.lru_cache(bytecode.CACHED_CODE_COUNT)
def _bracket_offsets(code: CodeType) -> frozenset[int]:
    line_at = bytecode.lines_by_offset(code)
    lines = _lines_in_finally(code, line_at)
    for release in bytecode.lines_that_name(code, "release") - lines:
        acquires = [line for line in bytecode.lines_that_name(code, "acquire") if line < release]
        lines.update(range(max(acquires, default=release + 1), release + 1))
    return frozenset(offset for offset, line in line_at.items() if line in lines)


def _lines_in_finally(code: CodeType, line_at: dict[int, int]) -> set[int]:
    """Python compiles such a block twice: for the usual path, and for an exception."""
    instructions = list(dis.get_instructions(code))
    usual = _offsets_on_usual_paths(instructions)
    on_usual_paths: set[int] = set()
    in_handlers: set[int] = set()
    for each in instructions:
        is_call = each.opname.startswith("CALL") and "INTRINSIC" not in each.opname
        if (is_call or each.opname == "FOR_ITER") and (line := line_at.get(each.offset)):
            (on_usual_paths if each.offset in usual else in_handlers).add(line)
    # Python 3.10 may also copy a `with` statement's exit.
    withs = {line_at[each.offset] for each in instructions if each.opname == "SETUP_WITH"}
    return (on_usual_paths & in_handlers) - withs


def _offsets_on_usual_paths(instructions: list[dis.Instruction]) -> set[int]:
    index_at = {each.offset: index for index, each in enumerate(instructions)}
    # An `async for` ends by way of an exception.
    starts = [0, *(each.offset for each in instructions if each.opname == "END_ASYNC_FOR")]
    reached: set[int] = set()
    while starts:
        for index in range(index_at[starts.pop()], len(instructions)):
            if (each := instructions[index]).offset in reached:
                break
            reached.add(each.offset)
            if each.opcode in bytecode.JUMPS and not each.opname.startswith("SETUP_"):
                starts.append(each.argval)
            if each.opname in _NEVER_FALL_THROUGH:
                break
    return reached
