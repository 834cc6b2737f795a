import random

import pytest
from fuzzing import FUZZ
from hypothesis import given
from hypothesis import strategies as st

from memguard._corpus import native
from memguard._forecast.sampling import distinct


def test_few_words_pairs_and_records_are_counted_exactly():
    assert distinct.count_distinct([b"to be, or not\n", b"to be\n", b"to be\n"]) == [4, 5, 6, 2]


def test_many_are_counted_within_a_few_percent():
    draw = random.Random(0)
    words = [b"w%d" % draw.randrange(100_000) for _ in range(200_000)]
    records = [b" ".join(words[start : start + 2]) for start in range(0, len(words), 2)]
    expected = [len(set(words)), len(set(words)), len(words), len(records)]
    assert distinct.count_distinct(records) == pytest.approx(expected, rel=0.03)


@pytest.mark.native
@FUZZ
@given(
    st.lists(st.binary(max_size=5) | st.sampled_from([b" ", b"\n", b","])).map(b"".join),
    st.lists(st.sampled_from([1 << 30, 1 << 31, 1 << 32]), min_size=3, max_size=3),
)
def test_c_and_python_hash_words_alike(text, bounds):
    in_c = [set(memoryview(each).cast("I")) for each in native.core.hash_words(text, *bounds)]
    assert in_c == [*map(set, distinct.hash_words_in_python(text, bounds))]
