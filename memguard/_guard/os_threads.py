"""The operating system's threads, even where gevent or eventlet has put greenlets in their place.

A greenlet would run the poller on the thread that it is meant to watch.
"""

from __future__ import annotations

import sys
from importlib.machinery import BuiltinImporter
from typing import TYPE_CHECKING

if sys.platform == "linux":
    import resource

if TYPE_CHECKING:
    import _thread as os_threads
else:  # a copy of the built-in module, which no one has patched
    os_threads = BuiltinImporter.create_module(BuiltinImporter.find_spec("_thread"))
    BuiltinImporter.exec_module(os_threads)

__all__ = ["os_threads", "touched_bytes"]


def touched_bytes() -> int:
    """The pages that this thread has faulted in during its life, or 0 if that is not known."""
    if sys.platform != "linux":
        return 0
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt * resource.getpagesize()
