"""How much more a probe or a head sample takes than a random sample of the same size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from memguard._forecast.model.evidence import Evidence, Measurement, Probe, Step
from memguard._forecast.model.fitting import interpolated
from memguard._sizes import KIB, MIB

# An excess counts only above both a size and a multiple of the usual cost. Less may be an
# allocator's noise, or a hash table that has just doubled.
_RESIDENT_THRESHOLD, _LIVE_THRESHOLD = (2 * MIB, 0.25), (256 * KIB, 2.0)
_TOTAL_LIVE_THRESHOLD = (128 * KIB, 0.2)
_SIMILAR_RATIO = 1.4  # two probes whose excess per row is within this ratio agree


def costs_more(trials: Sequence[Measurement], other: Measurement) -> bool:
    max_live = [max(step.live_bytes for step in each.steps) for each in (*trials, other)]
    in_all = _excess(trials, other, max_live[:-1], max_live[-1], _TOTAL_LIVE_THRESHOLD)
    return any([in_all, *_excesses(trials, other)])


def padding_step(trials: Sequence[Measurement]) -> Step | None:
    """A step that retains less in each larger trial, which hides the growth of later steps."""
    retained = [_retained_bytes_by_step(trial) for trial in trials]
    for step in trials[-1].steps:
        row = [each.get(step.key, 0) for each in retained]
        if row == sorted(row, reverse=True) and 0 < row[-1] < row[1] - MIB:
            return step
    return None


def shared_key_bytes(evidence: Evidence) -> float:
    """An upper bound on what rows that share a key add, estimated from repeated records.

    If the excess is unchanged when fewer records are repeated more often, it is a cost per row.
    Otherwise it may be a cost per key that passes a minimum count, and each record may add a key.
    """
    by_rows_bytes = excess_bytes(evidence, "repeated")
    if not by_rows_bytes or "repeated_more" not in evidence.probes:
        return by_rows_bytes
    ratio = excess_bytes(evidence, "repeated_more") / by_rows_bytes
    return by_rows_bytes * (1 if 1 / _SIMILAR_RATIO < ratio < _SIMILAR_RATIO else evidence.repeats)


def excess_bytes(evidence: Evidence, name: Probe) -> float:
    """What a probe took beyond a trial of its size, scaled linearly to the whole input."""
    if not (probe := evidence.probes.get(name)):
        return 0
    return max(_excesses(evidence.trials, probe)) / probe.record_share


def _excesses(trials: Sequence[Measurement], probe: Measurement) -> Iterator[float]:
    """The excess in the peak, and in what each step retains, which the peak could hide."""
    peaks = [trial.peak_bytes for trial in trials]
    yield _excess(trials, probe, peaks, probe.peak_bytes, _RESIDENT_THRESHOLD)
    retained = [_retained_bytes_by_step(trial) for trial in trials]
    for key, size_bytes in _retained_bytes_by_step(probe).items():
        # A loop's last batch may have any size, so compare with the largest of all trials.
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
    usual_bytes = max(  # the probe's records may have a different mean length
        interpolated([*origin, *((t.byte_share, each) for t, each in pairs)], probe.byte_share),
        interpolated([*origin, *((t.record_share, each) for t, each in pairs)], probe.record_share),
        0,
    )
    more_bytes = size_bytes - usual_bytes
    return more_bytes * (more_bytes > max(bounds[0], bounds[1] * usual_bytes))


def _retained_bytes_by_step(measurement: Measurement) -> dict[str, int]:
    """The live bytes that each step adds, except for loops with a known batch size."""
    before = [0, *(step.live_bytes for step in measurement.steps)]
    return {
        step.key: step.live_bytes - before_bytes
        for step, before_bytes in zip(measurement.steps, before, strict=False)
        if step.file and not step.batch_share
    }
