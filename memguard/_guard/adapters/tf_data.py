"""tf.data: after a trip, the pipeline's next element fails, which ends the filling of a buffer."""

from __future__ import annotations

from typing import Any

from memguard._guard.adapters import Adapter, LibraryChanged, require_version
from memguard._guard.core import core
from memguard._guard.scope import Scope

_VERSIONS = (2, 15), (2, 22)  # in some older ones a status is a pointer, which the hook corrupts


class TfData(Adapter):
    def install(self, library: Any) -> None:
        require_version(library, *_VERSIONS)
        if not core.knows_tensorflow():
            raise LibraryChanged("its iterators were not found")

    def interrupt(self, scope: Scope) -> None:
        core.hook("tensorflow", True)

    def resume(self) -> None:
        core.hook("tensorflow", False)

    remove = resume
