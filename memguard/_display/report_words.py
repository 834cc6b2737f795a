"""What every form of a report says."""

import os
from typing import TYPE_CHECKING, NamedTuple

from memguard._locations import cell_name, in_workers, parse_location
from memguard._sizes import MIB, format_bytes, limit_words

if TYPE_CHECKING:
    from memguard._display.results import Report

_SHOWN_FROM_SHARE = 0.01
_LONGEST_PATH = 28
_LETTERS = "abcdefghijklmnopqrstuvwxyz"


class Entry(NamedTuple):
    bytes: int
    name: str
    detail: str = ""
    mark: str = ""  # the letter by which a chart refers to a line


def headline(report: "Report") -> str:
    if not report.peak:
        return "It ended before its memory could be read."
    start, word = ("Stopped at", "on") if report.stopped else ("Peak", "at")
    where = f" {word} {short(report.location)}" if report.location else ""
    asked = f", asking for {format_bytes(report.requested)} more" if report.requested else ""
    return (
        f"{start} {format_bytes(report.peak)}{_on_disk(report)}{where}{asked}{_most_of_it(report)}."
    )


def _on_disk(report: "Report") -> str:
    return f" in RAM and {format_bytes(report.spilled)} on disk" * bool(report.spilled)


def spilling(report: "Report") -> list[str]:
    if not report.spilled:
        return []
    return [
        f"Spilling put up to {format_bytes(report.spilled)} on disk, and took about "
        f"{duration(report.spill_seconds)} of {duration(report.seconds)}."
    ]


def _most_of_it(report: "Report") -> str:
    """The variable that holds most of the growth, and its line if the peak came on another."""
    half_bytes = max((report.needed - report.baseline) / 2, MIB)
    # A much larger one is from before the block.
    names = [each.name for each in report.variables if half_bytes < each.bytes < 3 * half_bytes]
    lines = [f"{each.file}:{each.number}" for each in report.lines[:1] if each.bytes > half_bytes]
    origin = "".join(f" from {short(each)}" for each in lines if each != report.location)
    if names:
        return f"; `{names[0]}` holds most of it{',' * bool(origin)}{origin}"
    return origin and f"; most of it is{origin}"


def closing(report: "Report", *, has_advice: bool = True) -> list[str]:
    """The advice, and the limit to ask for."""
    limit = [f"{_ask(report)} {limit_words(report.suggested_limit)}."] if report.peak else []
    return [*(report.advice if has_advice else ()), *spilling(report), *limit]


def _ask(report: "Report") -> str:
    if report.stopped:
        return "It needs more than it got. Ask for at least"
    if report.failed:
        return "It failed, perhaps before its real peak. Ask for at least"
    if report.spilled:
        return "To run it without spilling, ask for"
    if report.rising:
        return (
            f"Its memory usage was still rising near the end, by {rate(report.rising)}, so a "
            "longer run may need more. Ask for at least"
        )
    return "Ask for"


def is_code(advice: str) -> bool:
    """It is to be pasted, so it must not be wrapped."""
    return advice.startswith("  ")


def short(location: str) -> str:
    """'prep.py:25', or 'cell In[3]:2'."""
    file, number = parse_location(location)
    try:
        name = min(file, os.path.relpath(file), key=len)
    except (OSError, ValueError):  # the working folder is gone, or on another drive
        name = file
    name = name if len(name) <= _LONGEST_PATH else os.path.basename(name)
    return f"{cell_name(file) or name}:{number}"


def has_chart(report: "Report") -> bool:
    return len(report.timeline) > 2 and report.needed - report.baseline >= MIB


def duration(seconds: float) -> str:
    if seconds < 600:
        return f"{seconds:.1f} s" if seconds < 100 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def rough_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def rate(bytes_per_s: float) -> str:
    units = [(1, "a second", 5 * MIB), (60, "a minute", MIB), (3600, "an hour", 0)]
    seconds, name, _ = next(unit for unit in units if bytes_per_s * unit[0] >= unit[2])
    return f"{format_bytes(int(bytes_per_s * seconds))} {name}"


def marks(report: "Report") -> dict[str, str]:
    """A letter for each line that holds much of the peak, or that made an earlier rise."""
    return dict(zip([*_holding(report), *_transient(report)], _LETTERS, strict=False))


def sections(report: "Report") -> list[tuple[str, list[Entry]]]:
    letters, least_bytes = marks(report), _least_bytes(report)
    lines: tuple[list[Entry], list[Entry]] = ([], [])
    for line in (line for line in report.lines if line.bytes >= least_bytes):
        location = f"{line.file}:{line.number}"
        name = short(location) + in_workers(line.workers)
        lines[bool(line.workers)].append(Entry(line.bytes, name, line.text, letters[location]))
    other_workers_bytes = report.workers - sum(line.bytes for line in report.lines if line.workers)
    other_workers_bytes = min(max(other_workers_bytes, 0), report.unexplained)
    lines[0].append(Entry(report.baseline, "from before the block"))
    lines[0].append(Entry(report.unexplained - other_workers_bytes, "unexplained"))
    lines[1].append(Entry(other_workers_bytes, "unexplained"))
    transient = [
        Entry(size_bytes, short(location), parse_location(location).text, letters[location])
        for location, size_bytes in _transient(report).items()
    ]
    variables = [
        Entry(each.bytes, each.name, each.kind + in_workers(each.workers))
        for each in report.variables
    ]
    found = [
        ("Lines that hold the peak", lines[0] if report.lines else []),
        (f"Worker processes, {format_bytes(report.workers)}", lines[1]),
        ("Other lines, by their largest increase", transient),
        ("Largest variables (estimates)", variables),
    ]
    shown = [(title, [e for e in entries if e.bytes >= least_bytes]) for title, entries in found]
    return [(title, entries) for title, entries in shown if entries]


def _least_bytes(report: "Report") -> float:
    return max(_SHOWN_FROM_SHARE * (report.needed - report.baseline), MIB)


def _holding(report: "Report") -> dict[str, None]:
    least_bytes = _least_bytes(report)
    return {f"{e.file}:{e.number}": None for e in report.lines if e.bytes >= least_bytes}


def _transient(report: "Report") -> dict[str, int]:
    """The lines that took much memory at another time than the peak."""
    held: dict[str | None, int] = {}  # in the order in which they last grew
    highest: dict[str, int] = {}
    before_bytes = report.baseline
    for each in report.timeline:
        change_bytes, before_bytes = each.bytes - before_bytes, each.bytes
        if change_bytes > 0:
            held[each.location] = held.pop(each.location, 0) + change_bytes
            if each.location:
                highest[each.location] = max(highest.get(each.location, 0), held[each.location])
        while change_bytes < 0 and held:  # a drop is subtracted from the lines that grew last
            location, size_bytes = held.popitem()
            change_bytes += size_bytes
            held.update({location: change_bytes} if change_bytes > 0 else {})
    holding, least_bytes = _holding(report), 10 * _least_bytes(report)
    found = [
        (at, size) for at, size in highest.items() if at not in holding and size >= least_bytes
    ]
    return dict(sorted(found, key=lambda pair: -pair[1])[:3])
