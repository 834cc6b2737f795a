"""The C core: see _native/."""

from collections.abc import Callable, Mapping
from types import FrameType, TracebackType
from typing import Any, Literal, TypeVar

_Result = TypeVar("_Result")

class NativeScope:
    """The core's view of one guard. Given a coroutine, it gates only while that runs."""

    def __init__(
        self, threshold_bytes: int, margin_bytes: int, is_stopping: bool, coroutine: object, /
    ) -> None: ...
    def open(self, is_gated: bool, /) -> None:
        """Start to watch this thread. Call it under one `shielded`."""

    def close(self) -> None: ...
    def answer(self, has_raised: bool, /) -> None:
        """The thread has heard the gate's alert. If it has raised, its refusals are forgotten."""

    def set_spilling(self, is_spilling: bool, /) -> None:
        """While spilling works, the free space on the disk is added to its threshold."""

    def trace(self) -> None:
        """Before Python 3.12, from any thread: see `trace_with`."""

    def take_peak(self) -> int:
        """The highest memory usage of this process alone since the last call, in bytes."""

    def refusals(self) -> tuple[int, int, int]:
        """Their count, and for the first one the bytes asked for and the bytes in use."""

    def native_callers(self) -> Literal["listed", "interruptible", "unknown", "drops_errors"]:
        """What native code stands between the block and this call, on the block's thread."""

def publish(
    others_bytes: int, system_threshold_bytes: int, fatal_bytes: int, pids: bytes, /
) -> None:
    """Tell what only Python measures, and bring the peaks up to date. `pids` holds C ints."""

def own_bytes() -> int:
    """The memory usage of this process alone, measured within the last millisecond."""

def start() -> None:
    """Start the watchdog."""

def stop() -> None: ...
def wait(wakeup_count: int, timeout_s: float, /) -> int:
    """Sleep until there is news or `wake` is called. Returns the next call's `wakeup_count`."""

def wake() -> None: ...
def set_alarm(alarm_bytes: int, lowest_bytes: int, awaits_child: bool, /) -> None:
    """End one `wait` when usage reaches this size, or if asked, when there is a child process.

    The watchdog reads the memory usage more often as it nears `lowest_bytes`, the lowest threshold.
    """

def forks_growth() -> tuple[int, int]:
    """The bytes that this process's forks have grown by, and those of them that may be copies."""

def allow_forks(grown_bytes: int, /) -> None:
    """They wait while their growth is this high: see _native/forks.c."""

def record_to(
    descriptor: int, used_offset: int, location_offset: int, location_width: int, /
) -> None:
    """Have the watchdog write the usage, as 20 characters, and the growing line to a file."""

READS_STACKS: bool  # whether events can name lines on this build of Python

def set_origins(rules: bytes, /) -> None:
    """Tell the user's files from others: see _profile/origins.py."""

def take_events() -> bytes:
    """The events since the last call, while a guard is open."""

def end_step() -> None:
    """Log an event that ends the growth which is under way."""

def stream_events(pipe_path: bytes, /) -> None:
    """Send events to a named pipe from now on, with or without a guard."""

def pause_watchdog() -> None:
    """While events are streamed and no guard is open, stop the watchdog until `start`."""

def snapshot_with(function: Callable[[FrameType], bytes | None] | None, /) -> None:
    """On the main thread: what to call there as usage grows. Its result becomes an event."""

def snapshot_now(frame: FrameType, /) -> None: ...
def frame_locals(frame: FrameType, /) -> Mapping[str, object]:
    """A function's variables. Unlike `f_locals`, it leaves no references behind in the frame."""

def shielded(function: Callable[..., _Result], /, *arguments: Any) -> _Result:
    """Call it with only very large allocations refused."""

def catching(
    handler: Callable[..., _Result], function: Callable[..., _Result], /, *arguments: Any
) -> _Result:
    """As `shielded`. If that raises, the result is that of `handler(error, *arguments)`."""

def close(block: object, /, *ignored: object) -> BaseException | None:
    """Call `block._close()` until it returns. The result is what interrupted it."""

def leave(
    block: object, kind: object, error: BaseException | None, trace: TracebackType | None, /
) -> Any:
    """An `__exit__`: `close`, and then `block._conclude(error, trace, interruption)`."""

def list_caller(files: str | None, kinds: int, /) -> bool:
    """Libraries whose path matches, or for None the interpreter, survive these kinds."""

def exempt_method(method: object, /, *arguments: object) -> bool:
    """Call a builtin method, or advance an iterator, and never again refuse its native function.

    False if it did not ask the gate for memory.
    """

def learn_array_maker(function: object, /, *arguments: object) -> bool:
    """Call it to make a NumPy array. Only allocations that come the same way may be refused."""

def learn_reservation(
    function: object, arguments: tuple[object, ...], options: object, is_users_only: bool, /
) -> bool:
    """Call it. Large allocations that come the same way are granted even if they do not fit."""

def allow_spilling(library_path: bytes, folders: bytes, /) -> None:
    """`folders` has one on each line."""

def use_spilling() -> bool:
    """Load the spill library, and follow this process's own budget from now on."""

def uses_spilling() -> bool: ...
def spilled_bytes() -> int:
    """What this process has on disk and not in RAM."""

def know_allocator(files: str, address: int, /) -> None:
    """What these libraries map from now on may be spilled, and so may the mapping at `address`."""

def refuse_nth(number: int, /) -> int:
    """For the sweep: refuse this one of the coming allocations that may be refused; 0 ends that.

    Returns how many there were since the last call.
    """

def listen(listener: Callable[[FrameType], object], /) -> None:
    """On the main thread: what the gate's alert calls there, between two bytecodes."""

def trace_with(listener: Callable[[FrameType, str, Any], bool], /) -> None:
    """Before Python 3.12: what a traced thread calls at "call", "exception" and "opcode".

    A refusal or `NativeScope.trace` starts the tracing, and an answer of False ends it.
    """

def has_refused() -> bool:
    """Whether any scope has a refusal that it has not answered."""

def call_if_refused(function: Callable[..., object], /, *arguments: Any) -> Any:
    """As `shielded`, but only if `has_refused`."""

def call_after(
    first: Callable[[], object], function: Callable[..., _Result], /, *arguments: Any
) -> _Result: ...
def call_from(
    caller: FrameType | None, function: Callable[..., _Result], /, *arguments: Any, **keywords: Any
) -> _Result:
    """Call it as if from that frame of this thread's stack: it does not see those in between."""

def hook(name: str, on: bool, detail: object = None, /) -> bool:
    """Put one hook in or take it out. Returns whether allocations now reach it."""

def knows_tensorflow() -> bool: ...
def last_arrow_allocation() -> int: ...
def set_arrow_floor(floor_bytes: int, /) -> None:
    """Refuse Arrow's allocations from this size on."""

def cancel_arrow(signal_number: int, /) -> bool:
    """End the main thread's call into Arrow, if Ctrl-C would. Arrow then raises this signal."""

def cancel_duckdb(scope: NativeScope, is_wanted: bool, /) -> bool:
    """Ask that the block's query be cancelled, or not. True if one was since the last call."""

def know_polars(path: str, state_address: int, one_call: int, /) -> bool: ...
def park_at_polars(thread_ids: bytes, /) -> int:
    """From now on these threads wait when they call polars. Returns how many do, or -1."""

def cancel_polars(call_count: int, /) -> None:
    """Fail the calls into polars that are under way, if there are just this many."""

def summarize_bytes(text: bytes, is_portable: bool = False, /) -> tuple[int, ...]:
    """The fields of `Summary` in _corpus/summary.py. `is_portable` goes without AVX2."""

def summarize_range(descriptor: int, offset: int, size_bytes: int, /) -> tuple[int, ...]:
    """The same of a part of a file. Both let other threads run."""

def hash_words(text: bytes, bare: int, words: int, pairs: int, /) -> tuple[bytes, bytes, bytes]:
    """The hashes below each of the three bounds, as 32-bit numbers: see _corpus/distinct.py."""
