"""What a trial is started with: the tracer, its environment, and the places that it may change."""

from __future__ import annotations

import itertools
import os
import platform
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

_HERE = os.path.dirname(os.path.abspath(__file__))
_MOST_INPUT_IDS = 20_000
# It is imported apart from memguard, which would make it slow to start.
_TRACER = f"import sys; sys.path.append({_HERE!a}); from tracer.main import main; main()"
# The allocators of Arrow, polars and DuckDB keep freed memory for a second or so. That is nothing
# to the whole build, but it is all of a trial, which would count each copy that was ever made.
_NO_DECAY = "dirty_decay_ms:0,muzzy_decay_ms:0"
_PROMPT_RELEASE = {
    "MIMALLOC_PURGE_DELAY": "0",
    **dict.fromkeys(
        ("MALLOC_CONF", "JE_ARROW_MALLOC_CONF", "_RJEM_MALLOC_CONF", "DUCKDB_JE_MALLOC_CONF"),
        _NO_DECAY,
    ),
}


def tracer_command(plan_path: str) -> list[str]:
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", _TRACER, plan_path]


def has_tracer() -> bool:
    """Whether it is written for this system. It may still be forbidden here."""
    is_known = platform.machine() in ("x86_64", "aarch64") and sys.maxsize > 2**32
    return sys.platform == "linux" and is_known


def for_tracer(path: str) -> str:
    """The tracer reads names as UTF-8, whatever this process does."""
    return os.fsencode(path).decode(errors="surrogateescape")


def environment(own_folder: str, plan: str, *, is_as_is: bool) -> dict[str, str]:
    search_path = [os.path.join(_HERE, "site"), os.environ.get("PYTHONPATH")]
    temporary = ("TMPDIR", "TMP", "TEMP", "XDG_STATE_HOME")
    return {
        **({} if is_as_is else _PROMPT_RELEASE),
        **os.environ,
        **dict.fromkeys(temporary, os.path.join(own_folder, "tmp")),
        "HF_DATASETS_CACHE": os.path.join(own_folder, "datasets"),
        "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
        "MEMGUARD_TRIAL": plan,
    }


def download_caches() -> list[str]:
    """Where models are kept, as their libraries work it out. Trials really write there."""

    def setting(*names: str, default: str) -> str:
        value = next(filter(None, map(os.environ.get, names)), default)
        return os.path.expandvars(os.path.expanduser(value))

    cache = setting("XDG_CACHE_HOME", default="~/.cache")
    hub_home = setting("HF_HOME", default=f"{cache}/huggingface")
    folders = [
        setting("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", default=f"{hub_home}/hub"),
        os.environ.get("HF_XET_CACHE") or f"{hub_home}/xet",  # which the client does not expand
        setting("HF_MODULES_CACHE", default=f"{hub_home}/modules"),
        setting("TORCH_HOME", default=f"{cache}/torch") + "/hub",
        setting("UV_CACHE_DIR", default=f"{cache}/uv"),
        f"{cache}/matplotlib",
    ]
    folders += filter(None, [setting("SENTENCE_TRANSFORMERS_HOME", default="")])
    # One that holds the working folder, or the home, holds more than downloads.
    kept = [os.path.join(os.path.realpath(each), "") for each in (".", os.path.expanduser("~"))]
    return [
        folder
        for folder in map(os.path.realpath, folders)
        if not any(each.startswith(os.path.join(folder, "")) for each in kept)
    ]


def file_ids(inputs: Iterable[str]) -> list[tuple[int, int]]:
    """By these, a trial that reaches the input through a hard link or a mount is found out."""
    ids = []
    for path in itertools.islice(_files(inputs), _MOST_INPUT_IDS):
        with suppress(OSError):
            status = os.stat(path)
            ids.append((status.st_dev, status.st_ino))
    return ids


def _files(inputs: Iterable[str]) -> Iterator[str]:
    for path in inputs:
        yield path
        for folder, _, names in os.walk(path):
            yield from (os.path.join(folder, name) for name in names)
