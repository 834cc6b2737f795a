"""The columns that a partitioned table keeps in its folders' names, as in year=2024/a.parquet."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from urllib.parse import unquote

_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})")

Partition = dict[str, str | int | None]


def partitions_of(paths: Sequence[str], given_paths: Sequence[str]) -> list[Partition]:
    """Each file's, from the folders below a given one. A column is `int` if all its values are."""
    tops = [os.path.join(path, "") for path in given_paths if os.path.isdir(path)]
    texts = [_texts_in(path, tops) for path in paths]
    text_keys = {
        key
        for each in texts
        for key, text in each.items()
        if text != _NULL and not _WHOLE_NUMBER.fullmatch(text)
    }
    return [
        {
            key: None if text == _NULL else text if key in text_keys else int(text)
            for key, text in each.items()
        }
        for each in texts
    ]


def _texts_in(path: str, tops: list[str]) -> dict[str, str]:
    below = next((path.removeprefix(top) for top in tops if path.startswith(top)), "")
    parts = (folder.partition("=") for folder in below.split(os.sep)[:-1])
    return {unquote(key): unquote(text) for key, equals, text in parts if key and equals}
