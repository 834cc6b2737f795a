"""The operating system's threads, even where gevent or eventlet has put greenlets in their place.

A greenlet would run the poller on the thread that it is meant to watch.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import _thread as os_threads
else:  # a copy of the built-in module, which no one has patched
    _spec = importlib.machinery.BuiltinImporter.find_spec("_thread")
    os_threads = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(os_threads)

__all__ = ["os_threads"]
