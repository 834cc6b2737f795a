"""The child's side of a call: load the call, make it, and leave the outcome in files."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from memguard._host.usage import own_usage_bytes
from memguard._process import definitions, settings, transfer
from memguard._profile import agent, unwinding

# On this signal the child writes its stack and dies, even while a native call holds the GIL.
STACK_DUMP_SIGNAL: int | None = getattr(signal, "SIGUSR2", None)
EVENTS_LINK = "events"  # a symlink in the folder, to the caller's event pipe
SETTINGS_FILE, RANDOM_FILE = "settings", "random"  # sent by the caller; sent back


def serve(folder: str, argv: list[str], start_method: str | None) -> None:
    sys.argv = argv
    definitions.serve_from(folder)
    if start_method:
        _default_to(start_method)
    if sys.stderr:
        faulthandler.enable()
    if STACK_DUMP_SIGNAL:
        stack = os.open(Path(folder, "stack"), os.O_WRONLY | os.O_CREAT, 0o600)
        faulthandler.register(STACK_DUMP_SIGNAL, stack, chain=True)
    with suppress(OSError):  # if the kernel must kill, let it be this process and not the caller
        Path("/proc/self/oom_score_adj").write_text("1000")
    if sys.platform != "linux":
        threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    with suppress(OSError):
        agent.start(os.readlink(os.path.join(folder, EVENTS_LINK)))
    settings_path = os.path.join(folder, SETTINGS_FILE)
    try:
        if os.path.exists(settings_path):
            settings.apply(transfer.receive(settings_path))
        function, arguments, keywords = transfer.receive_call(os.path.join(folder, "call"))
        os.unlink(os.path.join(folder, "call"))
        Path(folder, "baseline").write_text(f"{own_usage_bytes()}\n")
        transfer.reply(function(*arguments, **keywords), os.path.join(folder, "partial"))
        if not unwinding.has_begun():  # otherwise the result may be of only a part of the work
            os.replace(os.path.join(folder, "partial"), os.path.join(folder, "result"))
    except BaseException as error:
        if unwinding.has_begun():
            return
        Path(folder, "partial").unlink(missing_ok=True)
        transfer.send_error(error, os.path.join(folder, "partial"))
        os.replace(os.path.join(folder, "partial"), os.path.join(folder, "error"))
    if os.path.exists(settings_path):
        transfer.reply(settings.random_states(), os.path.join(folder, RANDOM_FILE))


def _default_to(start_method: str) -> None:
    """Unlike `set_start_method`, this leaves the function free to call that."""
    import multiprocessing

    context = multiprocessing.get_context(start_method)
    vars(multiprocessing.context._default_context)["_default_context"] = context


def _exit_with_parent(parent_pid: int) -> None:
    import psutil

    while psutil.pid_exists(parent_pid):
        time.sleep(0.2)
    os._exit(1)
