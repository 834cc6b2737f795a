"""What one trial measured, from its event log and from readings taken from outside."""

from __future__ import annotations

import collections
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from memguard._forecast.model.evidence import Measurement, Step
from memguard._forecast.sampling.sampler import SampleSize
from memguard._locations import Location

Event = dict[str, Any]

# These events describe one process. The others, such as "map", apply to the whole build.
_OF_ONE_PROCESS = ("launch", "loaded", "start", "baseline", "step", "end", "import", "exit")
# The share of a line's visits that must fail. A statement of several lines is visited more than
# once.
_MIN_FAILING_SHARE = 1 / 3
_MIN_LOOKUP_ERRORS = 8  # this many KeyErrors are a program's way of filling a dict


class Reading(NamedTuple):
    at: float
    used_bytes: int  # of all the trial's processes
    files_bytes: dict[int, int]  # the file-backed pages of each, by pid


class BlockedAction(NamedTuple):
    """What a trial was ended for."""

    action: str  # completes a sentence that starts with "the build"
    option: str  # the keyword that would allow it


class SwallowedError(NamedTuple):
    """A failure that the build ignored or caught."""

    what: str
    location: Location | None  # None for a child process
    times: int


class FinishedFrame(NamedTuple):
    """A function or module of the user's, as it ended."""

    file: str
    lines: set[int]  # that it has run
    lengths: dict[str, int]  # of its variables that have one


@dataclass(eq=False)
class Run:
    sample: SampleSize
    peak_bytes: int  # since the sample was opened, where that could be seen
    setup_peak_bytes: int  # before that
    start_bytes: int | None  # when the function was called
    seconds: float
    data_seconds: float
    # The most that one process mapped: in all, and as the "data" that `ulimit -d` counts.
    mapped_bytes: dict[str, int] = field(default_factory=dict)
    process_count: int = 1
    together_bytes: int = 0  # the total if all concurrent workers had peaked at once
    has_own_allocator: bool = False  # as Arrow, polars and DuckDB do, beside malloc
    is_stopped: bool = False
    is_timed_out: bool = False
    has_hit_ulimit: bool = False  # then it counts as stopped
    has_read_sample: bool | None = None
    error: BaseException | None = None
    blocked: BlockedAction | None = None
    events: dict[str, Event] = field(default_factory=dict)  # the first event of each type
    base_bytes: int = 0  # when the sample was opened
    steps: Sequence[Step] = ()  # from then on
    imports: Sequence[tuple[str, int]] = ()  # the modules imported before then, with their bytes
    swallowed: Sequence[SwallowedError] = ()
    finished_frames: Sequence[FinishedFrame] = ()
    locations_run: set[Location] = field(default_factory=set)  # by processes that exited
    levels: Sequence[tuple[int, str, int]] = ()  # a whole run's peak as stacked (bytes, file, line)

    @property
    def measurement(self) -> Measurement:
        return Measurement(
            self.sample.byte_share, self.sample.record_share, self.base_bytes, self.steps
        )

    @property
    def has_ignored_sample(self) -> bool:
        """Whether it never accessed its sample. Then the sample cannot have made it fail."""
        return self.has_read_sample is False and "access" not in self.events

    @property
    def failing_locations(self) -> set[Location | None]:
        return {each.location for each in self.swallowed}

    @property
    def has_finished(self) -> bool:
        return not (self.is_stopped or self.is_timed_out or self.error)


def measured(
    sample: SampleSize,
    events: list[Event],
    readings: Sequence[Reading],
    began_at: float,
    *,
    is_whole: bool,
) -> Run:
    mains, ended_at = _main_pids(events), time.time()
    kept = [e for e in events if e["type"] not in _OF_ONE_PROCESS or e["pid"] in mains]
    first = {event["type"]: event for event in reversed(kept)}
    started_at = first.get("start", {}).get("at", 0)
    opens = [first[event_type]["at"] for event_type in ("open", "read") if event_type in first]
    opened_at = max(min(opens, default=0), started_at)
    done_at = first["end"]["at"] if "start" in first and "end" in first else ended_at
    usages = [(each.at, each.used_bytes) for each in readings]
    usages += _marks(events, readings, opened_at)
    together = [
        (min(at, done_at), used_bytes) for at, used_bytes in _with_workers(events, readings)
    ]
    usages += [] if is_whole else together

    def peak_between(start: float, end: float) -> int:
        return max((used_bytes for at, used_bytes in usages if start < at <= end), default=0)

    base: Event = {}
    for event in kept:
        base |= event if event.get("pid") in mains and event["at"] <= opened_at else {}
    if not opened_at:  # a command that takes a size
        base = {"used": first.get("launch", {}).get("used")}
    ends = [e for e in kept if e["type"] == "step" and opened_at < e["at"] <= done_at]
    ends.append({"at": done_at, "file": "", "number": 0, "iterations": None})
    # The line that opens the sample may have logged its batch size before the open.
    step_at = max(
        (e["at"] for e in kept if e["type"] == "step" and e["at"] <= opened_at), default=0
    )
    steps = _steps(
        sample, {**base, "at": opened_at, "step_at": step_at}, ends, events, peak_between
    )
    return Run(
        sample,
        peak_bytes=peak_between(opened_at, done_at),
        setup_peak_bytes=peak_between(started_at, opened_at) if opens else 0,
        start_bytes=first.get("baseline", {}).get("used"),
        seconds=ended_at - began_at,
        data_seconds=done_at - max(opened_at, began_at),
        mapped_bytes={k: max((e.get(k, 0) for e in events), default=0) for k in ("mapped", "data")},
        process_count=1 + sum("ancestors" in event for event in events),
        together_bytes=max((used_bytes for _, used_bytes in together), default=0),
        has_own_allocator=any(e.get("is_partial") or e.get("has_used_arrow") for e in events),
        blocked=_blocked_action(first["blocked"], events) if "blocked" in first else None,
        events=first,
        base_bytes=base.get("used") or 0,
        steps=list(steps),
        imports=[
            (event["name"], event["size"])
            for event in kept
            if event["type"] == "import" and started_at < event["at"] < opened_at
        ],
        swallowed=list(_swallowed(events)),
        finished_frames=[
            FinishedFrame(event["file"], set(event["lines"]), event["lengths"])
            for event in events
            if event["type"] == "returned"
        ],
        locations_run={
            Location(*each) for e in events if e["type"] == "ran" for each in e["locations"]
        },
        levels=next((e["levels"] for e in reversed(events) if e["type"] == "levels"), ()),
    )


def _swallowed(events: list[Event]) -> Iterator[SwallowedError]:
    crashes = {(e["program"], e["status"]) for e in events if e["type"] == "crash"}
    for program, status in sorted(crashes):
        yield SwallowedError(f"its child process {program} ended with status {status}", None, 1)
    last = {(e["file"], e["number"], e["pid"]): e for e in events if e["type"] == "error"}
    by_location: dict[Location, list[Event]] = {}  # one event from each process
    for (file, number, _), event in last.items():
        by_location.setdefault(Location(file, number), []).append(event)
    for location, some in by_location.items():
        failures, visits = (sum(event[key] for event in some) for key in ("failures", "visits"))
        is_lookup = some[0]["name"] == "KeyError" and failures >= _MIN_LOOKUP_ERRORS
        if failures > _MIN_FAILING_SHARE * visits and not is_lookup:
            yield SwallowedError(f"it caught {some[0]['name']}", location, failures)


def _blocked_action(blocked: Event, events: list[Event]) -> BlockedAction:
    """The tracer sees only an address, so add the host name that was looked up."""
    hosts = [e["host"] for e in events if e["type"] == "lookup" and e["port"] == blocked["port"]]
    is_named = hosts and hosts[-1] not in blocked["action"]
    action = f"{blocked['action']} ({hosts[-1]})" if is_named else blocked["action"]
    return BlockedAction(action, blocked["option"])


def _steps(
    sample: SampleSize,
    base: Event,
    ends: list[Event],
    events: list[Event],
    peak_between: Callable[[float, float], int],
) -> Iterator[Step]:
    """`ends` has an event for each step. The last one covers what follows the last Python line."""
    base_bytes, visits = base.get("used") or 0, collections.Counter[str]()
    for start, end in zip([base, *ends], ends, strict=False):
        visits[location := f"{end['file']}:{end['number']}"] += 1
        resident_bytes: int = end.get("used") or base_bytes
        # The last visit to a loop's header only finds that the loop is over.
        iterations = None if end["iterations"] is None else max(end["iterations"] - 1, 0)
        during = [e for e in events if start.get("step_at", start["at"]) < e["at"] <= end["at"]]
        peak_bytes = max(peak_between(start["at"], end["at"]), resident_bytes)
        high_water = end.get("high_water", 0)
        iterations_bytes = high_water - end.get("late_high_water", high_water)
        yield Step(
            f"{location}:{visits[location]}",
            end["file"],
            end.get("grown_on") or end["number"],
            peak_bytes=peak_bytes - base_bytes,
            resident_bytes=resident_bytes - base_bytes,
            live_bytes=end["live"] - base.get("live", 0) if "live" in end else 0,
            is_counted=not end.get("is_partial") and "live" in base,
            iterations=iterations,
            late_peak_bytes=max(peak_bytes - iterations_bytes, resident_bytes) - base_bytes,
            batch_share=_batch_share(sample, iterations, end.get("sizes", ()), during),
        )


def _batch_share(
    sample: SampleSize, iterations: int | None, sizes: Sequence[int], events: list[Event]
) -> float | None:
    """One batch's share of the input, from the `sizes` in a loop's header or from `datasets`."""
    rows = [size for size in sizes if size * (iterations or 0) >= sample.record_count / 2][:1]
    shares = [sample.record_share * size / max(sample.record_count, 1) for size in rows]
    for event in events:
        if event["type"] == "map":
            shares.append(sample.record_share * event["batch_rows"] / max(event["rows"], 1))
        elif event["type"] == "load":
            shares.append(sample.byte_share * event["chunk_bytes"] / sample.size_bytes)
    return max(shares, default=None)


def _main_pids(events: list[Event]) -> set[int]:
    """The build's main Python: the command itself, or else the largest one that it starts."""
    roots = {event["pid"] for event in events if event["type"] == "root"}
    ends = [event for event in events if event["type"] == "end"]
    if not ends or any(e["type"] == "launch" and e["pid"] in roots for e in events):
        return roots
    return {max(ends, key=lambda event: event.get("high_water", 0))["pid"]}


def _marks(
    events: list[Event], readings: Sequence[Reading], opened_at: float
) -> Iterator[tuple[float, int]]:
    """Each process's usage over time, including the kernel's high-water mark for spikes."""
    for event in events:
        yield event["at"], event.get("used") or 0
        if "high_water" in event:
            since = opened_at if event["at"] > opened_at else 0
            yield event["at"], _high_water_bytes(event, readings, since)


def _high_water_bytes(event: Event, readings: Sequence[Reading], since: float) -> int:
    """The high-water mark without file-backed pages, which do not count as memory usage."""
    taken = (each.files_bytes for each in readings if since < each.at <= event["at"])
    files_bytes = max((each.get(event["pid"], 0) for each in taken), default=0)
    return int(event["high_water"] - max(files_bytes, event["files"]))


def _with_workers(events: list[Event], readings: Sequence[Reading]) -> Iterator[tuple[float, int]]:
    """Yield the summed peaks of workers that were alive together, plus their ancestors' usage.

    On a small sample or a busy machine, their peaks are brief and do not overlap. On the whole
    input they do.
    """
    living: dict[int, list[tuple[float, int]]] = {}  # by parent: each one's birth and own peak
    for event in reversed(events):
        if "ancestors" in event:
            freed_bytes = max(_high_water_bytes(event, readings, 0) - event["used"], 0)
            together = [each for each in living.get(event["parent"], ()) if each[0] < event["at"]]
            together.append((event["born_at"], event["private"] + freed_bytes))
            living[event["parent"]] = together
            yield event["at"], event["ancestors"] + sum(own for _, own in together)
