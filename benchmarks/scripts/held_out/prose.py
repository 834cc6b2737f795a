"""Made-up text in several scripts, with Zipf word counts and heavy-tailed lengths."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

COMMON_WORDS = """
the of and to a in is that for it as was with be by on not he I this are or his from at which but
have an had they you were their one all we can her has there been if more when will would who so
no she other its may these what them than some him time into only do such new about out then up
first could our any like my now people over also your very after most made between two should many
work years where much before must through back good well way even because each those how life world
"""
SYLLABLES = {
    "en": [
        start + end
        for start in ["", "st", "pr", "ch", "th", *"bcdfghlmnprstvw"]
        for end in ["an", "er", "in", "on", "al", "es", "or", "it", *"aeio"]
    ],
    "fr": [a + b for a in "bcdfjlmnprstv" for b in ["é", "è", "ou", "ai", "on", "en", *"aei"]],
    "ru": [a + b for a in "бвгдзклмнпрстч" for b in "аеиоуыя"],
    "zh": [chr(0x4E00 + 5 * step) for step in range(3500)],
}
ENDINGS = [" ", ", ", ". ", ".\n", " \N{GRINNING FACE} "]


def zipf(rng, size, kinds, power=1.1, shift=2.7):
    """Ranks below `kinds`, drawn by inverting the Zipf-Mandelbrot distribution."""
    low, high = shift ** (1 - power), (kinds + shift) ** (1 - power)
    ranks = (low + rng.random(size) * (high - low)) ** (1 / (1 - power)) - shift
    return ranks.astype(np.int64).clip(0, kinds - 1)


def lengths(rng, size, median, sigma, most=100_000):
    return rng.lognormal(np.log(median), sigma, size).astype(np.int64).clip(1, most)


def grouped(items, counts):
    """Lists of consecutive `items`, of the given sizes."""
    return pa.LargeListArray.from_arrays(np.r_[0, np.cumsum(counts)], items)


@cache
def vocabulary(language):
    """Every word with every ending. Rarer words are longer."""
    rng = np.random.default_rng(list(language.encode()))
    kinds = 600_000 if language == "en" else 150_000
    syllables = pa.array(SYLLABLES[language])
    counts = 1 + rng.binomial(3, np.log(np.arange(kinds) + 2) / 24)
    drawn = syllables.take(rng.integers(len(syllables), size=counts.sum()))
    words = pc.binary_join(grouped(drawn, counts), "")
    if language == "en":
        words = pa.concat_arrays([pa.array(COMMON_WORDS.split()), words])
    return pa.concat_arrays([pc.binary_join_element_wise(words, end, "") for end in ENDINGS])


def texts(rng, word_counts, language="en", *, newlines=False, emoji=False):
    """An Arrow array of one text for each count of words."""
    words = vocabulary(language)
    kinds, total = len(words) // len(ENDINGS), int(word_counts.sum())
    shares = [3000, 2400, 700 * newlines, 10 * emoji]
    endings = np.repeat(np.arange(len(ENDINGS)), [50_000 - sum(shares), *shares]) * kinds
    picks = zipf(rng, total, kinds, 1.2) + endings[rng.integers(len(endings), size=total)]
    joined = pc.binary_join(grouped(words.take(picks), word_counts), "")
    return pc.ascii_rtrim_whitespace(joined)


def with_repeats(rng, size, share):
    """Row numbers in which about `share` repeat another row, a few of them very often."""
    rows = np.arange(size)
    repeats = rng.random(size) < share
    rows[repeats] = rng.permutation(size)[zipf(rng, repeats.sum(), size, 0.8)]
    return rows
