"""What one trial measured, from its notes and from readings taken outside. It knows no model."""

from __future__ import annotations

import collections
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from memguard._forecast.model.evidence import Sample, Step
from memguard._forecast.sampling.pool import Drawn
from memguard._locations import Location

Note = dict[str, Any]

# These say something of one process. The others, such as "map", hold for the build.
_OF_ONE_PROCESS = ("launch", "loaded", "start", "baseline", "step", "end", "import", "exit")
_FAILING_FROM = 1 / 3  # of a line's visits; a statement of several lines is visited more than once
_LOOKUPS_FROM = 8  # so many KeyErrors are how a program fills a dict


class Reading(NamedTuple):
    at: float
    used_bytes: int  # of all the trial's processes
    files_bytes: dict[int, int]  # the pages of files that each of them has mapped


class Refusal(NamedTuple):
    """What a trial was ended for."""

    action: str  # it goes on from "the build"
    option: str  # the keyword that would allow it


class Swallowed(NamedTuple):
    """A failure that the build did not end with."""

    what: str
    place: Location | None  # None for a child process
    times: int


class Returned(NamedTuple):
    """A function or module of the user's, as it ended."""

    file: str
    lines: set[int]  # that it has run
    lengths: dict[str, int]  # of its variables that have one


@dataclass(eq=False)
class Run:
    drawn: Drawn
    peak_bytes: int  # since the sample was opened, where that could be seen
    setup_peak_bytes: int  # before that
    start_bytes: int | None  # when the function was called
    seconds: float
    data_seconds: float
    # The most that one process mapped: in all, and as the "data" that `ulimit -d` counts.
    mapped_bytes: dict[str, int] = field(default_factory=dict)
    process_count: int = 1
    together_bytes: int = 0  # if all workers that were alive together had their peaks together
    has_own_allocator: bool = False  # as Arrow, polars and DuckDB do, beside malloc
    is_stopped: bool = False
    is_timed_out: bool = False
    has_hit_ulimit: bool = False  # then it counts as stopped
    has_read_sample: bool | None = None
    error: BaseException | None = None
    refusal: Refusal | None = None
    notes: dict[str, Note] = field(default_factory=dict)  # the first of each event
    base_bytes: int = 0  # when the sample was opened
    steps: Sequence[Step] = ()  # from then on
    imports: Sequence[tuple[str, int]] = ()  # of modules before then, with their bytes
    swallowed: Sequence[Swallowed] = ()
    returned: Sequence[Returned] = ()
    places_run: set[Location] = field(default_factory=set)  # by the processes that ended well
    levels: Sequence[tuple[int, str, int]] = ()  # of a whole run's peak: bytes, and whose line

    @property
    def sample(self) -> Sample:
        return Sample(self.drawn.byte_share, self.drawn.record_share, self.base_bytes, self.steps)

    @property
    def is_blind(self) -> bool:
        """Whether it never looked at its sample, which so cannot have made it fail."""
        return self.has_read_sample is False and "contact" not in self.notes

    @property
    def failing_places(self) -> set[Location | None]:
        return {each.place for each in self.swallowed}

    @property
    def has_finished(self) -> bool:
        return not (self.is_stopped or self.is_timed_out or self.error)


def measured(
    drawn: Drawn, notes: list[Note], readings: Sequence[Reading], began_at: float, *, is_whole: bool
) -> Run:
    mains, ended_at = _main_pids(notes), time.time()
    kept = [n for n in notes if n["event"] not in _OF_ONE_PROCESS or n["pid"] in mains]
    first = {note["event"]: note for note in reversed(kept)}
    started_at = first.get("start", {}).get("at", 0)
    opens = [first[event]["at"] for event in ("open", "read") if event in first]
    opened_at = max(min(opens, default=0), started_at)
    done_at = first["end"]["at"] if "start" in first and "end" in first else ended_at
    figures = [(each.at, each.used_bytes) for each in readings]
    figures += _marks(notes, readings, opened_at)
    together = [(min(at, done_at), used_bytes) for at, used_bytes in _with_workers(notes, readings)]
    figures += [] if is_whole else together

    def peak_between(start: float, end: float) -> int:
        return max((used_bytes for at, used_bytes in figures if start < at <= end), default=0)

    base: Note = {}
    for note in kept:
        base |= note if note.get("pid") in mains and note["at"] <= opened_at else {}
    if not opened_at:  # a command that takes a size
        base = {"used": first.get("launch", {}).get("used")}
    ends = [n for n in kept if n["event"] == "step" and opened_at < n["at"] <= done_at]
    ends.append({"at": done_at, "file": "", "number": 0, "laps": None})
    # The line that opens the sample may have said before that what its batches are.
    step_at = max(
        (n["at"] for n in kept if n["event"] == "step" and n["at"] <= opened_at), default=0
    )
    steps = _steps(drawn, {**base, "at": opened_at, "step_at": step_at}, ends, notes, peak_between)
    return Run(
        drawn,
        peak_bytes=peak_between(opened_at, done_at),
        setup_peak_bytes=peak_between(started_at, opened_at) if opens else 0,
        start_bytes=first.get("baseline", {}).get("used"),
        seconds=ended_at - began_at,
        data_seconds=done_at - max(opened_at, began_at),
        mapped_bytes={k: max((n.get(k, 0) for n in notes), default=0) for k in ("mapped", "data")},
        process_count=1 + sum("ancestors" in note for note in notes),
        together_bytes=max((used_bytes for _, used_bytes in together), default=0),
        has_own_allocator=any(n.get("is_partial") or n.get("has_used_arrow") for n in notes),
        refusal=_refusal(first["refused"], notes) if "refused" in first else None,
        notes=first,
        base_bytes=base.get("used") or 0,
        steps=list(steps),
        imports=[
            (note["name"], note["size"])
            for note in kept
            if note["event"] == "import" and started_at < note["at"] < opened_at
        ],
        swallowed=list(_swallowed(notes)),
        returned=[
            Returned(note["file"], set(note["lines"]), note["lengths"])
            for note in notes
            if note["event"] == "returned"
        ],
        places_run={Location(*each) for n in notes if n["event"] == "ran" for each in n["places"]},
        levels=next((n["levels"] for n in reversed(notes) if n["event"] == "levels"), ()),
    )


def _swallowed(notes: list[Note]) -> Iterator[Swallowed]:
    crashes = {(n["program"], n["status"]) for n in notes if n["event"] == "crash"}
    for program, status in sorted(crashes):
        yield Swallowed(f"its child process {program} ended with status {status}", None, 1)
    last = {(n["file"], n["number"], n["pid"]): n for n in notes if n["event"] == "error"}
    by_place: dict[Location, list[Note]] = {}  # one note from each process
    for (file, number, _), note in last.items():
        by_place.setdefault(Location(file, number), []).append(note)
    for place, some in by_place.items():
        failures, visits = (sum(note[key] for note in some) for key in ("failures", "visits"))
        is_lookup = some[0]["name"] == "KeyError" and failures >= _LOOKUPS_FROM
        if failures > _FAILING_FROM * visits and not is_lookup:
            yield Swallowed(f"it caught {some[0]['name']}", place, failures)


def _refusal(refused: Note, notes: list[Note]) -> Refusal:
    """The tracer sees only an address. The name that led there tells the user more."""
    hosts = [n["host"] for n in notes if n["event"] == "lookup" and n["port"] == refused["port"]]
    is_named = hosts and hosts[-1] not in refused["action"]
    return Refusal(refused["action"] + (f" ({hosts[-1]})" if is_named else ""), refused["option"])


def _steps(
    drawn: Drawn,
    base: Note,
    ends: list[Note],
    notes: list[Note],
    peak_between: Callable[[float, float], int],
) -> Iterator[Step]:
    """`ends` has a note for each step. The last is for what no line of Python accounts for."""
    base_bytes, visits = base.get("used") or 0, collections.Counter[str]()
    for start, end in zip([base, *ends], ends, strict=False):
        visits[place := f"{end['file']}:{end['number']}"] += 1
        held_bytes: int = end.get("used") or base_bytes
        laps = None if end["laps"] is None else max(end["laps"] - 1, 0)  # the last finds the end
        during = [n for n in notes if start.get("step_at", start["at"]) < n["at"] <= end["at"]]
        peak_bytes = max(peak_between(start["at"], end["at"]), held_bytes)
        laps_bytes = end.get("high_water", 0) - end.get("late_high_water", end.get("high_water", 0))
        yield Step(
            f"{place}:{visits[place]}",
            end["file"],
            end.get("grown_on") or end["number"],
            peak_bytes=peak_bytes - base_bytes,
            held_bytes=held_bytes - base_bytes,
            live_bytes=end["live"] - base.get("live", 0) if "live" in end else 0,
            is_counted=not end.get("is_partial") and "live" in base,
            laps=laps,
            late_peak_bytes=max(peak_bytes - laps_bytes, held_bytes) - base_bytes,
            batch_share=_batch_share(drawn, laps, end.get("sizes", ()), during),
        )


def _batch_share(
    drawn: Drawn, laps: int | None, sizes: Sequence[int], notes: list[Note]
) -> float | None:
    """`sizes` are the numbers in a loop's header. `datasets` has said what its batches are."""
    rows = [size for size in sizes if size * (laps or 0) >= drawn.record_count / 2][:1]
    shares = [drawn.record_share * size / max(drawn.record_count, 1) for size in rows]
    for note in notes:
        if note["event"] == "map":
            shares.append(drawn.record_share * note["batch_rows"] / max(note["rows"], 1))
        elif note["event"] == "load":
            shares.append(drawn.byte_share * note["chunk_bytes"] / drawn.size_bytes)
    return max(shares, default=None)


def _main_pids(notes: list[Note]) -> set[int]:
    """The Python that is the build: the command itself, or else the largest that it starts."""
    roots = {note["pid"] for note in notes if note["event"] == "root"}
    ends = [note for note in notes if note["event"] == "end"]
    if not ends or any(n["event"] == "launch" and n["pid"] in roots for n in notes):
        return roots
    return {max(ends, key=lambda note: note.get("high_water", 0))["pid"]}


def _marks(
    notes: list[Note], readings: Sequence[Reading], opened_at: float
) -> Iterator[tuple[float, int]]:
    """What single processes had, by the kernel's high-water mark, which misses no spike."""
    for note in notes:
        yield note["at"], note.get("used") or 0
        if "high_water" in note:
            since = opened_at if note["at"] > opened_at else 0
            yield note["at"], _high_water_bytes(note, readings, since)


def _high_water_bytes(note: Note, readings: Sequence[Reading], since: float) -> int:
    """The mark counts mapped files, which are no part of the use."""
    taken = (each.files_bytes for each in readings if since < each.at <= note["at"])
    files_bytes = max((each.get(note["pid"], 0) for each in taken), default=0)
    return int(note["high_water"] - max(files_bytes, note["files"]))


def _with_workers(notes: list[Note], readings: Sequence[Reading]) -> Iterator[tuple[float, int]]:
    """The peaks of workers that were alive together, on top of what their parents held.

    On a small sample, or on a busy machine, their peaks are brief and apart. On the whole input
    they come together.
    """
    living: dict[int, list[tuple[float, int]]] = {}  # by parent: each one's birth and own peak
    for note in reversed(notes):
        if "ancestors" in note:
            freed_bytes = max(_high_water_bytes(note, readings, 0) - note["used"], 0)
            together = [each for each in living.get(note["parent"], ()) if each[0] < note["at"]]
            living[note["parent"]] = [*together, (note["born_at"], note["private"] + freed_bytes)]
            yield note["at"], note["ancestors"] + sum(own for _, own in living[note["parent"]])
