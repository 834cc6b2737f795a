"""How a profiled Python handles a stop: its SIGTERM handler runs, and then its stack unwinds.

The stop uses a signal of its own, since installing a handler for SIGTERM would change the program's
behaviour. This runs inside profiled programs, so it imports only built-in modules.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found,unused-ignore]
import sys

from memguard._profile import snapshots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

SIGNAL = getattr(_signal, "SIGRTMAX", 0) - 5  # valgrind and a few runtimes take the very last ones

_STATUS = 128 + _signal.SIGTERM

_outermost: CodeType | None = None  # of the stack that was stopped


class Stopped(SystemExit):
    """Not a KeyboardInterrupt, which some libraries catch to return a partial result."""

    def __reduce__(self) -> tuple[Any, ...]:
        return SystemExit, self.args

    def __del__(self) -> None:
        """Raises again if it was swallowed, or the next line might save a partial result."""
        if sys is None or sys.is_finalizing():
            return
        frames = list(snapshots.stack(sys._getframe().f_back))
        if frames and frames[-1].f_code is _outermost:
            for frame in snapshots.users_frames(frames):
                frame.f_trace, frame.f_trace_opcodes = _raise_again, True
            sys.settrace(lambda *_: None)


def has_begun() -> bool:
    return _outermost is not None


def listen(take_snapshot: Callable[[FrameType], object]) -> None:
    def on_stop(_number: int, frame: FrameType) -> None:
        global _outermost
        take_snapshot(frame)
        if _is_a_pools_worker():  # it would pass the error on, and take the next task
            _signal.raise_signal(_signal.SIGTERM)
            return
        _outermost = [*snapshots.stack(frame)][-1].f_code
        if getattr(_signal.getsignal(_signal.SIGCHLD), "__module__", "").startswith("torch."):
            # DataLoader's handler would raise in the clean-up, as its workers end.
            _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        if callable(handler := _signal.getsignal(_signal.SIGTERM)):
            handler(_signal.SIGTERM, frame)
        _run_event_loops_handler()
        raise Stopped(_STATUS)

    if _signal.getsignal(SIGNAL) == _signal.SIG_DFL:
        _signal.signal(SIGNAL, on_stop)


def _run_event_loops_handler() -> None:
    """asyncio would run it in the loop's next iteration, which never comes."""
    events = sys.modules.get("asyncio.events")
    loop = events and events._get_running_loop()
    if handle := getattr(loop, "_signal_handlers", {}).get(_signal.SIGTERM):
        handle._run()


def _is_a_pools_worker() -> bool:
    module = sys.modules.get("multiprocessing.process")
    return getattr(module, "_parent_process", None) is not None


def _raise_again(_frame: FrameType, event: str, _value: object) -> Any:
    if event in ("line", "opcode"):
        raise Stopped(_STATUS)
    return _raise_again
