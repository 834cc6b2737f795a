import random

import pytest
from support import MIB

from memguard._locations import Location
from memguard._profile import events
from memguard._profile.history import History


def replay(steps):
    """Each step is a kind, a line, the usage in MiB, and perhaps a size and the allocating line."""
    history = History(0, 0)
    for at, (kind, number, used_mib, size_mib, line_id) in enumerate((*s, 0, 0)[:5] for s in steps):
        sizes = (used_mib * MIB, 0, size_mib * MIB)
        history.add(events.Event(kind, 1, at, *sizes, line_id or number, Location("a.py", number)))
    return history


def held_mib(history):
    return {
        location.number: size // MIB
        for location, size in history.peak.bytes_by_line.items()
        if size
    }


def rise(number, start_mib, size_mib, kind="r"):
    return [(kind, number, start_mib, size_mib), ("w", number, start_mib + size_mib)]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        # The older value is deleted.
        ([*rise(1, 0, 200), *rise(2, 200, 90), *rise(4, 90, 300)], {2: 90, 4: 300}),
        # A line drops one of its two intermediate results, as large as an older value.
        (
            [*rise(1, 0, 99), *rise(2, 99, 198), ("w", 2, 198), *rise(3, 198, 150)],
            {1: 99, 2: 99, 3: 150},
        ),
        # A function's two variables go, and its result stays.
        (
            [*rise(1, 0, 50), *rise(2, 50, 80), *rise(3, 130, 99), *rise(5, 99, 200)],
            {3: 99, 5: 200},
        ),
        # A freed array stays resident, and another line gets its pages.
        (
            [*rise(1, 0, 20, "a"), ("f", 2, 20, 20, 1), ("a", 3, 20, 20), *rise(4, 20, 9)],
            {3: 20, 4: 9},
        ),
    ],
)
def test_freed_memory_is_taken_from_the_right_line(steps, expected):
    assert held_mib(replay(steps)) == expected


def test_a_loop_that_keeps_small_results_in_a_freed_arrays_pages_holds_them():
    steps, used_mib = [*rise(1, 0, 8, "a")], 8
    for _ in range(50):
        steps += [("f", 1, used_mib, 8, 1), ("w", 2, used_mib, 2), ("a", 1, used_mib, 8)]
        steps.append(("w", 1, used_mib := used_mib + 2))
    assert held_mib(replay(steps)) == {1: pytest.approx(8, abs=6), 2: pytest.approx(100, abs=6)}


def test_the_lines_always_add_up_to_the_usage():
    rng = random.Random(0)
    for _ in range(200):
        steps, used_mib = [], 0
        for _ in range(40):
            used_mib = max(used_mib + rng.randint(-60, 70), 0)
            kind, number = rng.choice("wwraf"), rng.randint(1, 5)
            steps.append((kind, number, used_mib, rng.randint(0, 80), rng.randint(1, 5)))
        history = replay(steps)
        assert history.peak.own_bytes == max(step[2] for step in steps) * MIB
        for moment in (history.peak, history.now()):
            assert min(moment.bytes_by_line.values(), default=0) >= 0
            assert sum(moment.bytes_by_line.values()) == moment.own_bytes


def test_damaged_events_are_skipped():
    good = b"w\t1\t5\t9\t0\t0\t0\t3\ta.py\t"
    text = b"\n".join([good[:7], b"\xff" + good, good, b"v\t1\t5\t9\t\tx\tmany\tlist", b""])
    assert [event.location for event in events.parse(text)] == [Location("a.py", 3)]
