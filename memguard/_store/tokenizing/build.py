"""What a build of tokens adds to any other."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping

from memguard._corpus.feed import Feed
from memguard._corpus.readers.lines import StreamedLines
from memguard._errors import InputError
from memguard._store.build import Build
from memguard._store.folder import Folder
from memguard._store.options import Options
from memguard._store.part import Part
from memguard._store.tokenizing.chat import is_chat
from memguard._store.tokenizing.fields import field_names, first_records, spelled
from memguard._store.tokenizing.format_1 import parts_of_format_1
from memguard._store.tokenizing.rows import Tokenizing

_log = logging.getLogger("memguard")


class TokenBuild(Build):
    label = "Tokenizing"

    def __init__(
        self,
        function: Tokenizing,
        feed: Feed,
        folder: Folder,
        options: Options,
        block_size: int,
        is_packed: bool,
    ) -> None:
        super().__init__(function, feed, folder, options, block_size if is_packed else None)
        self._function, self._block_size = function, block_size

    def check_input(self) -> None:
        if (field := self._function.field) is None or not (some := first_records(self.feed)):
            return
        if not (names := field_names(some)):
            raise InputError(f"the input's records have no fields: leave out field={field!r}")
        if field not in names:
            raise InputError(f"the input has no field {field!r}. Its fields are {spelled(names)}")
        if any(isinstance(r, Mapping) and is_chat(r.get(field)) and r[field] for r in some):
            self._function.chat.check()

    def older_parts(self) -> Iterable[Part]:
        sources = [each.source for each in self.feed.sources if isinstance(each, StreamedLines)]
        return parts_of_format_1(self.folder, sources)

    def check_result(self, parts: list[Part]) -> None:
        if not any(part.row_count for part in parts):
            what = f"fewer than {self.pack} tokens" if self.pack else "only blank lines"
            raise InputError(f"the input has {what}, so there would be no rows. Check the file")
        if (dropped_count := sum(part.dropped_count for part in parts)) and not self.pack:
            _log.warning(
                "memguard: truncation to %d dropped %s tokens. Packing keeps them.",
                *(self._block_size, f"{dropped_count:,}"),
            )
