"""Copies the files that stand beside an input's records into a sample."""

from __future__ import annotations

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

_SPLITS = re.compile(rb"(?m)^( +|- )splits:\r?\n(?:(?:\1(?:- | )| +- | {4}).*\n)*")


def copy_side_file(path: str, out_path: str) -> None:
    """Copy it without the splits' sizes, which `load_dataset` would check against the sample."""
    shutil.copyfile(path, out_path)
    name, out = os.path.basename(path), Path(out_path)
    if name == "README.md" and (
        front := re.match(rb"(?s)---\r?\n.*?\n---", text := out.read_bytes())
    ):
        out.write_bytes(_SPLITS.sub(b"", front[0]) + text[front.end() :])
    elif name == "dataset_infos.json":
        with suppress(ValueError, TypeError, AttributeError):
            infos = json.loads(out.read_bytes())
            out.write_text(
                json.dumps({key: {**each, "splits": None} for key, each in infos.items()})
            )
