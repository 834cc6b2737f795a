"""Runs operations in child processes, and goes on past a death or a hang."""

import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

import memguard
from sweep.operation import Result

_IMPORT_PATH = [Path(memguard.__file__).resolve().parents[1], Path(__file__).resolve().parents[1]]


def sweep(operations, modes, settings, *, env=None, job_count=1, on_result=lambda result: None):
    """Returns a Result for each of the named operations in each mode."""
    batches = {}
    for name, operation in operations.items():
        for mode in modes:
            # One library's operations share an import. What Ctrl-C breaks is kept from the rest.
            key = (mode == "interrupt", operation.libraries.split()[0], *operation.env.items())
            batches.setdefault(key, []).append((name, operation, mode))

    def run_batch(tasks):
        results = []
        while len(results) < len(tasks) and not is_cancelled:
            for result in _run_child(tasks[len(results) :], settings, env or {}):
                results.append(result)
                on_result(result)
                if is_cancelled:
                    break
        return results

    is_cancelled = False
    with ThreadPoolExecutor(job_count) as pool:
        try:
            return [result for batch in pool.map(run_batch, batches.values()) for result in batch]
        finally:
            is_cancelled = True


def _run_child(tasks, settings, env):
    """Yields the tasks' results in order, up to the first fault."""
    ours, theirs = Pipe()
    _, first_operation, _ = tasks[0]
    with ours, tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        with theirs:
            child = subprocess.Popen(
                [sys.executable, "-m", "sweep.child", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=folder,
                env={**_environment(folder), **first_operation.env, **env},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            ours.send((tasks, settings))
            for index, (name, _, mode) in enumerate(tasks):
                result = _await_result(ours, Result(name, mode, step="setup"), settings.hang_s)
                if not result.fault and index == len(tasks) - 1:
                    _await_exit(child, result, settings.hang_s)
                if result.fault in ("death", "hang"):
                    result.detail = _last_words(child, output)
                yield result
                if result.fault:
                    return
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def _environment(folder):
    path = [*map(str, _IMPORT_PATH), *filter(None, [os.environ.get("PYTHONPATH")])]
    private = {"TMPDIR": folder, "XDG_STATE_HOME": folder, "PYTHONHASHSEED": "0"}
    return {**os.environ, **private, "PYTHONPATH": os.pathsep.join(path)}


def _await_result(connection, result, hang_s):
    try:
        while connection.poll(hang_s):
            is_final, result = connection.recv()
            if is_final:
                return result
        result.fault = "hang"
    except (EOFError, ConnectionError):
        result.fault = "death"
    return result


def _await_exit(child, result, hang_s):
    """Damage to the heap or a lock may show only as the interpreter shuts down."""
    try:
        result.fault = "death" if child.wait(hang_s) else ""
    except subprocess.TimeoutExpired:
        result.fault = "hang"
    if result.fault:
        result.step = "exit"


def _last_words(child, output):
    try:
        ending = f"exit status {child.wait(2)}"
    except subprocess.TimeoutExpired:
        ending = "it did not end"
        child.send_signal(signal.SIGABRT)  # faulthandler then says where it hangs
        with suppress(subprocess.TimeoutExpired):
            child.wait(5)
    output.seek(0)
    lines = output.read().decode(errors="replace").splitlines()
    kept = [line for line in lines if line and not line.startswith("Extension modules")]
    return "\n".join([*kept[-80:], ending])
