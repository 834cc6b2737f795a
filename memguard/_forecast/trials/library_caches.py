"""Where libraries keep their caches, and which parts of those a trial may see or add to."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_DOWNLOADS, _EXTRACTED = (
    f"HF_DATASETS_{each}_DATASETS_PATH" for each in ("DOWNLOADED", "EXTRACTED")
)


def download_caches(inputs: Iterable[str]) -> list[tuple[str, str]]:
    """Each folder that trials may add downloads to, and its library. None lies in the input."""
    folders = [
        _setting("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", default=f"{_hub_home()}/hub"),
        _setting("TRANSFORMERS_CACHE"),
        _setting("SENTENCE_TRANSFORMERS_HOME"),
    ]
    caches = [(os.path.realpath(folder), "huggingface_hub") for folder in folders if folder]
    torch_home = _setting("TORCH_HOME", default=f"{_cache_home()}/torch")
    caches.append((os.path.realpath(f"{torch_home}/hub"), "torch.hub"))
    kept = {Path(os.path.realpath(path)) for path in inputs}
    return [each for each in caches if not kept & {Path(each[0]), *Path(each[0]).parents}]


def hidden_paths() -> list[str]:
    token_path = _setting("HF_TOKEN_PATH", default=f"{_hub_home()}/token")
    downloads = _setting(_DOWNLOADS, default=f"{_datasets_cache()}/downloads")
    return [
        # These are keyed by a function or a path alone, so they may hold the whole input's rows.
        os.path.abspath(f"{_datasets_cache()}/generator"),
        os.path.abspath(_setting(_EXTRACTED, default=f"{downloads}/extracted")),
        # If a trial refreshed a login, the old token in the user's real file would be revoked.
        os.path.abspath(os.path.join(os.path.dirname(token_path), "stored_tokens")),
    ]


def make_datasets_cache(folder: str) -> dict[str, str]:
    """Make a private `datasets` cache for a trial whose writes are real, and return its variables.

    Otherwise the real build could later find a sample's rows in the user's cache. Only the Hub's
    datasets are shared with that.
    """
    os.mkdir(folder)
    for dataset in Path(_datasets_cache()).absolute().glob("*___*/"):  # as in owner___name
        with suppress(OSError):
            os.symlink(dataset, os.path.join(folder, dataset.name), target_is_directory=True)
    downloads = os.path.join(folder, "downloads")
    return {
        "HF_DATASETS_CACHE": folder,
        _DOWNLOADS: downloads,
        _EXTRACTED: f"{downloads}/extracted",
    }


def _datasets_cache() -> str:
    return _setting("HF_DATASETS_CACHE", default=f"{_hub_home()}/datasets")


def _hub_home() -> str:
    return _setting("HF_HOME", default=f"{_cache_home()}/huggingface")


def _cache_home() -> str:
    return _setting("XDG_CACHE_HOME", default="~/.cache")


def _setting(*names: str, default: str = "") -> str:
    value = next(filter(None, map(os.environ.get, names)), default)
    return os.path.expandvars(os.path.expanduser(value))
