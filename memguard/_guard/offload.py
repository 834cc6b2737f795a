"""Runs one call that cannot be interrupted in a child, which the guard measures and can end."""

from __future__ import annotations

import io
import os
import pickle
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from memguard._errors import MemguardWarning
from memguard._guard.headroom import require
from memguard._guard.scope import scopes_here
from memguard._host.scratch import scratch_folder
from memguard._process.inheritance import private_pipe

_POLL_S = 0.005
_OWN_DESCRIPTOR = re.compile(r"/dev/(std(in|out|err)|fd/)|/proc/self/")


class CannotOffload(Exception):
    """Nothing has run, and no item has been read. The user has been warned."""


def offload(
    function: Callable[..., Any], *arguments: object, items: Iterable[object] = (), what: str
) -> Any:
    """The result of `function(iterator over items, *arguments)`. The items are read here."""
    from memguard._process import call, transfer  # cloudpickle is not worth loading for every guard

    with scratch_folder() as folder:
        result, error = os.path.join(folder, "result"), os.path.join(folder, "error")
        try:
            call.send_call(_call_with_items, (function, arguments), {}, folder)
        except (TypeError, OSError) as failure:
            raise _cannot_offload(what, str(failure.__cause__ or failure)) from None
        reading, writing = private_pipe()
        with open(writing, "wb", buffering=0) as pipe:
            try:
                child = call.start_worker(folder, streams={0: reading}, sinks=call.own_sinks())
            finally:
                os.close(reading)
            try:
                _feed(pipe, items)
                # Its exit is not waited for, since freeing a large state can take seconds.
                while (status := child.wait(_POLL_S)) is None:
                    if os.path.exists(result) or os.path.exists(error):
                        break
            finally:
                child.close()
                for scope in scopes_here():
                    if scope.stop:
                        scope.stop.offloaded = what
        if os.path.exists(result):
            return transfer.receive(result)
        require(0)  # the guard may have ended it
        if os.path.exists(error):
            raise transfer.receive_error(error)
    raise RuntimeError(f"the child process for {what} ended with status {status}")


def names_a_descriptor(paths: object) -> bool:
    """True of such paths as /dev/fd/63, which mean another file in a child."""
    return bool(_OWN_DESCRIPTOR.search(str(paths)))


def _cannot_offload(what: str, why: str) -> CannotOffload:
    warnings.warn(
        f"memguard cannot stop {what} in time, since it cannot be moved to a child ({why}): "
        "use memguard.isolated",
        MemguardWarning,
        stacklevel=2,
    )
    return CannotOffload()


def _feed(pipe: io.FileIO, items: Iterable[object]) -> None:
    """A broken pipe is left to the child to explain. One from the user's iterator is theirs."""
    buffered = io.BufferedWriter(pipe)
    try:
        for item in items:
            try:
                pickle.dump(item, buffered)
            except BrokenPipeError:
                return
        with suppress(BrokenPipeError):
            buffered.write(pickle.dumps(_End))
            buffered.flush()
    finally:
        pipe.close()  # under the buffer, whose flush could block after an error


class _End:
    """Follows the last item. A fork that the user's iterator made may hold the pipe open."""


def _call_with_items(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller decides what Ctrl-C means
    return function(_received(), *arguments)


def _received() -> Iterator[object]:
    try:
        while (item := pickle.load(sys.stdin.buffer)) is not _End:
            yield item
    except (EOFError, pickle.UnpicklingError):
        os._exit(1)  # the caller failed, so no model may be written from part of the items
