"""`Report`: what used the memory, as plain data."""

import os
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from memguard._profile.events import Variable
from memguard._profile.rise import rise_at_end
from memguard._sizes import suggested_limit_bytes

SCHEMA = 1
SUFFIXES = (".html", ".htm", ".json")

Kind = Literal[
    "copied_pages",
    "workers",
    "held_from_before",
    "pinned_by_slices",
    "piling_up",
    "library",
    "autograd",
    "large_request",
    "native_call",
]


class Line(NamedTuple):
    """A line of the user's code, and how much of what it allocated was still in use at the peak."""

    file: str
    number: int
    text: str
    bytes: int
    library: str = ""  # the installed package that it had called, if that has Python code
    workers: int = 0  # how many worker processes it is summed over; 0 in the main process


class Reading(NamedTuple):
    seconds: float
    bytes: int
    location: str | None  # the line on which the usage rose to this


# Not a dataclass: each guard loads this, and importing dataclasses takes 10 ms.
class Report:
    """What used the memory. Sizes are bytes, and lists come largest first.

    `location` is the user's line at the peak or the stop. `baseline` is the memory usage at the
    start, and `workers` is what other processes added to the peak. After a stop, `requested` is the
    allocation that did not fit, `kind` is the kind of failure if one was found, and `advice` says
    what to do. `failed` marks a program that died or exited with an error, so its peak may be too
    low.

    `peak` is what was in RAM, and `spilled` the most that was on disk, which cost `spill_seconds`.
    `needed` is the peak that the job would have had without spilling, and is what the lines
    explain. `slurm_peak` is the processes' summed RSS where Slurm kills by that, and otherwise 0.
    """

    __module__ = "memguard"

    def __init__(
        self,
        peak: int,
        *,
        location: str | None = None,
        lines: Iterable[Line] = (),
        variables: Iterable[Variable] = (),
        baseline: int = 0,
        workers: int = 0,
        budget: int = 0,
        seconds: float = 0.0,
        stopped: bool = False,
        failed: bool = False,
        requested: int = 0,
        kind: Kind | None = None,
        advice: Iterable[str] = (),
        timeline: Iterable[Reading] = (),
        spilled: int = 0,
        spill_seconds: float = 0.0,
        needed: int = 0,
        slurm_peak: int = 0,
    ) -> None:
        self.peak, self.location = peak, location
        self.lines, self.variables = list(lines), list(variables)
        self.baseline, self.workers = baseline, workers
        self.budget, self.seconds = budget, seconds
        self.stopped, self.failed, self.requested = stopped, failed, requested
        self.kind, self.advice = kind, list(advice)
        self.timeline = list(timeline)
        self.spilled, self.spill_seconds = spilled, spill_seconds
        self.needed = max(needed, peak) if spilled else peak
        self.slurm_peak = slurm_peak

    def _replace(self, **changes: Any) -> "Report":
        return Report(**{**vars(self), **changes})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and vars(self) == vars(other)

    @property
    def unexplained(self) -> int:
        """The growth that no line accounts for."""
        return max(self.needed - self.baseline - sum(line.bytes for line in self.lines), 0)

    @property
    def rising(self) -> int:
        """Bytes per second, if the usage was still rising steadily at the end. Otherwise 0."""
        rise = rise_at_end([each[:2] for each in self.timeline])
        return int(rise.bytes_per_s) if rise else 0

    @property
    def suggested_limit(self) -> int:
        """What to ask a scheduler for. After a stop it is only a lower bound."""
        return suggested_limit_bytes(max(self.needed, self.slurm_peak) + self.requested)

    def to_dict(self) -> dict[str, Any]:
        fields = {"schema": SCHEMA, **vars(self), "advice": list(self.advice)}
        for name in ("lines", "variables", "timeline"):
            fields[name] = [each._asdict() for each in getattr(self, name)]
        derived = ("unexplained", "rising", "suggested_limit")
        return {**fields, **{name: getattr(self, name) for name in derived}}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON or as a self-contained HTML page, according to the file's extension."""
        if (suffix := os.path.splitext(path)[1].lower()) not in SUFFIXES:
            raise ValueError(f"{os.fspath(path)!r} has no known extension: use .html or .json")
        if suffix == ".json":
            import json

            text = json.dumps(self.to_dict(), indent=2) + "\n"
        else:
            from memguard._display.report_html import page

            text = page(self)
        with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)

    def __repr__(self) -> str:
        from memguard._display.report import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from memguard._display.report_html import fragment

        return fragment(self)


def from_dict(fields: dict[str, Any]) -> Report:
    known = {name: fields[name] for name in vars(Report(0)) if name in fields}
    for name, kind in (("lines", Line), ("variables", Variable), ("timeline", Reading)):
        known[name] = [kind(**each) for each in fields[name]]
    return Report(**known)
