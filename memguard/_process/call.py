"""The caller's side of a worker: a Python child that makes one call, passed through a folder."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import IO, Any

from memguard._process import transfer, worker
from memguard._process.child import Child, Sink
from memguard._process.inheritance import usual

# -c would put the working folder first, where a user's file could shadow json.
_BOOT = (
    "import sys; sys.path[:] = [p for p in sys.path if p]; import json;"
    "sys.path[:], arguments = json.loads(sys.argv[1]);"
    f"from {worker.__name__} import serve; serve(*arguments)"
)
# In a namespace of its own, so that `__main__` stays free for the names of the caller's script.
_BOOT = f"exec({_BOOT!r}, {{}})"


def send_call(function: object, args: tuple[Any, ...], kwargs: dict[str, Any], folder: str) -> None:
    try:
        transfer.send((function, args, kwargs), os.path.join(folder, "call"))
    except (MemoryError, OSError):
        raise
    except Exception as error:
        raise TypeError(
            f"the function or its arguments cannot be pickled for the child process ({error}). "
            "Create open files, locks and generators inside the function"
        ) from error


def worker_command(folder: str) -> list[str]:
    """The command of a Python that has this one's `sys.path`, and makes the call in `folder`."""
    home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    path = [*(entry for entry in sys.path if isinstance(entry, str)), home]
    plan = json.dumps([path, [folder, list(map(str, sys.argv)), _chosen_start_method()]])
    return [sys.executable, "-c", _BOOT, plan]


def start_worker(
    folder: str,
    *,
    env: Mapping[str, str] = os.environ,
    descriptors: Iterable[int] = (),
    **options: Any,
) -> Child:
    """`descriptors` stay open in the child. `options` are passed to `Child`."""
    env = {**env, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}  # a kill loses no output
    return Child(worker_command(folder), env=env, inheritance=usual(env, descriptors), **options)


def _chosen_start_method() -> str | None:
    multiprocessing: Any = sys.modules.get("multiprocessing")
    method: str | None = multiprocessing and multiprocessing.get_start_method(allow_none=True)
    return method if method and method != multiprocessing.get_all_start_methods()[0] else None


def own_sinks() -> tuple[Sink | None, Sink | None]:
    """Sinks for stdout and stderr where they are not descriptors 1 and 2, as in a notebook."""
    return _sink(sys.stdout, 1), _sink(sys.stderr, 2)


def _sink(stream: IO[str] | None, descriptor: int) -> Sink | None:
    if stream is None:
        return None
    with suppress(OSError, ValueError, AttributeError):
        stream.flush()
        if stream.fileno() == descriptor and stream in (sys.__stdout__, sys.__stderr__):
            return None

    def write(text: str) -> None:
        stream.write(text)
        stream.flush()

    return write
