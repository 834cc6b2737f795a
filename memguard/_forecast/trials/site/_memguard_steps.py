"""Divides a trial into steps, and logs the memory usage at the end of each.

A step is one line of the user's code, or one whole loop. Calls to the user's own functions are
stepped into, unless a loop makes them. So every trial of a build has the same few steps, whatever
the size of its sample, and each step can be extrapolated separately.
"""

import collections
import contextlib
import dis
import functools
import importlib
import importlib.machinery
import itertools
import os
import sys
import threading
import time
import types
from collections.abc import Iterator
from typing import Any

events: Any = importlib.import_module("_memguard_events")
heap: Any = importlib.import_module("_memguard_heap")
errors: Any = importlib.import_module("_memguard_errors")
# This is loaded by its path, since the build's Python may not have memguard installed.
_ORIGINS = os.path.join(__file__.rpartition("_forecast")[0], "_profile", "origins.py")
origins: Any = types.ModuleType("_memguard_origins")
origins.__file__ = _ORIGINS
importlib.machinery.SourceFileLoader(origins.__name__, _ORIGINS).exec_module(origins)
_is_users_file = functools.cache(origins.is_users)

_RESUMABLE = 0x20 | 0x80 | 0x200  # the flags of generators and coroutines
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>")  # functions, before Python 3.12
_MAX_STEPS = 500  # then no more calls are stepped into
_ENOUGH_ITERATIONS = 9  # with fewer, the batch size is looked for in the loop's header
# Measure a loop's first lines, and then one in every so many. A prime avoids aliasing.
_MEASURED_FIRST, _MEASURED_EVERY = 300, 47
_LONG_ITERATION_S = 0.002  # a shorter iteration cannot allocate enough to hide a later copy

_build_files: set[str] = set()
_followed: set[tuple[object, object]] = set()  # each function, and the line that called it
_stack: list["_Frame"] = []
_step_count = 0
_has_steps = _is_in_loop = False


class _Frame:
    """A running function of the user's code, and its current step."""

    def __init__(self, frame: Any) -> None:
        self.frame, self.loops = frame, _loop_lines(frame.f_code)
        lines, steps = _line_by_offset(frame.f_code), dis.get_instructions(frame.f_code)
        self._for_lines = {lines.get(each.offset) for each in steps if each.opname == "FOR_ITER"}
        self.first = self.last = frame.f_lineno or 1  # the step's lines
        self.iterations: int | None = None  # how often a loop reached its first line
        self.grown_pages: collections.Counter[int] = collections.Counter()  # by line
        self._line_count = self._measured_line = self._pages = 0
        self._statm, self._visits = -1, errors.visits[frame.f_code]
        self._iteration_at, self._iterations_high_water = time.monotonic(), 0
        # Read locals only at entry. Later, their snapshot could keep a large value alive.
        self._arguments = {k: v for k, v in frame.f_locals.items() if type(v) is int}

    def on_event(self, frame: Any, event: str, value: Any) -> Any:
        number = frame.f_lineno
        if not _has_steps:  # in a forked worker
            return errors.watch(frame)
        if event == "line":
            self._visits[number] += 1
        if event == "exception":
            errors.on_error(frame, *value)
        elif event == "return":
            self.end_step()
            _stack.pop()
            errors.log_return(frame)
        elif event == "line" and number and not self.first <= number <= self.last:
            self.end_step()
            self._begin_step(number)
        elif _is_in_loop and event == "line" and self.first == self.last:
            self.iterations = (self.iterations or 0) + 1
            if number in self._for_lines:  # no event follows a `while` loop's last iteration
                self.end_iteration()
        elif _is_in_loop and event == "line":
            self.iterations = (self.iterations or 0) + (number == self.first)
            self._line_count += 1
            is_due = self._line_count < _MEASURED_FIRST or not self._line_count % _MEASURED_EVERY
            if is_due or self._measured_line:
                self._measure_line(number)
        elif event == "line" and number in self.loops:  # the function starts on the loop's line
            self._begin_step(number)
        return self.on_event

    def on_comprehension(self, frame: Any, event: str, _value: object) -> Any:
        is_at_start = event == "line" and frame.f_lineno == self.first
        self.iterations = (self.iterations or 0) + is_at_start
        self.end_iteration()
        return self.on_comprehension

    def end_iteration(self) -> None:
        """Reset the high-water mark, or the iterations' peak would hide a final concatenation."""
        before, self._iteration_at = self._iteration_at, time.monotonic()
        if self._iteration_at - before > _LONG_ITERATION_S:
            self._iterations_high_water = max(self._iterations_high_water, events.take_high_water())

    def end_step(self) -> None:
        global _step_count, _is_in_loop
        if self._statm >= 0:
            with contextlib.suppress(OSError):
                os.close(self._statm)
        if self.iterations == 1 and self._line_count:  # it broke out of its first iteration
            self.iterations = 2
        fields = {
            "file": self.frame.f_code.co_filename,
            "number": self.first,
            "iterations": self.iterations,
        }
        if self.grown_pages:
            fields["grown_on"] = self.grown_pages.most_common(1)[0][0]
        if self.iterations is not None and self.iterations < _ENOUGH_ITERATIONS:
            fields["sizes"] = self._named_sizes()
        self._statm, self._measured_line, self._line_count, self.iterations = -1, 0, 0, None
        self.grown_pages.clear()
        _step_count, _is_in_loop = _step_count + 1, False
        events.log_step(fields, self._iterations_high_water)
        self._iterations_high_water = 0

    def _begin_step(self, number: int) -> None:
        global _is_in_loop
        self.first, self.last = self.loops.get(number, (number, number))
        if number in self.loops:
            self.iterations, _is_in_loop = 1, True
        if self.last > self.first:
            with contextlib.suppress(OSError):
                self._statm = os.open("/proc/self/statm", os.O_RDONLY)

    def _measure_line(self, number: int) -> None:
        """Find the line of a loop that allocates the most, by sampling its iterations."""
        try:
            pages = heap.resident_pages(self._statm) if self._statm >= 0 else 0
        except (OSError, ValueError):  # the build has closed the descriptor
            self._statm, pages = -1, self._pages
        is_early = self._line_count <= _MEASURED_FIRST
        if self._measured_line and pages != self._pages:
            weight = 1 if is_early else _MEASURED_EVERY
            self.grown_pages[self._measured_line] += (pages - self._pages) * weight
        self._measured_line = number if is_early or not self._measured_line else 0
        self._pages = pages

    def _named_sizes(self) -> list[int]:
        """The integers in the step's header, one of which may be its batch size."""
        code = self.frame.f_code
        values: list[Any] = []
        lines = _line_by_offset(code)
        for step in dis.get_instructions(code):
            if not self.first <= lines.get(step.offset, 0) <= self.last:
                continue
            if step.opname == "FOR_ITER" or (values and step.opname.startswith("POP_JUMP")):
                break
            if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
                values.append(step.argval)
            elif step.opname == "LOAD_ATTR" and values:  # as in `args.batch_size`
                with contextlib.suppress(AttributeError, TypeError):
                    values.append(object.__getattribute__(values[-1], "__dict__").get(step.argval))
            elif step.opname.startswith("LOAD_") and isinstance(step.argval, (str, tuple)):
                for name in [step.argval] if isinstance(step.argval, str) else step.argval:
                    values.append(self._arguments.get(name, self.frame.f_globals.get(name)))
        return [value for value in values if type(value) is int and 1 < value < 1 << 40]


def start(*, has_steps: bool) -> None:
    """Without steps, only errors are watched."""
    global _has_steps
    _has_steps, events.around_imports, events.before_the_end = has_steps, unwatched, errors.log_all
    os.register_at_fork(after_in_child=_end_steps)
    threading.settrace(_on_call_without_steps)
    sys.settrace(_on_call)


def before_call(build: Any) -> None:
    """Treat the build as the user's code wherever it is installed, and its callers as not."""
    file = getattr(getattr(build, "__code__", None), "co_filename", "")
    if not origins.is_ours(file) or file.endswith("recipe_builds.py"):
        _build_files.add(file)
    while _stack:
        _stack.pop().frame.f_trace = None


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Suspend tracing during an import, which has no steps and would only be slowed."""
    was_watched = sys.gettrace() is _on_call
    if was_watched:
        sys.settrace(None)
    try:
        yield
    finally:
        if was_watched and sys.gettrace() is None:
            sys.settrace(_on_call)


def is_users(frame: Any) -> bool:
    file = frame.f_code.co_filename
    is_main = file in _build_files or frame.f_globals.get("__name__") == "__main__"
    return is_main or bool(_is_users_file(file))


def _end_steps() -> None:
    global _has_steps
    _has_steps = False


def _on_call_without_steps(frame: Any, _event: str, _value: object) -> Any:
    return errors.watch(frame) if is_users(frame) else None


def _on_call(frame: Any, _event: str, _value: object) -> Any:
    if not is_users(frame):
        return None
    caller = _stack[-1] if _stack and _has_steps else None
    if not _has_steps or (_is_in_loop and caller and caller.first < caller.last):
        return errors.watch(frame)
    code = frame.f_code
    is_direct = caller is None or frame.f_back is caller.frame
    if not is_direct and code.co_filename == "<string>":  # generated code, as for a named tuple
        return None
    if caller and code.co_name in _COMPREHENSIONS:
        return caller.on_comprehension if is_direct and not _is_in_loop else None
    call = (code, caller and (caller.frame.f_code, caller.first))
    is_repeated = _is_in_loop or code.co_flags & _RESUMABLE or call in _followed
    _followed.add(call)
    # Before the sample is read, an indirect call is a `main`. Afterwards it is a per-batch
    # callback.
    is_callback = not is_direct and code.co_name != "<module>"
    if is_repeated or _step_count > _MAX_STEPS or (is_callback and events.has_accessed_sample()):
        return _ending_an_iteration(caller, errors.watch(frame)) if caller else errors.watch(frame)
    if caller:
        caller.end_step()
    _stack.append(_Frame(frame))
    return _stack[-1].on_event


def _ending_an_iteration(caller: _Frame, on_event: Any) -> Any:
    """Treat each return of a generator or a callback as the end of an iteration."""

    def traced(frame: Any, event: str, value: object) -> Any:
        on_event(frame, event, value)
        if event == "return":
            caller.end_iteration()
        return traced

    return traced


def _line_by_offset(code: Any) -> dict[int, int]:
    spans = ((range(start, end, 2), line) for start, end, line in code.co_lines() if line)
    return {offset: line for offsets, line in spans for offset in offsets}


def _loop_lines(code: Any) -> dict[int, tuple[int, int]]:
    """For each line in a loop, the first and the last line of the outermost."""
    steps: Any = dis.get_instructions(code)
    if sys.version_info >= (3, 12):  # exception handlers come last there, and also jump back
        steps = itertools.takewhile(lambda step: step.opname != "PUSH_EXC_INFO", steps)
    lines = _line_by_offset(code)
    loops: dict[int, tuple[int, int]] = {}
    for step in steps:
        if "JUMP" in step.opname and step.argval < step.offset:
            inside = [lines[at] for at in range(step.argval, step.offset + 2, 2) if at in lines]
            inside += [number for line in inside for number in loops.get(line, ())]
            if inside:
                span = min(inside), max(inside)
                loops.update(dict.fromkeys(range(span[0], span[1] + 1), span))
    return loops
