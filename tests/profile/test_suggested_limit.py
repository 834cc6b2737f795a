import random

from memguard._sizes import GIB, MIB, limit_above_range_bytes, limit_words, suggested_limit_bytes


def test_the_limit_leaves_headroom_above_the_peak_and_wastes_little():
    rng = random.Random(0)
    peaks = sorted([0, *(int(2 ** rng.uniform(20, 42)) for _ in range(2000))])
    limits = [suggested_limit_bytes(peak) for peak in peaks]
    assert limits == sorted(limits)
    for peak, limit in zip(peaks, limits, strict=True):
        assert max(1.2 * peak, peak + 128 * MIB) <= limit <= 1.35 * peak + 256 * MIB


def test_the_limit_for_a_tight_forecast_is_at_most_half_as_much_again():
    for peak in (int(32 * MIB * 1.01**n) for n in range(1000)):
        for high in (1.04 * peak, 1.2 * peak):
            assert (
                max(1.2 * peak, 1.0001 * high) <= limit_above_range_bytes(peak, high) <= 1.5 * peak
            )


def test_the_limit_is_written_in_whole_units():
    assert limit_words(3 * GIB) == "--mem=3G (Slurm) or memory: 3Gi (Kubernetes)"
    assert limit_words(1280 * MIB) == "--mem=1280M (Slurm) or memory: 1280Mi (Kubernetes)"
