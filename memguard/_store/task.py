"""The messages between the process that coordinates a build and whatever runs its tasks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from memguard._store.features import Columns
from memguard._store.part import Part
from memguard._store.schema import RowSchema


@dataclass(frozen=True)
class Job:
    """What is the same for every task."""

    function: Callable[[list[Any]], Any]
    folder: Path
    max_items: int
    is_skipping: bool
    columns: Columns = field(default_factory=Columns)
    has_generators: bool = False  # whether the function has its own random generators
    started_ns: int | None = None  # of the build; None turns off the tracking of opened files
    named_files: Sequence[str] = ()  # tracked even if Python does not open them


class Task(NamedTuple):
    """One part, from `start` towards `stop`. It ends early at `seconds` or `max_bytes`."""

    start: int
    stop: int
    seconds: float
    max_bytes: int
    row_schema: RowSchema  # of the rows so far
    concurrency: int  # tasks that share the budget; a record is too large only if this is 1
    is_reseeded: bool = False  # whether the random generators get new seeds first


class FailedRecords(NamedTuple):
    """The record that an error belongs to, or the batch if none of its records fails alone."""

    start: int
    record_count: int = 1
    is_out_of_memory: bool = False  # of memory


class Outcome(NamedTuple):
    """`part` may come with an error, and then holds the records before it.

    Workers know records only by index, so the `place` of skipped records is empty.
    """

    part: Part | None = None
    error: BaseException | None = None
    failed: FailedRecords | None = None
    # "contended": a record did not fit beside other tasks. "died": a crash. "killed": a SIGKILL.
    worker_failure: Literal["contended", "died", "killed"] | None = None
    seconds: float = 0.0
    peak_bytes: int = 0  # of the process that ran the task
    retry_reason: str | None = None  # set if the function was passed a record more than once


class Runner(Protocol):
    def capacity(self) -> int:
        """How many tasks can run at once now."""

    def submit(self, task: Task) -> None: ...

    def wait(self, on_progress: Callable[[int], None]) -> list[tuple[Task, Outcome]]:
        """Wait until a task ends. `on_progress` gets the records done by the running tasks."""

    def used_bytes(self) -> int: ...

    def close(self) -> None: ...
