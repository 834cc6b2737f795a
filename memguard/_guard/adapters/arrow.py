"""Arrow: large buffers go through the gate, and the CSV reader is cancelled."""

from __future__ import annotations

import functools
from typing import Any

from memguard._guard.adapters import Adapter, LibraryChanged, is_cancel_due, require_version
from memguard._guard.callers import learn_reservation
from memguard._guard.core import core
from memguard._guard.delivery.signals import SIGNAL
from memguard._guard.scope import Scope
from memguard._sizes import MIB

# Some of Arrow's callers abort when a small block is refused: the CSV reader does at 1 MiB.
_REFUSED_FROM_BYTES = 16 * MIB
_VERSIONS = (12, 0), (27, 0)
_PROBE_BYTES = 64 * 61


class Arrow(Adapter):
    cancels_work = True

    def install(self, library: Any) -> None:
        require_version(library, *_VERSIONS)
        if not core.hook("arrow", True):
            raise LibraryChanged("its memory pool is known only on x86-64 Linux")
        if not any(self._probe_is_seen(library) for _ in range(3)):  # other threads allocate too
            raise LibraryChanged("its memory pool has another layout, or is not the default")
        core.set_arrow_floor(_REFUSED_FROM_BYTES)
        _know_allocator(library)

    @staticmethod
    def _probe_is_seen(library: Any) -> bool:
        library.allocate_buffer(_PROBE_BYTES)
        return core.last_arrow_allocation() == _PROBE_BYTES

    def interrupt(self, scope: Scope) -> None:
        if scope.owner.is_main and SIGNAL and is_cancel_due(scope):
            core.cancel_arrow(SIGNAL)

    def remove(self) -> None:
        core.hook("arrow", False)


@functools.cache
def _know_allocator(library: Any) -> None:
    core.know_allocator("*/libarrow.so*", library.allocate_buffer(_PROBE_BYTES).address)
    for options in ({}, {"resizable": True}):
        learn_reservation(
            library.allocate_buffer, _REFUSED_FROM_BYTES, is_users_only=True, **options
        )
