"""What a frame's bytecode says of the place that it is at."""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from collections.abc import Sequence
from types import CodeType, FrameType

JUMPS = {*dis.hasjrel, *dis.hasjabs}
CACHED_CODE_COUNT = 256


def may_block(frame: FrameType) -> bool:
    """False at a loop's jump and a function's start, where running code is seen repeatedly too."""
    is_starting = frame.f_lasti < 0 or dis.opname[_opcode(frame)] == "RESUME"
    return not is_starting and _opcode(frame) not in JUMPS


def is_at_turn(frame: FrameType) -> bool:
    """Whether it is at either end of the jump that closes a loop."""
    jumps = _backward_jumps(frame.f_code)
    return frame.f_lasti in jumps or frame.f_lasti in jumps.values()


def is_where_ctrl_c_lands(frame: FrameType) -> bool:
    """For a tracer, which sees each instruction before it runs."""
    code, here = frame.f_code, frame.f_lasti
    return here in _backward_jumps(code) or here in _offsets_after_calls(code)


def is_on_line_that_acquires(frame: FrameType) -> bool:
    """As in `lock.acquire()`, where the `try` that will release it has yet to begin."""
    return frame.f_lineno in lines_that_name(frame.f_code, "acquire")


def skips_handlers(frame: FrameType, handled: BaseException | None) -> bool:
    """Whether an exception here would miss the `try` or `with` that the code seems to be in.

    Python 3.10 looks for signals between an error and the first step of its handler. From 3.12 one
    end of some loops lies outside, and from 3.14 so does the call of `__enter__`.
    """
    if sys.version_info < (3, 12):
        trace = handled.__traceback__ if handled else None
        return trace is not None and (trace.tb_frame, trace.tb_lasti) == (frame, frame.f_lasti)
    is_entering = dis.opname[_opcode(frame, 2)] == "LOAD_SPECIAL"
    return is_entering or frame.f_lasti in _unprotected_turns(frame.f_code)


def lands_in_block(frame: FrameType) -> bool:
    """Whether an exception that is sent now will be raised before the block's `__exit__` starts.

    Python looks for one after a call, at a loop's end and at a function's start. Without the C
    core `__exit__` is such a function, and an exception there would leave the guard open.
    """
    here = frame.f_lasti
    instructions = list(dis.get_instructions(frame.f_code))
    current = next((each for each in reversed(instructions) if each.offset <= here), None)
    if current is None or "CALL" in current.opname or current.opname == "RESUME":
        return True
    # The same holds in a loop, unless that enters a `with` and so may be around the guard.
    entries = [each.offset for each in instructions if "WITH" in each.opname]
    return any(
        jump.argval <= here <= jump.offset and not any(jump.argval <= at <= here for at in entries)
        for jump in instructions
        if jump.opcode in JUMPS
    )


def _opcode(frame: FrameType, bytes_before: int = 0) -> int:
    return frame.f_code.co_code[max(frame.f_lasti - bytes_before, 0)]


def _handlers(code: CodeType, offsets: Sequence[int]) -> list[int | None]:
    """Where an exception at each would go. Python 3.10 has no such table."""
    entries = getattr(dis.Bytecode(code), "exception_entries", ())
    return [next((e.target for e in entries if e.start <= at < e.end), None) for at in offsets]


@functools.lru_cache(CACHED_CODE_COUNT)
def _backward_jumps(code: CodeType) -> dict[int, int]:
    """From each one's offset to its target's."""
    jumps: dict[int, int] = {}
    prefix: list[int] = []  # a long jump may be reported at the instruction that extends it
    for each in dis.get_instructions(code):
        is_backward = each.opcode in JUMPS and each.argval <= each.offset
        if is_backward and "NO_INTERRUPT" not in each.opname:
            jumps |= dict.fromkeys([*prefix, each.offset], each.argval)
        prefix = [*prefix, each.offset] if each.opcode == dis.EXTENDED_ARG else []
    return jumps


@functools.lru_cache(CACHED_CODE_COUNT)
def _unprotected_turns(code: CodeType) -> frozenset[int]:
    """The ends of loops that have no handler, where the other end has one."""
    offsets: set[int] = set()
    for ends in _backward_jumps(code).items():
        handlers = _handlers(code, ends)
        if handlers.count(None) == 1:
            offsets.add(ends[handlers.index(None)])
    return frozenset(offsets)


@functools.lru_cache(CACHED_CODE_COUNT)
def _offsets_after_calls(code: CodeType) -> frozenset[int]:
    """Not where the call is the last step of a `try` or `with`: the next one lies outside."""
    instructions = list(dis.get_instructions(code))
    handlers = _handlers(code, [each.offset for each in instructions])
    steps = itertools.pairwise(zip(instructions, handlers, strict=True))
    return frozenset(
        after.offset
        for (call, handler), (after, handler_after) in steps
        if call.opname.startswith("CALL") and handler == handler_after and not after.is_jump_target
    )


@functools.lru_cache(CACHED_CODE_COUNT)
def lines_that_name(code: CodeType, verb: str) -> frozenset[int]:
    """For "acquire", those with `lock.acquire()` or `_acquireLock()`."""
    names = [name for name in code.co_names if name.lstrip("_").startswith(verb)]
    instructions = dis.get_instructions(code) if names else ()
    loads = [each for each in instructions if each.opcode in dis.hasname and each.argval in names]
    line_at = lines_by_offset(code) if loads else {}
    return frozenset(line_at[each.offset] for each in loads)


def lines_by_offset(code: CodeType) -> dict[int, int]:
    """An instruction that has no line, as some loops' jumps do, gets that of the one before."""
    lines: dict[int, int] = {}
    last_line = code.co_firstlineno
    for start, end, line in code.co_lines():
        last_line = line or last_line
        lines |= dict.fromkeys(range(start, end, 2), last_line)
    return lines
