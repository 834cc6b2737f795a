"""Samples of an input as a forecast takes them, and its records as a build gets them."""

import itertools
import os
import tempfile
from contextlib import suppress

from memguard._corpus.options import InputOptions
from memguard._corpus.readers.base import UnreadableRecord
from memguard._corpus.records import Cursor, open_records
from memguard._corpus.source import ignore_progress
from memguard._forecast.inputs import Data


def open_samples(tmp_path, data, max_sample="4%", seed=0, is_scanned=True, **given):
    scratch = tempfile.mkdtemp(dir=tmp_path, prefix=".scratch")
    return Data(data, scratch, max_sample, is_scanned, seed, InputOptions(**given), False).samples


def make(tmp_path, samples, count=None, **options):
    folder = tempfile.mkdtemp(dir=tmp_path, prefix=".sample")
    return samples.make(samples.max_count if count is None else count, folder, **options)


def largest_sample(tmp_path, data, max_sample="4%"):
    return make(tmp_path, open_samples(tmp_path, data, max_sample))


def records_of(data, *, skips=False, **options):
    records, found = (
        open_records(data, InputOptions(skips_bad_records=skips, **options), out=""),
        [],
    )
    records.count(ignore_progress)
    for chunk, start, stop in Cursor(records).spans(0, records.total):
        for at in range(start, stop):
            with suppress(*[UnreadableRecord] * skips):
                found += chunk.load(at, at + 1)
    return found


def names_under(folder):
    paths = (os.path.join(top, name) for top, _, names in os.walk(folder) for name in names)
    return sorted(os.path.relpath(path, folder) for path in paths)


def is_spread(indexes, total):
    """Rising, and with some in each fifth of the input."""
    is_rising = all(a < b for a, b in itertools.pairwise(indexes))
    return is_rising and {5 * index // total for index in indexes} == set(range(5))
