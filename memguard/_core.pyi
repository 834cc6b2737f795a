"""The C core: see _native/. A slot is the core's view of one open guard."""

def open_slot(line_bytes: int, margin_bytes: int, is_stopping: bool, coroutine: object, /) -> int:
    """Watch a line for this thread; given a coroutine, only while that runs."""

def arm(slot: int, /) -> None:
    """Let the gate refuse."""

def disarm(slot: int, /) -> None:
    """Refuse no more. It needs no memory itself."""

def hush(slot: int, /) -> None:
    """Never report this slot as stuck."""

def close_slot(slot: int, /) -> None: ...
def slot_state(slot: int, /) -> tuple[int, int, int]:
    """In bytes: the peak, the first refused request or 0, and the use at that refusal."""

def publish(others_bytes: int, system_line_bytes: int, pids: bytes, /) -> None:
    """Tell what descendants add, at what use the machine runs out, and their pids as C ints."""

def measure() -> int:
    """The use now, which also brings the peaks up to date."""

def start() -> None:
    """Start the watchdog."""

def stop() -> None: ...
def wait(timeout_s: float, /) -> None:
    """Sleep until a line is crossed, a request is refused or `wake` is called."""

def wake() -> None: ...
def record_to(descriptor: int, offset: int, /) -> None:
    """Have the watchdog keep the use, as 20 characters, at this place in a file."""

def shield(is_entering: bool, /) -> None:
    """While this thread is shielded, only its very large requests are refused."""

def hook(name: str, on: bool, detail: object = None, /) -> bool:
    """Put one hook in or take it out. Returns whether it is in."""

def knows_tensorflow() -> bool: ...
def last_arrow_request() -> int: ...
def set_arrow_floor(floor_bytes: int, /) -> None:
    """Refuse Arrow's requests from this size on."""

def is_arrow_cancellable() -> bool:
    """Whether Arrow is in a call that SIGINT would end."""

def summarize_chunk(chunk: bytes, longest: int, /) -> tuple[int, bool, bool, int, int, int]:
    """See _corpus/summary.py."""
