"""What a sample of another kind costs beyond a random one of its size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from memguard._forecast.model.evidence import Evidence, Measurement, Probe, Step
from memguard._forecast.model.fitting import interpolated
from memguard._sizes import KIB, MIB

# An excess counts from this size, and from so many times the usual. Less may be an allocator's
# noise, or a table that has just doubled.
_RESIDENT_THRESHOLD, _LIVE_THRESHOLD = (2 * MIB, 0.25), (256 * KIB, 2.0)
_TOTAL_LIVE_THRESHOLD = (128 * KIB, 0.2)
_SIMILAR_RATIO = 1.4  # of two probes' excess for each row


def costs_more(trials: Sequence[Measurement], other: Measurement) -> bool:
    max_live = [max(step.live_bytes for step in each.steps) for each in (*trials, other)]
    in_all = _excess(trials, other, max_live[:-1], max_live[-1], _TOTAL_LIVE_THRESHOLD)
    return any([in_all, *_excesses(trials, other)])


def padding_step(trials: Sequence[Measurement]) -> Step | None:
    """One that keeps less in each larger trial, and so hides the growth of the steps after it."""
    retained = [_retained_bytes_by_step(trial) for trial in trials]
    for step in trials[-1].steps:
        row = [each.get(step.key, 0) for each in retained]
        if row == sorted(row, reverse=True) and 0 < row[-1] < row[1] - MIB:
            return step
    return None


def shared_key_bytes(evidence: Evidence) -> float:
    """The most that the whole input may take for rows that share a key, which copies stand for.

    If the excess stays when the same rows are copies of fewer records, it follows the rows.
    Otherwise it may follow the keys that pass a minimum count, of which each record may add one.
    """
    by_rows_bytes = excess_bytes(evidence, "repeated")
    if not by_rows_bytes or "repeated_more" not in evidence.probes:
        return by_rows_bytes
    ratio = excess_bytes(evidence, "repeated_more") / by_rows_bytes
    return by_rows_bytes * (1 if 1 / _SIMILAR_RATIO < ratio < _SIMILAR_RATIO else evidence.repeats)


def excess_bytes(evidence: Evidence, name: Probe) -> float:
    """What a probe took beyond a trial of its size, carried on in line to the whole input."""
    if not (probe := evidence.probes.get(name)):
        return 0
    return max(_excesses(evidence.trials, probe)) / probe.record_share


def _excesses(trials: Sequence[Measurement], probe: Measurement) -> Iterator[float]:
    """In the peak, and in what each step keeps, which another step's peak would hide."""
    peaks = [trial.peak_bytes for trial in trials]
    yield _excess(trials, probe, peaks, probe.peak_bytes, _RESIDENT_THRESHOLD)
    retained = [_retained_bytes_by_step(trial) for trial in trials]
    for key, size_bytes in _retained_bytes_by_step(probe).items():
        # A loop's last batch may be of any size, so the trials' largest stands for them all.
        max_bytes = max(each.get(key, 0) for each in retained)
        if key in retained[-1]:
            yield _excess(trials, probe, [max_bytes] * len(retained), size_bytes, _LIVE_THRESHOLD)


def _excess(
    trials: Sequence[Measurement],
    probe: Measurement,
    usual: Sequence[float],
    size_bytes: float,
    bounds: tuple[int, float],
) -> float:
    pairs = list(zip(trials, usual, strict=True))
    origin = [(0.0, 0.0)] * (len(pairs) == 1)
    usual_bytes = max(  # the probe's records have another mean length
        interpolated([*origin, *((t.byte_share, each) for t, each in pairs)], probe.byte_share),
        interpolated([*origin, *((t.record_share, each) for t, each in pairs)], probe.record_share),
        0,
    )
    more_bytes = size_bytes - usual_bytes
    return more_bytes * (more_bytes > max(bounds[0], bounds[1] * usual_bytes))


def _retained_bytes_by_step(measurement: Measurement) -> dict[str, int]:
    """Without loops whose batches are known to be few."""
    before = [0, *(step.live_bytes for step in measurement.steps)]
    return {
        step.key: step.live_bytes - before_bytes
        for step, before_bytes in zip(measurement.steps, before, strict=False)
        if step.file and not step.batch_share
    }
