"""The checks and settings that are specific to a build of tokens."""

from __future__ import annotations

import functools
import hashlib
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from memguard._corpus.options import InputOptions
from memguard._corpus.readers.json_array import JsonArrayReader
from memguard._corpus.readers.lines import Lines
from memguard._corpus.records import Records
from memguard._corpus.source import OnProgress
from memguard._corpus.splitting import whole_lines
from memguard._errors import InputError
from memguard._sizes import MIB
from memguard._store.build import Build
from memguard._store.folder import FORMAT_VERSION
from memguard._store.identity.inputs import files_digest, input_identity
from memguard._store.names import quoted_names
from memguard._store.options import Options
from memguard._store.part import Part
from memguard._store.tokenizing.chat import is_chat
from memguard._store.tokenizing.fields import field_names, first_records
from memguard._store.tokenizing.format_1 import parts_of_format_1
from memguard._store.tokenizing.rows import Tokenizing

_log = logging.getLogger("memguard")


class TokenBuild(Build):
    label = "Tokenizing"

    def __init__(
        self,
        function: Tokenizing,
        records: Records,
        out: Path,
        options: Options,
        text: InputOptions,
    ) -> None:
        pack = function.block_size if function.is_packed else None
        describe = functools.partial(_settings, function, records, text)
        super().__init__(function, records, out, options, pack, describe)
        self._function = function

    def check_input(self) -> None:
        if (field := self._function.field) is None or not (some := first_records(self.records)):
            return
        if not (names := field_names(some)):
            raise InputError(f"the input's records have no fields: leave out field={field!r}")
        if field not in names:
            raise InputError(
                f"the input has no field {field!r}. Its fields are {quoted_names(names)}"
            )
        if any(isinstance(r, Mapping) and is_chat(r.get(field)) and r[field] for r in some):
            self._function.chat.check()

    def legacy_parts(self) -> Iterable[Part]:
        sources = [each.source for each in self.records.sources if isinstance(each, Lines)]
        return parts_of_format_1(self.folder, sources)

    def check_result(self, parts: list[Part]) -> None:
        if not any(part.row_count for part in parts):
            what = f"fewer than {self.pack} tokens" if self.pack else "only blank lines"
            raise InputError(f"the input has {what}, so there would be no rows. Check the file")
        if (dropped_count := sum(part.dropped_count for part in parts)) and not self.pack:
            _log.warning(
                "memguard: truncation to %d dropped %s tokens. Packing keeps them.",
                *(self._function.block_size, f"{dropped_count:,}"),
            )


def _settings(
    function: Tokenizing, records: Records, text: InputOptions, on_progress: OnProgress
) -> dict[str, Any]:
    """For lines of text the settings are exactly format 1's, so that its builds resume."""
    if function.field is None:
        version, content = 1, files_digest(records, hashlib.sha256(), on_progress)
    else:
        version, content = FORMAT_VERSION, input_identity(records, on_progress).digest
    settings = {
        "version": version,
        "input": content,
        "tokenizer": function.encoder.digest(),
        "block_size": function.block_size,
        "pack": function.is_packed,
        **text.settings(),
    }
    if function.field is None:
        return settings | ({"records": "files"} if text.records == "files" else {})
    if function.chat.takes_tools and _may_have_tools(records):  # format 2 left them out
        settings["tools"] = True
    template = hashlib.sha256(function.chat.identity.encode()).hexdigest()
    return {**settings, "field": function.field, "template": template}


def _may_have_tools(records: Records) -> bool:
    """Any JSON record may have tools, so the whole text is searched."""
    texts = [each.source for each in records.sources if isinstance(each, (Lines, JsonArrayReader))]
    blocks = (block for source in texts for block in whole_lines(source.chunks(), MIB))
    return "tools" in field_names(first_records(records)) or any(b'"tools"' in b for b in blocks)
