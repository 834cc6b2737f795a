"""Replays one process's events, and keeps its state at the peak. It measures nothing itself."""

from collections import Counter
from typing import NamedTuple

from memguard._locations import Location
from memguard._profile.events import Event, Variable
from memguard._profile.line_bytes import LineBytes
from memguard._profile.origins import COPIED_FILE
from memguard._profile.timeline import Timeline
from memguard._sizes import MIB

_USUAL_GAP_S = 0.02  # between two events, while the usage changes
_RISE_FROM_BYTES = MIB // 4
_UNLOGGED_BYTES = 3 * MIB  # what a growing line may add after its last event


class Moment(NamedTuple):
    """The state of one process at one time."""

    own_bytes: int
    others_bytes: int
    location: Location | None
    bytes_by_line: dict[Location | None, int]
    variables: tuple[Variable, ...]

    @property
    def used_bytes(self) -> int:
        return self.own_bytes + self.others_bytes


class History:
    def __init__(
        self, started_s: float, own_bytes: int, others_bytes: int = 0, threshold_bytes: int = 0
    ) -> None:
        self.own_bytes, self.others_bytes = own_bytes, others_bytes
        self.peak = Moment(own_bytes, others_bytes, None, {}, ())
        self.latest_location: Location | None = None  # of the last event
        self.grown_at: Location | None = None  # the line that last added much
        # the line that last took the usage past the threshold
        self.crossed_at: Location | None = None
        # the last one's line and size
        self.large_allocation: tuple[Location | None, int] = (None, 0)
        self.allocation_counts: Counter[Location | None] = Counter()
        # from the last snapshot, unless much was freed since
        self.variables: tuple[Variable, ...] = ()
        self.left_bytes: Counter[Location | None] = (
            Counter()
        )  # each line's bytes when execution last left it
        self.left_since_snapshot: set[Location | None] = set()  # the lines that execution has left
        self.advice: dict[Location | None, str] = {}  # for a stop on that line
        self.timeline = Timeline()
        self.labels: dict[Location | None, int] = {None: 0}  # each line's number in the timeline
        self._started_s, self._latest_s = started_s, started_s
        self._threshold_bytes = threshold_bytes
        self._line_bytes = LineBytes()
        self._library_files: dict[
            Location | None, tuple[int, str]
        ] = {}  # at each line's largest step
        self._copied_from: set[str] = set()
        self._rise_bytes = 0  # between the last two events
        self._streak: tuple[Location | None, int] = (
            None,
            0,
        )  # the line that grew last, and by how much in a row
        self._allocating_line: Location | None = None  # the line of the last allocation
        self._untouched_bytes = 0  # allocated by that line, and not yet seen to be resident
        self._array_lines: dict[
            int, Location | None
        ] = {}  # the lines that allocated large arrays, by the id in their "f" events
        self._snapshot_is_stale_below_bytes = 0
        self._is_at_peak = True  # little has been freed since
        self.timeline.add(0, self.used_bytes)

    @property
    def used_bytes(self) -> int:
        return self.own_bytes + self.others_bytes

    def library_file(self, location: Location) -> str:
        return self._library_files.get(location, (0, ""))[1]

    def in_its_file(self, location: Location) -> Location:
        """Code that cloudpickle has copied gets its file back, if all of it came from one."""
        if location.file == COPIED_FILE and len(self._copied_from) == 1:
            return location._replace(file=min(self._copied_from))
        return location

    def grown_since(self, time_s: float) -> set[Location | None]:
        readings, since_s = self.timeline.labelled, time_s - self._started_s
        labels = {label for elapsed_s, _, label in readings if elapsed_s >= since_s}
        return {line for line, label in self.labels.items() if label in labels}

    def now(self) -> Moment:
        bytes_by_line = self._line_bytes.by_line()
        return Moment(
            self.own_bytes, self.others_bytes, self.grown_at, bytes_by_line, self.variables
        )

    def add(self, event: Event) -> None:
        if event.kind == "v":
            return self._add_snapshot(event)
        if event.kind == "t":
            self.advice[event.location] = event.advice
            return None
        if event.time_s - self._latest_s > 2 * _USUAL_GAP_S:
            # The usage was flat until just now. Without this reading a chart would draw a slope.
            self.timeline.add(event.time_s - _USUAL_GAP_S - self._started_s, self.used_bytes)
        self._latest_s = max(event.time_s, self._latest_s)
        if event.kind == "o":
            self.others_bytes = event.size_bytes
            return self._record(None)
        if event.library_file:
            step = (max(event.size_bytes, event.used_bytes - self.own_bytes), event.library_file)
            self._library_files[event.location] = max(
                self._library_files.get(event.location, step), step
            )
        if event.peak_bytes > max(self.own_bytes, event.used_bytes) + _RISE_FROM_BYTES:
            # The kernel's high-water mark shows a peak that came and went since the last event.
            location = self.latest_location or event.location
            self._move(event._replace(used_bytes=event.peak_bytes, location=location))
        self._move(event)
        if self._untouched_bytes and (event.location != self._allocating_line or event.kind == "f"):
            self._line_bytes.reuse(self._allocating_line, self._untouched_bytes)
            self._untouched_bytes = 0
        if event.location and event.location != self.latest_location:
            self.left_bytes[self.latest_location] = self._line_bytes.in_use_bytes(
                self.latest_location
            )
            self.left_since_snapshot.add(self.latest_location)
        self.latest_location = event.location
        self._add_allocation_or_free(event)

    def _add_allocation_or_free(self, event: Event) -> None:
        self.allocation_counts[event.location] += bool(event.size_bytes)
        if event.size_bytes and event.kind != "f":
            self._allocating_line, self._untouched_bytes = (
                event.location,
                self._untouched_bytes + event.size_bytes,
            )
        if event.kind in ("a", "r"):
            self.large_allocation = (event.location, event.size_bytes)
        if event.kind == "a":
            self._array_lines[event.line_id] = event.location
            self._line_bytes.add_array(event.location, event.size_bytes)
        elif event.kind == "f" and event.line_id in self._array_lines:
            self._line_bytes.free_array(self._array_lines[event.line_id], event.size_bytes)

    def _move(self, event: Event) -> None:
        change_bytes = event.used_bytes - self.own_bytes
        if change_bytes <= 0:
            self._line_bytes.drop(event.location, -change_bytes)
            self.own_bytes, self._rise_bytes = event.used_bytes, 0
            return self._record(None)
        # Growth is attributed first to the allocation that is still being filled, then to the last
        # event's line as far as that explains it, and only then to this event's line.
        asked_bytes = min(change_bytes, self._untouched_bytes)
        earlier_bytes = self._share_of_latest_line(event, change_bytes - asked_bytes)
        self._untouched_bytes -= asked_bytes
        self._grow(self._allocating_line, asked_bytes)
        self._grow(self.latest_location, earlier_bytes)
        self._grow(event.location, change_bytes - asked_bytes - earlier_bytes)
        self._rise_bytes = change_bytes

    def _share_of_latest_line(self, event: Event, rise_bytes: int) -> int:
        """How much of the growth came before the last event's line had ended."""
        if self.latest_location is None:
            return 0
        # A hook logs an allocation before it is made, so this event's line has added nothing yet.
        is_before_its_line = event.kind != "w" or event.location is None
        if event.kind == "e" or (is_before_its_line and self._rise_bytes >= _RISE_FROM_BYTES):
            return rise_bytes
        unlogged_bytes = _UNLOGGED_BYTES if self.latest_location == self._streak[0] else 0
        return min(rise_bytes, max(self._rise_bytes, unlogged_bytes))

    def _grow(self, line: Location | None, size_bytes: int) -> None:
        if not size_bytes:
            return
        self._line_bytes.grow(line, size_bytes)
        was_below = self.used_bytes < self._threshold_bytes
        self.own_bytes += size_bytes
        self._streak = line, size_bytes + (self._streak[1] if self._streak[0] == line else 0)
        if line and (self._streak[1] >= max(MIB, self.own_bytes // 200) or not self.grown_at):
            self.grown_at = line
        if was_below and self.used_bytes >= self._threshold_bytes:
            self.crossed_at = self.grown_at
        self._record(line)

    def _record(self, line: Location | None) -> None:
        label = self.labels.setdefault(line, len(self.labels))
        self.timeline.add(self._latest_s - self._started_s, self.used_bytes, label)
        if self.own_bytes < self._snapshot_is_stale_below_bytes:
            self.variables = ()
        if self.used_bytes > self.peak.used_bytes:
            self.peak, self._is_at_peak = self.now(), True
        else:
            self._leave_peak_if_far_above(self.own_bytes)

    def _leave_peak_if_far_above(self, own_bytes: int) -> None:
        if own_bytes < self.peak.own_bytes - sum(self.peak.bytes_by_line.values()) // 2:
            self._is_at_peak = False

    def drop_unnamed_lines(self) -> None:
        """Call it after a snapshot. What a snapshot at the peak did not see has no variable."""
        if self._is_at_peak:
            self.left_since_snapshot.clear()

    def _add_snapshot(self, event: Event) -> None:
        # a drop in usage may not have been logged yet
        self._leave_peak_if_far_above(event.used_bytes)
        self.variables = event.variables
        self._copied_from.update(filter(None, [event.copied_from]))
        self._snapshot_is_stale_below_bytes = event.used_bytes - _total_bytes(event.variables) // 3
        self.drop_unnamed_lines()
        if self._is_at_peak and _total_bytes(event.variables) >= _total_bytes(self.peak.variables):
            self.peak = self.peak._replace(variables=event.variables)


def _total_bytes(variables: tuple[Variable, ...]) -> int:
    return sum(variable.bytes for variable in variables)
