import random

from memguard._sizes import GIB, MIB, limit_words, suggested_limit_bytes


def test_the_limit_leaves_room_above_the_peak_and_wastes_little():
    rng = random.Random(0)
    peaks = sorted([0, *(int(2 ** rng.uniform(20, 42)) for _ in range(2000))])
    limits = [suggested_limit_bytes(peak) for peak in peaks]
    assert limits == sorted(limits)
    for peak, limit in zip(peaks, limits, strict=True):
        assert max(1.2 * peak, peak + 128 * MIB) <= limit <= 1.35 * peak + 256 * MIB


def test_the_limit_is_written_in_whole_units():
    assert limit_words(3 * GIB) == "--mem=3G (Slurm) or memory: 3Gi (Kubernetes)"
    assert limit_words(1280 * MIB) == "--mem=1280M (Slurm) or memory: 1280Mi (Kubernetes)"
