"""The ways to stop an operation.

Each mode yields steps: a label, and a function that runs once and gives the result or STOPPED.
"""

import ctypes
import signal
import struct
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import memguard
from memguard._host.release import release_memory
from sweep.subject import Fault

STOPPED = object()
MIB = 1 << 20
ROOMY = "+2GB"
NEVER = 2**31 - 1
# An allocator that reuses what it kept hides part of an operation's need.
LEAST_NEED_BYTES = 16 * MIB
# The kernel's peak is judged with the slack that the tests of runaways allow.
KERNEL_SLACK_BYTES = 16 * MIB
SPILL_BUDGETS_MIB = (70, 110)


def plain(subject, settings, randomly, result):
    """No guard: shows whether an operation is valid, and what it costs."""
    before_bytes = _reset_kernel_peak()
    subject.work()
    need_mib = (_kernel_peak_bytes() - before_bytes) / MIB
    result.note = f"{need_mib:.0f} MiB, {subject.duration_s:.2f} s"
    yield "unguarded", subject.work
    subject.check_unharmed()


def budgets(subject, settings, randomly, result):
    _reset_kernel_peak()
    with memguard.guard(ROOMY) as guard:
        value = subject.work()
    need_bytes = max(max(guard.peak, _kernel_peak_bytes()) - guard.baseline, LEAST_NEED_BYTES)
    subject.check_result(value)
    del value
    result.note = f"needs {need_bytes // MIB} MiB"
    for index in range(settings.budget_count):
        share = 1.3 * (index + randomly.random()) / settings.budget_count
        budget = f"+{1 + int(share * need_bytes) // 1024}KB"
        yield budget, partial(_within, budget, subject.work)


def nth(subject, settings, randomly, result):
    from memguard._core import refuse_nth

    def refusing(number):
        refuse_nth(number)
        try:
            return subject.work()
        finally:
            seen[0] = refuse_nth(0)

    seen = [0]
    with memguard.guard(ROOMY):
        value = refusing(NEVER)
    subject.check_result(value)
    del value
    result.note = f"{seen[0]} allocations"
    for number in request_numbers(seen[0], settings, randomly):
        yield f"allocation {number}", partial(_within, ROOMY, partial(refusing, number))


def request_numbers(request_count, settings, randomly):
    """The first allocations, a geometric spread of the later ones, and the last."""
    first, spread = settings.first_count, settings.spread_count
    if request_count <= first + spread:
        return list(range(1, request_count + 1))
    ratio = request_count / (first + 1)
    later = (
        round((first + 1) * ratio ** ((k + randomly.random()) / spread)) for k in range(spread)
    )
    return sorted({*range(1, first + 1), *later, request_count})


def interrupt(subject, settings, randomly, result):
    """No guard, but a real Ctrl-C: what a library does then is the most that a stop can ask."""
    for index in range(settings.interrupt_count):
        delay_s = subject.duration_s * (index + randomly.random()) / settings.interrupt_count
        yield f"Ctrl-C at {delay_s * 1000:.1f} ms", partial(CTRL_C.during, subject.work, delay_s)


def spill(subject, settings, randomly, result):
    """The budget is below what the libraries alone use, so their own state goes to disk too."""

    def spilled():
        budget = f"{randomly.randint(*SPILL_BUDGETS_MIB)}MB"
        try:
            with memguard.guard(budget, spill=True) as guard:
                ballast = b"x" * guard.budget  # takes the place of all that was there
                value = subject.work()
                del ballast
        except memguard.BudgetExceeded as error:
            result.note = error.report.advice[0][:60]
            return STOPPED
        result.note = f"{guard.spilled // MIB} MiB spilled under {budget}"
        return value

    yield "spilling", spilled
    subject.check_unharmed()


def _within(budget, work):
    _reset_kernel_peak()
    try:
        with memguard.guard(budget) as guard:
            value = work()
    except memguard.BudgetExceeded:
        return STOPPED
    over_bytes = max(guard.peak, _kernel_peak_bytes() - KERNEL_SLACK_BYTES) - guard.budget
    if over_bytes > 0:
        error = Fault("lost trip")
        raise error from AssertionError(f"at least {over_bytes / MIB:.1f} MiB over the budget")
    return value


def _reset_kernel_peak():
    """Returns the usage now."""
    release_memory()
    Path("/proc/self/clear_refs").write_text("5")
    return _kernel_peak_bytes()


def _kernel_peak_bytes():
    """The peak of resident memory, less mapped files, by a count that is not the guard's own."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * (int(fields["VmHWM"].split()[0]) - int(fields["RssFile"].split()[0]))


class _CtrlC:
    """Has the kernel send SIGINT, which needs no GIL and reaches libraries' own handlers too."""

    def install(self):
        """Call this before the libraries are imported, as some chain to the handler they find."""
        self._is_armed, self._timer = False, ctypes.c_void_p()
        self._librt = ctypes.CDLL("librt.so.1")
        signal.signal(signal.SIGINT, self._handle)
        event = struct.pack("Pii", 0, signal.SIGINT, 0).ljust(64, b"\0")  # struct sigevent
        if self._librt.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(self._timer)):
            raise OSError("timer_create failed")

    def during(self, work, delay_s):
        value = STOPPED
        with suppress(KeyboardInterrupt):
            try:
                self._is_armed = True
                self._set_timer(max(1, int(delay_s * 1e9)))
                value = work()
            except Exception:  # a library may have its own error for an interrupt
                if self._set_timer(0):
                    raise
            finally:
                self._is_armed = False
        self._set_timer(0)
        return value

    def _set_timer(self, delay_ns):
        """0 cancels it. Returns whether the earlier setting had yet to fire."""
        setting = struct.pack("4l", 0, 0, *divmod(delay_ns, 10**9))  # struct itimerspec
        earlier = ctypes.create_string_buffer(len(setting))
        self._librt.timer_settime(self._timer, 0, setting, earlier)
        return any(earlier.raw)

    def _handle(self, number, frame):
        if self._is_armed:
            self._is_armed = False
            raise KeyboardInterrupt


CTRL_C = _CtrlC()
STEPS = {"budgets": budgets, "nth": nth, "interrupt": interrupt, "spill": spill, "plain": plain}
