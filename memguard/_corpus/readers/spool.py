"""A temporary file for a record that may be too large to keep in memory."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Iterable, Iterator

from memguard._host.scratch import scratch_folder
from memguard._sizes import KIB

_PIECE_BYTES = 256 * KIB


class Spool:
    def __init__(self, pieces: Iterable[bytes] = ()) -> None:
        with scratch_folder() as folder:
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size_bytes = sum(map(self._file.write, pieces))

    def write(self, piece: bytes) -> None:
        self.size_bytes += self._file.write(piece)

    def pieces(self) -> Iterator[bytes]:
        for start in range(0, self.size_bytes, _PIECE_BYTES):
            self._file.seek(start)
            yield self._file.read(_PIECE_BYTES)

    def read(self) -> bytes:
        self._file.seek(0)
        return self._file.read(self.size_bytes)
