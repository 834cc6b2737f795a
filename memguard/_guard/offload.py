"""Runs one call that cannot be interrupted in a child, which the guard measures and can end."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from memguard._errors import MemguardWarning
from memguard._guard.room import require
from memguard._process.spawn import python_command, signal_on_parent_death


def packed_call(function: Callable[..., object], *arguments: object, what: str) -> bytes | None:
    """None, with a warning, if the call's state cannot be copied."""
    try:
        return pickle.dumps((function, arguments))
    except MemoryError:
        raise
    except Exception as error:
        warnings.warn(
            f"memguard cannot stop {what} in time, since it cannot be copied to a child "
            f"({error}): use memguard.isolated",
            MemguardWarning,
            stacklevel=3,
        )
        return None


def offload(call: bytes, items: Iterable[object] = ()) -> Any:
    """The result of `function(iterator over items, *arguments)`. The items are read here."""
    command = python_command(__name__, "serve", os.getpid())
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin and child.stdout
        try:
            _feed(child.stdin, call, items)
            has_failed, result = pickle.load(child.stdout)
        except (EOFError, pickle.UnpicklingError):
            if child.stdin.closed:
                require(0)
                raise RuntimeError(f"the child process ended with status {child.wait()}") from None
            raise  # from the user's iterator
        finally:
            child.kill()
            with suppress(OSError):
                child.stdin.close()
    if has_failed:
        raise result
    return result


def _feed(pipe: IO[bytes], call: bytes, items: Iterable[object]) -> None:
    with suppress(BrokenPipeError):  # the child has its own story to tell
        pipe.write(call)
        for item in items:
            pickle.dump(item, pipe)
    with suppress(BrokenPipeError):
        pipe.close()


def serve(parent_pid: int) -> None:
    signal_on_parent_death(parent_pid, signal.SIGTERM)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # progress bars must not land among the results
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
            outcome = (False, function(_received(sys.stdin.buffer), *arguments))
        except Exception as error:
            outcome = (True, error)
        except BaseException as error:  # a Rust panic, whose class cannot be pickled
            outcome = (True, RuntimeError(f"{type(error).__name__}: {error}"))
        sys.stdin.close()
        os.close(0)
        pickle.dump(outcome, results)
    os._exit(0)  # freeing a large state can take seconds


def _received(pipe: IO[bytes]) -> Iterator[object]:
    with suppress(EOFError):
        while True:
            yield pickle.load(pipe)
