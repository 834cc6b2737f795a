"""The child's side of `isolated`: load the call, make it, and leave the outcome in files."""

from __future__ import annotations

import faulthandler
import gc
import os
import signal
import sys
import threading
import time
import types
from contextlib import suppress
from pathlib import Path

from memguard._host.usage import own_use_bytes
from memguard._process import parcel

# On this signal the child writes its stack and dies, even while a native call holds the GIL.
LAST_WORDS_SIGNAL: int | None = getattr(signal, "SIGUSR2", None)


def serve(folder: str, argv: list[str]) -> None:
    sys.argv = argv
    vars(sys.modules["__main__"])["__getattr__"] = _copied_from_main
    faulthandler.enable()
    if LAST_WORDS_SIGNAL:
        stack = os.open(Path(folder, "stack"), os.O_WRONLY | os.O_CREAT, 0o600)
        faulthandler.register(LAST_WORDS_SIGNAL, stack, chain=True)
    with suppress(OSError):  # if the kernel must kill, let it be this process and not the caller
        Path("/proc/self/oom_score_adj").write_text("1000")
    if sys.platform != "linux":
        threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    try:
        function, arguments, keywords = parcel.receive(os.path.join(folder, "call"))
        os.unlink(os.path.join(folder, "call"))
        Path(folder, "baseline").write_text(f"{own_use_bytes()}\n")
        parcel.send(function(*arguments, **keywords), os.path.join(folder, "partial"))
        os.replace(os.path.join(folder, "partial"), os.path.join(folder, "result"))
    except BaseException as error:
        Path(folder, "partial").unlink(missing_ok=True)
        parcel.send_error(error, os.path.join(folder, "error"))


def _copied_from_main(name: str) -> object:
    """multiprocessing pickles a function by its name, and the caller's __main__ is not here."""
    for each in () if name.startswith("__") else reversed(gc.get_objects()):
        is_definition = issubclass(type(each), (type, types.FunctionType))
        if is_definition and each.__name__ == name and each.__module__ == "__main__":
            setattr(sys.modules["__main__"], name, each)
            return each
    raise AttributeError(f"module '__main__' has no attribute {name!r}")


def _exit_with_parent(parent_pid: int) -> None:
    import psutil

    while psutil.pid_exists(parent_pid):
        time.sleep(0.2)
    os._exit(1)
