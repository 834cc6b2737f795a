"""Where in a function an interrupt can be raised, and where the function is cleaning up.

Not everywhere: Python's compiler leaves some instructions outside the `try` or `with` that they
seem to be in, such as the jump that closes some loops in 3.12 and 3.13. But it gives the right
handlers to each instruction that can fail, and all that has an effect is among those.
"""

import dis
import itertools
import re
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import NamedTuple

# Patterns, which are compiled at the first stop: doing it here would slow each start.
_CAN_FAIL = (
    r"CALL(?!_INTRINSIC)|PRECALL|STORE_|DELETE_|BINARY_|INPLACE_|FOR_ITER|IMPORT_"
    r"|LOAD_(FAST(?!_AND)|GLOBAL|NAME|DEREF|ATTR|METHOD)|RETURN_(VALUE|CONST)|YIELD_VALUE"
)
# These match the names of a function's instructions, with a space after each. None is NONE.
_AWAIT = r"(GET_AWAITABLE (PUSH_NULL )?NONE (YIELD_FROM |SEND YIELD_VALUE RESUME ))?"
_ENTRY = rf"\b(SETUP_WITH|BEFORE_(ASYNC_)?WITH|LOAD_SPECIAL CALL) {_AWAIT}"
_EXIT = (
    r"\b(NONE NONE NONE (PRECALL )?CALL|NONE DUP_TOP DUP_TOP CALL_FUNCTION|WITH_EXCEPT_START) "
    + _AWAIT
)
_IS_NO_FINALLY = r"POP_EXCEPT|WITH_EXCEPT_START|END_ASYNC_FOR|.*_E(XC|G)_MATCH"
_NEVER_FALLS_THROUGH = r"RETURN_(VALUE|CONST)|RAISE_|RERAISE|JUMP_(FOR|BACK|ABS)"
_LOADS_CONSTANT = ("LOAD_CONST", "LOAD_COMMON_CONSTANT")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_MOST_CACHED = 512


class Offsets(NamedTuple):
    safe_points: frozenset[int]  # where an exception reaches the right handler; the next four too
    start: int
    loop_heads: frozenset[int]
    after_calls: frozenset[int]
    returns: frozenset[int]
    entries: frozenset[int]  # of `with` statements
    exits: frozenset[int]  # of those, and `finally` blocks


class _Instruction(NamedTuple):
    name: str
    offsets: range  # with its prefixes and caches, at any of which its frame may be found
    line: int | None
    target: int | None  # of a jump, as an index


_cache: dict[int, tuple[CodeType, Offsets]] = {}  # by id, since hashing code is slow


def offsets_in(code: CodeType) -> Offsets:
    if not (found := _cache.get(id(code))):
        if len(_cache) >= _MOST_CACHED:
            _cache.clear()
        found = _cache[id(code)] = code, _analyse(_instructions(code))
    return found[1]


def _analyse(code: list[_Instruction]) -> Offsets:
    def offsets(indexes: Iterable[int]) -> frozenset[int]:
        return frozenset(offset for index in indexes for offset in code[index].offsets)

    def next_safe_point(start: int) -> int:
        return next((index for index in range(start, len(code)) if index in safe_points), start)

    names = [each.name for each in code]
    entries = set(_matches(_ENTRY, names))
    with_lines = {code[index].line for index in entries}
    exits = {index for index in _matches(_EXIT, names) if code[index].line in with_lines}
    loops = {
        index: each.target
        for index, each in enumerate(code)
        if each.target is not None and each.target <= index and "NO_INTERRUPT" not in each.name
    }
    safe_points = {index for index, name in enumerate(names) if re.match(_CAN_FAIL, name)}
    safe_points -= {index + 1 for index, name in enumerate(names) if name == "SEND"}  # an `await`
    safe_points -= entries | exits
    # `while True:` may have no other place outside its `try`. The faulty jumps follow a test.
    for index in loops:
        if not re.search("_IF_|NOT_TAKEN", names[index - 1] + names[index]):
            safe_points.add(index)
    returns = {index for index in safe_points if names[index].startswith("RETURN_")}
    finally_lines = set(_lines_in_finally(code))
    exits |= {index for index, each in enumerate(code) if each.line in finally_lines} - returns
    calls = (index for index, name in enumerate(names) if name.startswith("CALL"))
    return Offsets(
        offsets(safe_points),
        min(offsets(safe_points), default=-1),
        offsets([*loops, *map(next_safe_point, loops.values())]),
        offsets(next_safe_point(index + 1) for index in calls),
        offsets(returns),
        offsets(entries),
        offsets(exits),
    )


def _instructions(code: CodeType) -> list[_Instruction]:
    lines = {at: line for start, end, line in code.co_lines() for at in range(start, end, 2)}
    every = list(dis.get_instructions(code))
    ends = [*(each.offset for each in every[1:]), len(code.co_code)]
    real = [pair for pair in zip(every, ends, strict=True) if pair[0].opcode != dis.EXTENDED_ARG]
    spans = [range(*ends, 2) for ends in itertools.pairwise([0, *(end for _, end in real)])]
    index_at = {span.start: index for index, span in enumerate(spans)}
    return [
        _Instruction(
            "NONE" if each.opname in _LOADS_CONSTANT and each.argrepr == "None" else each.opname,
            span,
            lines.get(each.offset),
            index_at[each.argval] if each.opcode in _JUMPS else None,
        )
        for (each, _), span in zip(real, spans, strict=True)
    ]


def _matches(pattern: str, names: list[str]) -> Iterator[int]:
    text = " ".join([*names, ""])
    for match in re.finditer(pattern, text):
        yield from range(text.count(" ", 0, match.start()), text.count(" ", 0, match.end()))


def _lines_in_finally(code: list[_Instruction]) -> Iterator[int]:
    """Each is compiled twice. One copy is a handler that tests nothing, and raises again."""
    handlers = [index for index, each in enumerate(code) if each.name == "PUSH_EXC_INFO"]
    handlers += [each.target or 0 for each in code if each.name == "SETUP_FINALLY"]
    for handler in handlers:
        reached, pending = set(), [handler]
        while pending:
            if (index := pending.pop()) in reached or re.match(_IS_NO_FINALLY, code[index].name):
                continue
            reached.add(index)
            name, _, _, target = code[index]
            pending += [] if re.match(_NEVER_FALLS_THROUGH, name) else [index + 1]
            pending += [] if target is None or name.startswith("SETUP_") else [target]
        if any(code[index].name == "RERAISE" for index in reached):
            body = (code[index] for index in reached if re.match(_CAN_FAIL, code[index].name))
            yield from (each.line for each in body if each.line)
