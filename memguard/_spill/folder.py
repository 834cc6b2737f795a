"""Where spill files go."""

from __future__ import annotations

import os

from memguard._errors import InputError
from memguard._spill import library

VARIABLE = "MEMGUARD_SPILL_DIR"

Spill = bool | str | os.PathLike[str]  # the `spill` option


def usual_folders() -> list[str]:
    """The first that is on a local disk is used."""
    if named := os.environ.get(VARIABLE):
        return [named]
    scratch = [os.environ.get(name, "") for name in ("SLURM_TMPDIR", "TMPDIR")]
    return [*filter(None, scratch), "/tmp", "/var/tmp", os.path.expanduser("~"), "."]


def choose_folder(spill: Spill) -> str:
    """An absolute path, or an error that says why each candidate will not do."""
    check = library.load().memguard_spill_check_folder
    reasons = []
    for folder in usual_folders() if isinstance(spill, bool) else [os.fspath(spill)]:
        reason = b"its name has a line break" if "\n" in folder else check(os.fsencode(folder))
        if not reason:
            return os.path.abspath(folder)
        reasons.append(f"{folder!r} ({reason.decode()})")
    raise InputError(
        f"memguard cannot spill to {', '.join(reasons)}. Name a folder on a local disk, with "
        f'spill="FOLDER", --spill-dir FOLDER or ${VARIABLE}'
    )
