"""Replays one process's notes, and keeps how things stood at the peak. It measures nothing."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from memguard._places import Place
from memguard._profile.holdings import Holder, Holdings
from memguard._profile.notes import Note, Variable
from memguard._profile.origins import COPIED_FILE
from memguard._profile.timeline import Timeline
from memguard._sizes import MIB

_USUAL_GAP_S = 0.02  # between two notes, while the use changes
_RISE_FROM_BYTES = MIB // 4
_UNNOTED_BYTES = 3 * MIB  # what a growing line may add after its last note


class Moment(NamedTuple):
    """How things stood in one process."""

    own_bytes: int
    others_bytes: int
    place: Place | None
    held: dict[Holder, int]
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
        self.latest_place: Holder = None  # of the last note
        self.grown_at: Place | None = None  # the line that last added much
        self.crossed_at: Place | None = None  # the one that last took the use past the threshold
        self.request: tuple[Holder, int] = (None, 0)  # the last large one
        self.request_counts: Counter[Holder] = Counter()
        self.variables: tuple[Variable, ...] = ()  # the last survey's, unless much was freed since
        self.left_bytes: Counter[Holder] = Counter()  # what each line held when it was last left
        self.unsurveyed: set[Holder] = set()  # the lines that were left since the last survey
        self.advice: dict[Holder, str] = {}  # for a stop on that line
        self.timeline = Timeline()
        self.labels: dict[Holder, int] = {None: 0}  # each line's number in the timeline
        self._started_s, self._noted_s = started_s, started_s
        self._threshold_bytes = threshold_bytes
        self._holdings = Holdings()
        self._library_files: dict[Holder, tuple[int, str]] = {}  # at each line's largest step
        self._copied_from: set[str] = set()
        self._rise_bytes = 0  # between the last two notes
        self._streak: tuple[Holder, int] = (None, 0)  # who has grown last, and by how much in a row
        self._asker: Holder = None  # the line of the last request
        self._asked_bytes = 0  # what it has asked for, and has not been seen to touch yet
        self._askers: dict[int, Holder] = {}  # of large arrays, by the id that their freeing has
        self._survey_is_stale_below_bytes = 0
        self._is_at_peak = True  # little has been freed since
        self.timeline.add(0, self.used_bytes)

    @property
    def used_bytes(self) -> int:
        return self.own_bytes + self.others_bytes

    def library_file(self, place: Place) -> str:
        return self._library_files.get(place, (0, ""))[1]

    def in_its_file(self, place: Place) -> Place:
        """Code that cloudpickle has copied gets its file back, if all of it came from one."""
        if place.file == COPIED_FILE and len(self._copied_from) == 1:
            return place._replace(file=min(self._copied_from))
        return place

    def grown_since(self, time_s: float) -> set[Holder]:
        readings, since_s = self.timeline.labelled, time_s - self._started_s
        labels = {label for elapsed_s, _, label in readings if elapsed_s >= since_s}
        return {holder for holder, label in self.labels.items() if label in labels}

    def now(self) -> Moment:
        held = self._holdings.by_holder()
        return Moment(self.own_bytes, self.others_bytes, self.grown_at, held, self.variables)

    def add(self, note: Note) -> None:
        if note.kind == "v":
            return self._add_survey(note)
        if note.kind == "t":
            self.advice[note.place] = note.advice
            return None
        if note.time_s - self._noted_s > 2 * _USUAL_GAP_S:
            # The use stood still until just now. Without this reading a chart would draw a slope.
            self.timeline.add(note.time_s - _USUAL_GAP_S - self._started_s, self.used_bytes)
        self._noted_s = max(note.time_s, self._noted_s)
        if note.kind == "o":
            self.others_bytes = note.size_bytes
            return self._record(None)
        if note.library_file:
            step = (max(note.size_bytes, note.used_bytes - self.own_bytes), note.library_file)
            self._library_files[note.place] = max(self._library_files.get(note.place, step), step)
        if note.peak_bytes > max(self.own_bytes, note.used_bytes) + _RISE_FROM_BYTES:
            # The kernel's high-water mark shows a peak that came and went since the last note.
            place = self.latest_place or note.place
            self._move(note._replace(used_bytes=note.peak_bytes, place=place))
        self._move(note)
        if self._asked_bytes and (note.place != self._asker or note.kind == "f"):
            self._holdings.reuse(self._asker, self._asked_bytes)
            self._asked_bytes = 0
        if note.place and note.place != self.latest_place:
            self.left_bytes[self.latest_place] = self._holdings.in_use_bytes(self.latest_place)
            self.unsurveyed.add(self.latest_place)
        self.latest_place = note.place
        self._add_request_or_free(note)

    def _add_request_or_free(self, note: Note) -> None:
        self.request_counts[note.place] += bool(note.size_bytes)
        if note.size_bytes and note.kind != "f":
            self._asker, self._asked_bytes = note.place, self._asked_bytes + note.size_bytes
        if note.kind in ("a", "r"):
            self.request = (note.place, note.size_bytes)
        if note.kind == "a":
            self._askers[note.asker_id] = note.place
            self._holdings.grant_array(note.place, note.size_bytes)
        elif note.kind == "f" and note.asker_id in self._askers:
            self._holdings.free_array(self._askers[note.asker_id], note.size_bytes)

    def _move(self, note: Note) -> None:
        change_bytes = note.used_bytes - self.own_bytes
        if change_bytes <= 0:
            self._holdings.fall(note.place, -change_bytes)
            self.own_bytes, self._rise_bytes = note.used_bytes, 0
            return self._record(None)
        # A rise goes first to the request that is still open, then to the line of the last note as
        # far as that can explain it, and only then to this note's line.
        asked_bytes = min(change_bytes, self._asked_bytes)
        earlier_bytes = self._share_of_latest_line(note, change_bytes - asked_bytes)
        self._asked_bytes -= asked_bytes
        self._grow(self._asker, asked_bytes)
        self._grow(self.latest_place, earlier_bytes)
        self._grow(note.place, change_bytes - asked_bytes - earlier_bytes)
        self._rise_bytes = change_bytes

    def _share_of_latest_line(self, note: Note, rise_bytes: int) -> int:
        """How much of a rise came before the line of the last note had ended."""
        if self.latest_place is None:
            return 0
        # A hook notes a request before it is served, so that note's line has added nothing yet.
        is_before_its_line = note.kind != "w" or note.place is None
        if note.kind == "e" or (is_before_its_line and self._rise_bytes >= _RISE_FROM_BYTES):
            return rise_bytes
        unnoted_bytes = _UNNOTED_BYTES if self.latest_place == self._streak[0] else 0
        return min(rise_bytes, max(self._rise_bytes, unnoted_bytes))

    def _grow(self, holder: Holder, size_bytes: int) -> None:
        if not size_bytes:
            return
        self._holdings.grow(holder, size_bytes)
        was_below = self.used_bytes < self._threshold_bytes
        self.own_bytes += size_bytes
        self._streak = holder, size_bytes + (self._streak[1] if self._streak[0] == holder else 0)
        if holder and (self._streak[1] >= max(MIB, self.own_bytes // 200) or not self.grown_at):
            self.grown_at = holder
        if was_below and self.used_bytes >= self._threshold_bytes:
            self.crossed_at = self.grown_at
        self._record(holder)

    def _record(self, holder: Holder) -> None:
        label = self.labels.setdefault(holder, len(self.labels))
        self.timeline.add(self._noted_s - self._started_s, self.used_bytes, label)
        if self.own_bytes < self._survey_is_stale_below_bytes:
            self.variables = ()
        if self.used_bytes > self.peak.used_bytes:
            self.peak, self._is_at_peak = self.now(), True
        else:
            self._leave_peak_if_far_above(self.own_bytes)

    def _leave_peak_if_far_above(self, own_bytes: int) -> None:
        if own_bytes < self.peak.own_bytes - sum(self.peak.held.values()) // 2:
            self._is_at_peak = False

    def forget_the_unnamed(self) -> None:
        """Call it after a survey: what that has not seen at the peak has no name."""
        if self._is_at_peak:
            self.unsurveyed.clear()

    def _add_survey(self, note: Note) -> None:
        self._leave_peak_if_far_above(note.used_bytes)  # a fall may have had no note yet
        self.variables = note.variables
        self._copied_from.update(filter(None, [note.copied_from]))
        self._survey_is_stale_below_bytes = note.used_bytes - _total_bytes(note.variables) // 3
        self.forget_the_unnamed()
        if self._is_at_peak and _total_bytes(note.variables) >= _total_bytes(self.peak.variables):
            self.peak = self.peak._replace(variables=note.variables)


def _total_bytes(variables: tuple[Variable, ...]) -> int:
    return sum(variable.bytes for variable in variables)
