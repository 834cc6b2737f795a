"""The profiler's side inside a supervised program: it sends events to the `Collector`.

The program may be in another environment, and may have modules that shadow the standard library. So
this imports only what is built in or already loaded.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import time

from memguard._profile import origins, snapshots, tokenizer_call, unwinding
from memguard._profile.event_text import encode_event, location_fields
from memguard._spill import at_exit, duck_db

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SENT_CHANGE_BYTES, _POLL_S = 1 << 19, 0.01


def start(pipe_path: str) -> None:
    """Call it on the main thread."""
    try:
        from memguard import _core

        has_core = _core.READS_STACKS and os.environ.get("MEMGUARD_NO_CORE", "") in ("", "0")
    except ImportError:  # not built, or built for another version of Python
        has_core = False
    atexit.register(at_exit.drop_script_variables)
    (_CoreAgent(pipe_path, _core) if has_core else _PollingAgent(pipe_path)).start()


class _CoreAgent:
    """The agent with the C core. It sits in `sys.meta_path` to hook libraries as they load."""

    def __init__(self, pipe_path: str, core: Any) -> None:
        self._pipe_path, self._core = os.fsencode(pipe_path), core
        self._unhooked = {"numpy", "torch", tokenizer_call.MODULE}
        self._start: list[str] = []  # argv[0] and sys.path, on which the origins depend

    def start(self) -> None:
        self.find_spec()
        self._core.hook("python", True)
        self._resume()
        finders: list[Any] = sys.meta_path
        finders.insert(0, self)
        atexit.register(self._end)
        unwinding.listen(self._send_stop)
        # From 3.12, Python warns of a fork in a process that has a second thread.
        os.register_at_fork(
            before=self._core.pause_watchdog,
            after_in_parent=self._start_watchdog,
            after_in_child=self._resume,
        )

    def find_spec(self, name: str = "", *_where: object, **_options: object) -> Any:
        if sys.path and self._start != (start := [*sys.argv[:1], *sys.path]):
            self._start = start
            self._core.set_origins(origins.rules())
        if "numpy" in self._unhooked and "numpy" in sys.modules:
            names = ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath")
            module = next(filter(None, map(sys.modules.get, names)), None)
            is_recent = module and hasattr(module, "get_handler_name")
            if is_recent and self._core.hook("numpy", True, getattr(module, "_ARRAY_API", None)):
                self._unhooked.discard("numpy")
        if "torch" in self._unhooked and "torch._tensor" in sys.modules:
            self._unhooked.discard("torch")
            self._core.hook("torch", True)
        is_loaded = tokenizer_call.MODULE in self._unhooked and tokenizer_call.MODULE in sys.modules
        if is_loaded and tokenizer_call.before_each_call(self._send_tokenizer_call):
            self._unhooked.discard(tokenizer_call.MODULE)
        return duck_db.spec_that_spills() if name == "duckdb" else None

    def _send_tokenizer_call(self, frames: list[Any]) -> None:
        if advice := tokenizer_call.advice_in(frames):
            frame = snapshots.users_frames(frames)[0]
            fields = [frame.f_code.co_filename, str(frame.f_lineno), *advice.splitlines()]
            _write(
                self._pipe_path, encode_event("t", 0, "\t".join(fields).encode(errors="replace"))
            )

    def _send_stop(self, frame: Any) -> None:
        _write(self._pipe_path, encode_event("i", 0, location_fields(frame)))
        self._core.snapshot_now(frame)

    def _resume(self) -> None:
        self._core.stream_events(self._pipe_path)
        self._core.snapshot_with(snapshots.quick_snapshot)
        self._start_watchdog()

    def _start_watchdog(self) -> None:
        try:  # noqa: SIM105  # contextlib is not built in
            self._core.start()
        except OSError:  # no more threads are allowed
            pass

    def _end(self) -> None:
        self._core.end_step()
        self._core.snapshot_with(snapshots.snapshot_at_exit)
        self._core.snapshot_now(sys._getframe())
        self._core.snapshot_with(None)


class _PollingAgent:
    """The agent without the core: a thread that polls. It is blind while a call holds the GIL."""

    def __init__(self, pipe_path: str) -> None:
        self._pipe_path = pipe_path
        self._sent_bytes = 0

    def start(self) -> None:
        if os.path.exists("/proc/self/statm") and getattr(sys, "_is_gil_enabled", lambda: True)():
            self._resume()
            atexit.register(self._end)
            unwinding.listen(lambda frame: self._send("v", snapshots.quick_snapshot(frame) or b""))
            os.register_at_fork(after_in_child=self._resume)

    def _resume(self) -> None:
        self._send("s", b"")
        _thread.start_new_thread(self._poll, (_thread.get_ident(),))

    def _end(self) -> None:
        self._send("e", b"0\t0\t0\t0\t\t")
        self._send("v", snapshots.snapshot_at_exit(sys._getframe()))

    def _poll(self, thread_id: int) -> None:
        while True:
            time.sleep(_POLL_S)
            if abs(self._used_bytes() - self._sent_bytes) >= _SENT_CHANGE_BYTES:
                self._send("w", location_fields(sys._current_frames().get(thread_id)))

    def _used_bytes(self) -> int:
        try:
            with open("/proc/self/statm", "rb") as statm:
                _, resident, shared, *_ = map(int, statm.read().split())
        except OSError:
            return self._sent_bytes
        return (resident - shared) * os.sysconf("SC_PAGESIZE")

    def _send(self, kind: str, details: bytes) -> None:
        self._sent_bytes = self._used_bytes()
        _write(self._pipe_path, encode_event(kind, self._sent_bytes, details))


def _write(pipe_path: str | bytes, event: bytes) -> None:
    try:
        with open(os.open(pipe_path, os.O_RDWR | os.O_NONBLOCK), "wb", 0) as pipe:
            pipe.write(event)
    except OSError:
        pass
