"""Why a job was stopped although it could spill."""

from __future__ import annotations

import errno
import os

from memguard._sizes import format_bytes
from memguard._spill.budget import Spilled
from memguard._spill.library import Failure

_OTHER_FOLDER = 'name another folder, with spill="FOLDER" or --spill-dir FOLDER'
_LARGER_BUDGET = "It needs a larger budget."
_CAUSES = {
    Failure.UNMOVABLE: (
        "What is left in RAM cannot be spilled: shared memory, stacks, locked memory, that of "
        "statically linked programs, or of an allocator that memguard does not know."
    ),
    Failure.UNPAUSABLE: "Nothing more could be spilled, since a thread could not be paused.",
    Failure.PINNED: (
        "Nothing more could be spilled, since a device or asynchronous I/O may be writing to this "
        "process's memory."
    ),
    Failure.TOO_MANY_MAPPINGS: (
        "Nothing more could be spilled, since the process has nearly as many mappings as "
        "vm.max_map_count allows."
    ),
    Failure.CALLS_UNSEEN: (
        "Nothing more could be spilled, since another library, such as MPI, has taken over libc's "
        "memory calls."
    ),
}


def why_stopped(spilled: Spilled, suggested_bytes: int) -> str:
    on_disk = format_bytes(spilled.peak_disk_bytes)
    if spilled.error == errno.EFBIG:
        return f"After {on_disk}, the spill file may not grow: raise the limit of `ulimit -f`."
    if spilled.failure is Failure.DISK_FULL:
        return (
            f"The disk is too full at {spilled.folder} for what it needs, with {on_disk} spilled "
            f"and some room left for others. Free some space, or {_OTHER_FOLDER}."
        )
    if spilled.failure is Failure.DISK_ERROR:
        return (
            f"Spilling to {spilled.folder} failed ({os.strerror(spilled.error)}): {_OTHER_FOLDER}."
        )
    if spilled.failure is Failure.THRASHING:
        return (
            f"It was thrashing: it reads its memory all over, and spent nearly all its time "
            f"waiting for the {on_disk} on disk, so it would hardly have ended. That memory must "
            f"be in RAM. All of it so far fits in a budget of {format_bytes(suggested_bytes)}, "
            "though the job may still have been growing."
        )
    return f"{_CAUSES[spilled.failure]} {_LARGER_BUDGET}"
