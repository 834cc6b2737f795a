"""If the input is a manifest, always samples the record that refers to the heaviest file.

The files that trials open show which files the records refer to, and where those are.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from contextlib import suppress

from memguard._corpus.readers import media
from memguard._forecast.series import Series
from memguard._forecast.trials.measure import Run

# The largest trial must open this many files, and this many times more than the smallest.
_MIN_FILES, _MORE_FILES_TIMES = 3, 1.5
_MAX_FILES, _MAX_DECODED_FILES = 2_000_000, 20_000
# These compare the heaviest file with the heaviest that a trial opened.
_ALWAYS_SAMPLE_RATIO, _UNSURE_RATIO = (1.2, 3)
_MAX_SOUGHT, _MAX_MATCHES = 1000, 3


def always_sample_heaviest(series: Series) -> bool:
    """Return whether the samples changed. If that fails, set the series' `why_cut_short`."""
    (first, *_, largest), has_changed = series.finished, False
    for extension, opened in _opened_files(largest).items():
        first_count = len(_opened_files(first).get(extension, ()))
        if len(opened) < max(_MIN_FILES, _MORE_FILES_TIMES * first_count):
            continue
        sizes = _sizes(opened, extension)
        seen_bytes = max(sizes.get(path, 0) for path in opened)
        heavier = [p for p in sizes if sizes[p] > _ALWAYS_SAMPLE_RATIO * seen_bytes]
        heavier = sorted(heavier, key=sizes.__getitem__, reverse=True)[:_MAX_SOUGHT]
        if not heavier:
            continue
        known, found = _stem(opened[len(opened) // 2]), dict[str, list[int]]()
        for index, stem in series.samples.records_with({known, *map(_stem, heavier)}):
            found.setdefault(stem, []).append(index)
        named = [stem for stem in map(_stem, heavier) if stem in found]
        # A stem that many records contain, such as a small number, does not identify one.
        is_by_name = all(
            0 < len(found.get(stem, ())) <= _MAX_MATCHES for stem in [known, *named[:1]]
        )
        if is_by_name and named:
            for index in found[named[0]]:
                series.samples.always_sample(index)
            has_changed = True
        elif not is_by_name and sizes[heavier[0]] > _UNSURE_RATIO * seen_bytes:
            series.why_cut_short = (
                f"the build reads a file for each record, and no trial read one as large as "
                f"{heavier[0]}. Give the folder of those files as an input too."
            )
    return has_changed


def _opened_files(run: Run) -> dict[str, list[str]]:
    files = run.events.get("opened_files", {}).get("files", {})
    return {extension: sorted(paths) for extension, paths in files.items()}


def _sizes(opened: list[str], extension: str) -> dict[str, int]:
    """The sizes of files with this extension, under the folder that has most of the opened ones."""
    usual = opened[len(opened) // 10 : len(opened) - len(opened) // 10]
    top = os.path.commonpath([*map(os.path.dirname, usual)])
    paths: Iterable[str] = (
        os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names
    )
    alike = [p for p in itertools.islice(paths, _MAX_FILES) if os.path.splitext(p)[1] == extension]
    kind = media.kind_by_name(f"a{extension}") if len(alike) <= _MAX_DECODED_FILES else None
    sizes = {}
    for path in alike:
        with suppress(OSError):
            sizes[path] = os.path.getsize(path)
            if kind:
                with open(path, "rb") as file:
                    sizes[path] = max(sizes[path], media.decoded_bytes(kind, file, path, {}))
    return sizes


def _stem(path: str) -> str:
    return os.path.basename(path).partition(".")[0]
