"""Stops a build whose input changes. A new modification time triggers a comparison of content."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from memguard._corpus.records import Records
from memguard._errors import InputError

_MISSING_TIMEOUT_S, _RETRY_EVERY_S = 5.0, 0.25  # a mount can drop for a moment


class InputWatch:
    def __init__(self, records: Records, is_same: Callable[[], bool]) -> None:
        """`is_same` reads the whole input again."""
        self._records, self._is_same = records, is_same
        # Has the file times of the last successful comparison.
        self._compared: Records | None = None

    def check(self, start: int = 0, stop: int | None = None) -> None:
        """Check the files that hold these records, or by default all files."""
        path = self._records.changed_path(start, stop)
        if not path or (self._compared and not self._compared.changed_path()):
            return
        deadline = time.monotonic() + _MISSING_TIMEOUT_S
        while (missing := self._missing_path()) and time.monotonic() < deadline:
            time.sleep(_RETRY_EVERY_S)
        if missing:
            hint = ". If the function changes the working folder, give the input's absolute path"
            raise InputError(
                f"{missing} went missing during the build. Finished work is saved: run it again "
                f"once the file is back{hint * (not os.path.isabs(missing))}"
            )
        compared = Records(self._records.sources)
        if not self._is_same():
            raise InputError(
                f"{path} changed during the build. Run it again to start over, or put the file "
                "back to resume"
            )
        self._compared = compared

    def _missing_path(self) -> str | None:
        paths = (
            path
            for each in self._records.sources
            if each.user_object is None
            for path in each.paths
        )
        return next((path for path in paths if not os.path.exists(path)), None)
