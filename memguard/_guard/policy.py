"""The guard's decisions, as functions of plain values. Nothing here measures or acts."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from memguard._errors import Reason
from memguard._sizes import MIB

_SYSTEM_REASON_FROM_BYTES = 16 * MIB  # a detected budget and the system's threshold drift by less
_WORKERS_GROWTH_BYTES, _WORKERS_SHARE = 16 * MIB, 0.75
_LEAST_UNPOLLED_BYTES = 32 * MIB  # temporaries of this size come and go without waking the poller
_USUAL_SLEEP_S, _LONGEST_SLEEP_S, _SLEEP_OVER_COST = 0.05, 1.0, 1000


def unpolled_growth_bytes(headroom_bytes: int) -> int:
    """How far usage may rise before the poller reads it again. Adapters use its last reading."""
    return min(headroom_bytes, max(headroom_bytes // 2, _LEAST_UNPOLLED_BYTES))


def longest_sleep_s(age_s: float, tick_cost_s: float) -> float:
    """A young guard is read often, so that a short block gets a timeline. An old one costs 0.1%."""
    affordable_s = min(age_s / 2, _SLEEP_OVER_COST * tick_cost_s)
    return min(max(_USUAL_SLEEP_S, affordable_s), _LONGEST_SLEEP_S)


class GuardReading(NamedTuple):
    """One open guard, at one reading."""

    thread: int
    task: Hashable | None  # None outside asyncio, where a guard is around all its thread's tasks
    threshold_bytes: int
    budget_bytes: int
    peak_bytes: int  # since it was last checked
    is_stopping: bool = True
    is_tripped: bool = False


def overruns(readings: Sequence[GuardReading], used_bytes: int) -> list[int]:
    """The indexes of the guards that must now trip or warn. `readings` are outermost first.

    A peak over the budget counts even if the memory has been freed since. Among nested guards only
    one trips, since its error will pass through or be handled by the others: the one with the
    lowest threshold, or if that is a tie, the one furthest in.
    """
    tripped = {(each.thread, each.task) for each in readings if each.is_tripped}
    tripped_threads = {thread for thread, _ in tripped}
    found = []
    for index in sorted(range(len(readings)), key=lambda at: (readings[at].threshold_bytes, -at)):
        each = readings[index]
        if used_bytes < each.threshold_bytes and each.peak_bytes <= each.budget_bytes:
            continue
        if each.task is None:
            is_covered = each.thread in tripped_threads
        else:
            is_covered = (each.thread, each.task) in tripped or (each.thread, None) in tripped
        if not is_covered:
            found.append(index)
            if each.is_stopping:
                tripped.add((each.thread, each.task))
                tripped_threads.add(each.thread)
    return found


def reason(needed_bytes: int, threshold_bytes: int, system_threshold_bytes: int) -> Reason:
    is_short = system_threshold_bytes < threshold_bytes - _SYSTEM_REASON_FROM_BYTES
    return "system" if is_short and needed_bytes < threshold_bytes else "budget"


def caused_the_growth(held_bytes: int, growth_bytes: int, held_since_trip_bytes: int) -> bool:
    """Whether a pool of workers holds nearly all of the growth, or has grown since the trip.

    Half would not do: an idle fork copies tens of MiB when Python collects its garbage.
    """
    is_theirs = held_bytes > _WORKERS_SHARE * growth_bytes
    return is_theirs or held_since_trip_bytes > _WORKERS_GROWTH_BYTES
