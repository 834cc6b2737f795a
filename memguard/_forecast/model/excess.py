"""What a sample of another kind costs beyond a random one of its size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from memguard._forecast.model.evidence import Evidence, Probe, Sample, Step
from memguard._forecast.model.laws import interpolated
from memguard._sizes import KIB, MIB

# An excess counts from this size, and from so many times the usual. Less may be an allocator's
# noise, or a table that has just doubled.
_RESIDENT_FROM, _LIVE_FROM = (2 * MIB, 0.25), (256 * KIB, 2.0)
_ALL_LIVE_FROM = (128 * KIB, 0.2)
_ALIKE_WITHIN = 1.4  # of two probes' excess for each row


def costs_more(trials: Sequence[Sample], other: Sample) -> bool:
    most_live = [max(step.live_bytes for step in each.steps) for each in (*trials, other)]
    in_all = _excess(trials, other, most_live[:-1], most_live[-1], _ALL_LIVE_FROM)
    return any([in_all, *_excesses(trials, other)])


def padding_step(trials: Sequence[Sample]) -> Step | None:
    """One that keeps less in each larger trial, and so hides the growth of the steps after it."""
    kept = [_kept_bytes_by_step(trial) for trial in trials]
    for step in trials[-1].steps:
        row = [each.get(step.key, 0) for each in kept]
        if row == sorted(row, reverse=True) and 0 < row[-1] < row[1] - MIB:
            return step
    return None


def keyed_bytes(evidence: Evidence) -> float:
    """The most that the whole input may take for rows that share a key, which copies stand for.

    If the excess stays when the same rows are copies of fewer records, it follows the rows.
    Otherwise it may follow the keys that pass a minimum count, of which each record may add one.
    """
    by_rows_bytes = excess_bytes(evidence, "repeated")
    if not by_rows_bytes or "repeated_more" not in evidence.probes:
        return by_rows_bytes
    ratio = excess_bytes(evidence, "repeated_more") / by_rows_bytes
    return by_rows_bytes * (1 if 1 / _ALIKE_WITHIN < ratio < _ALIKE_WITHIN else evidence.repeats)


def excess_bytes(evidence: Evidence, name: Probe) -> float:
    """What a probe took beyond a trial of its size, carried on in line to the whole input."""
    if not (probe := evidence.probes.get(name)):
        return 0
    return max(_excesses(evidence.trials, probe)) / probe.record_share


def _excesses(trials: Sequence[Sample], probe: Sample) -> Iterator[float]:
    """In the peak, and in what each step keeps, which another step's peak would hide."""
    peaks = [trial.peak_bytes for trial in trials]
    yield _excess(trials, probe, peaks, probe.peak_bytes, _RESIDENT_FROM)
    kept = [_kept_bytes_by_step(trial) for trial in trials]
    for key, size_bytes in _kept_bytes_by_step(probe).items():
        # A loop's last batch may be of any size, so the trials' largest stands for them all.
        most_bytes = max(each.get(key, 0) for each in kept)
        if key in kept[-1]:
            yield _excess(trials, probe, [most_bytes] * len(kept), size_bytes, _LIVE_FROM)


def _excess(
    trials: Sequence[Sample],
    probe: Sample,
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


def _kept_bytes_by_step(sample: Sample) -> dict[str, int]:
    """Without loops whose batches are known to be few."""
    before = [0, *(step.live_bytes for step in sample.steps)]
    return {
        step.key: step.live_bytes - before_bytes
        for step, before_bytes in zip(sample.steps, before, strict=False)
        if step.file and not step.batch_share
    }
