"""A seeded slice of tests/fuzz_readers.py."""

import random

import fuzz_readers
import pytest


def mutated(case, draw):
    at = draw.randrange(1, len(case))
    piece = draw.choice([b"", draw.randbytes(1), b'"', b"\n", b"\xff" * 4, b"9" * 20, case[1:at]])
    return case[:at] + piece + case[at + draw.choice([0, len(piece), 1, len(case)]) :]


@pytest.mark.parametrize("group", fuzz_readers.SEEDS)
def test_a_mutated_input_is_read_whole_or_refused(tmp_path, group):
    draw = random.Random(0)
    for seed in fuzz_readers.seeds_of(group):
        for case in (seed, *(mutated(seed, draw) for _ in range(12))):
            fuzz_readers.check(group, case, tmp_path)
