"""What passes between the process that leads a build and whatever does the work."""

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
    has_generators: bool = False  # random ones of its own
    started_ns: int | None = None  # of the build, if the files that it opens are to be noted
    named_files: Sequence[str] = ()  # these are noted too


class Task(NamedTuple):
    """One part, from `start` towards `stop`. It ends early at `seconds` or `max_bytes`."""

    start: int
    stop: int
    seconds: float
    max_bytes: int
    row_schema: RowSchema  # of the rows so far
    concurrency: int  # how many tasks share the memory; a record is blamed only if that is 1
    is_reseeded: bool = False  # whether the random generators get new seeds first


class FailedRecords(NamedTuple):
    """The record that an error belongs to, or the batch if none of its records fails alone."""

    start: int
    record_count: int = 1
    is_out_of_memory: bool = False  # of memory


class Outcome(NamedTuple):
    """`part` may come with an error, and then holds the records before it.

    Workers know records only by number, so the `place` of those that it skipped is empty.
    """

    part: Part | None = None
    error: BaseException | None = None
    failed: FailedRecords | None = None
    # A record did not fit beside other tasks; the worker crashed; or it got a SIGKILL.
    worker_failure: Literal["contended", "died", "killed"] | None = None
    seconds: float = 0.0
    peak_bytes: int = 0  # the most that the process used
    retry_reason: str | None = None  # if the function got some record more than once


class Runner(Protocol):
    def capacity(self) -> int:
        """How many tasks can run at once now."""

    def submit(self, task: Task) -> None: ...

    def wait(self, on_progress: Callable[[int], None]) -> list[tuple[Task, Outcome]]:
        """Until a task ends. `on_progress` is told how many records the running ones have done."""

    def used_bytes(self) -> int: ...

    def close(self) -> None: ...
