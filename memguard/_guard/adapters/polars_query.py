"""polars: after a trip, the query that the block is running is cancelled, as Ctrl-C would do it.

The streaming engine ends at once. The in-memory engine first finishes the step that it is in, and
nothing can end that sooner, since a refused allocation aborts the process. Such calls are not moved
to a child, which can take 200 MiB more and so would stop work that fits. 0.20 has no cancel flag.
"""

from __future__ import annotations

import array
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from memguard._guard.adapters import Adapter, LibraryChanged, is_cancel_due, require_version
from memguard._guard.core import core
from memguard._guard.headroom import require
from memguard._guard.os_threads import os_threads
from memguard._guard.scope import Scope, open_scopes
from memguard._host.release import polars_file, release_engines
from memguard._host.symbols import private_address
from memguard._profile import frames

VERSIONS = (0, 0), (2, 2)
# The word that _native/hook_polars.c describes, by its mangled name, and what a call adds to it.
_STATES = {b"12polars_error5abort11ABORT_STATE": 4, b"12polars_error7signals15INTERRUPT_STATE": 2}


class PolarsQuery(Adapter):
    cancels_work = True

    def install(self, library: Any) -> None:
        self._querying_thread_ids: list[int] = []
        core.know_allocator(polars_file() or "", 0)
        require_version(library, *VERSIONS)
        if not _find_state(polars_file()) or not core.hook("polars", True):
            raise LibraryChanged("its switch for Ctrl-C was not found")
        release_engines()  # the first time takes a search, which is too slow to leave until a trip
        query_class = sys.modules["polars.lazyframe.frame"].PyLazyFrame
        self.wrap(query_class, "collect", self._query)
        self.wrap(sys.modules["polars.functions.lazy"].plr, "collect_all", self._query)

    def _query(self, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        thread_id = os_threads.get_ident()
        try:
            self._querying_thread_ids.append(thread_id)
            return original(*arguments, **options)
        except KeyboardInterrupt as error:
            if error.args == ("",):  # polars' own; Python raises another for a real Ctrl-C
                error.__traceback__ = None
                cancelled = error
            else:
                raise
        finally:
            if thread_id in self._querying_thread_ids:
                self._querying_thread_ids.remove(thread_id)
        require(0)
        raise cancelled

    def interrupt(self, scope: Scope) -> None:
        due = {each.owner.thread_id for each in list(open_scopes) if is_cancel_due(each)}
        due.intersection_update(self._querying_thread_ids)
        if not due:
            return self.resume()
        bystanders = _python_thread_ids() - due
        parked_count = core.park_at_polars(array.array("L", bystanders).tobytes())
        stacks = sys._current_frames()
        if parked_count == sum(_is_in_polars(stacks.get(each)) for each in bystanders):
            core.cancel_polars(len(due))

    def resume(self) -> None:
        core.park_at_polars(b"")

    def remove(self) -> None:
        core.hook("polars", False)
        super().remove()


def _find_state(path: str | None) -> bool:
    for name, one_call in _STATES.items():
        if path and (address := private_address(path, name)):
            return core.know_polars(path, address, one_call)
    return False


def _python_thread_ids() -> set[int]:
    """Not polars' own, on which a query runs the user's functions."""
    started = (each for each in threading.enumerate() if type(each).__name__ != "_DummyThread")
    return {each.ident for each in started if each.ident}


def _is_in_polars(frame: FrameType | None) -> bool:
    modules = (frames.module_of(each) for each in frames.stack(frame))
    return any(module.partition(".")[0] == "polars" for module in modules)
