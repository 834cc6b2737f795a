"""Puts the model's and the trials' results into words: lines, findings and reasons."""

from __future__ import annotations

import collections
import itertools
import os
import re
from collections.abc import Iterator, Sequence

from memguard._corpus.findings import Finding
from memguard._corpus.scan import Scan
from memguard._forecast.cross_check import skipped_work
from memguard._forecast.empty_filters import empty_locations
from memguard._forecast.model import causes
from memguard._forecast.model.causes import LineUsage, Uncertainty
from memguard._forecast.model.evidence import Step
from memguard._forecast.model.excess import padding_step
from memguard._forecast.model.growth import Growth
from memguard._forecast.offsets import fixed_offsets
from memguard._forecast.result import ForecastLine
from memguard._forecast.samples import Samples
from memguard._forecast.series import Series
from memguard._forecast.trials.measure import Run
from memguard._locations import Location, cell_name
from memguard._profile.origins import is_ours, is_users
from memguard._sizes import format_bytes

_MAX_LINES, _MIN_LINE_SHARE = 3, 0.05
_WIDE_RATIO = 1.6  # high over low
_READS_WHOLE = re.compile(r"\.read\(\)|read_text\(|json\.load\(")

_GROWTH_WORDS = {
    "flat": "the same at any size",
    "distinct": "grows with the number of distinct items",
    "rows by distinct": "grows faster than the input",
    "batch": "levels off when a batch is full",
    "square": "grows with the square of the input",
}
_UNCERTAINTIES: dict[Uncertainty, str] = {
    "repeated": "the build takes more when rows share a key, and a sample has fewer such rows",
    "unfilled": "no sample held more than two of the batches that {line} works on",
    "distinct": "{line} grows with the number of distinct items, and a sample has few of them",
    "faster": "{line} grows faster than the input",
    "backtest": "the smaller trials predicted the largest badly",
    "noise": "the growth between trials was small compared with their noise",
}


def lines(growth: Growth) -> tuple[ForecastLine, ...]:
    usage_by_line = causes.usage_by_line(growth)
    total_bytes = max(sum(line.size_bytes for line in usage_by_line), 1)
    return tuple(
        ForecastLine(
            *(each.file, each.number, Location(each.file, each.number).text),
            *(each.size_bytes / total_bytes, int(each.size_bytes), _growth_words(each, growth)),
        )
        for each in usage_by_line[:_MAX_LINES]
        if each.file and each.size_bytes >= _MIN_LINE_SHARE * total_bytes
    )


def measured_lines(run: Run) -> tuple[ForecastLine, ...]:
    sizes = collections.Counter[Location]()
    for (below_bytes, *_), (size_bytes, file, number) in itertools.pairwise(run.levels):
        sizes[Location(file, number)] += size_bytes - below_bytes
    total_bytes = max(sizes.total(), 1)
    return tuple(
        ForecastLine(*location, location.text, size_bytes / total_bytes, size_bytes)
        for location, size_bytes in sizes.most_common(_MAX_LINES)
        if location.file and size_bytes >= _MIN_LINE_SHARE * total_bytes
    )


def _growth_words(line: LineUsage, growth: Growth) -> str:
    each_bytes = line.size_bytes / growth.evidence.record_count
    each = format_bytes(each_bytes) if each_bytes >= 10 else f"{each_bytes:.2g} B"
    return _GROWTH_WORDS.get(line.kind, f"{each} a record")


def findings(growth: Growth, series: Series, scan: Scan | None, width: float) -> Iterator[Finding]:
    """`width` is high over low. The scan's findings are kept only if they affect this build."""
    evidence, is_padded = growth.evidence, False
    if scan:
        location = scan.location(scan.longest_line_number, scan.longest_path)
        if is_padded := any(step.is_padded for step in growth.steps):
            text = (
                f"Samples took several times more memory with the longest record ({location}) "
                "than without. If the build pads its rows to that one, set a maximum length."
            )
            yield Finding("outlier_sets_padding", text)
        if evidence.longer_record > 1.1:
            yield Finding(
                "line_too_long_to_sample",
                f"At {format_bytes(scan.longest_line_bytes)}, {location} fitted in no sample, "
                "so the range is wider. A larger max_sample would narrow it.",
            )
    if series.strategy.is_head:
        text = "The samples are the first records, since the build did less work on random ones."
        yield Finding("first_records", text)
    if evidence.has_unseen_extremes:
        fix = " The columns of a table are read with pyarrow: install it." * bool(scan)
        text = "A long line, a wide character or an extreme value may have been in no sample."
        yield Finding("not_scanned", text + fix * series.strategy.has_extremes)
    elif next(causes.uncertainties(growth))[0] == "repeated":
        yield Finding("rows_share_keys", f"The range is wide: {why_wide(growth, series)}")
    elif width > _WIDE_RATIO:
        yield Finding("wide_range", f"The range is wide: {why_wide(growth, series)}")
    code = [Location(step.file, step.number).text for step in evidence.trials[-1].steps]
    yield from scan_findings(scan, code, is_padded)


def scan_findings(scan: Scan | None, code: Sequence[str], is_padded: bool) -> Iterator[Finding]:
    """The scan's findings that affect a build with these lines of code."""
    is_relevant = {
        "wide_character": not any(code) or any(map(_READS_WHOLE.search, code)),
        "outlier_line": is_padded or bool(scan and scan.record_name in ("file", "member")),
    }
    return (each for each in (scan.findings if scan else ()) if is_relevant.get(each.code, True))


def why_too_few(samples: Samples) -> str:
    if samples.scan and samples.scan.record_name == "member" and samples.scan.lines < 3:
        return "an archive is sampled by its members, and this has too few. Unpack it."
    return "too few records fit in a sample. Raise max_sample (--max-sample), or leave it out."


def why_too_few_trials(series: Series) -> str:
    if any(run.is_timed_out for run in series.runs):
        return series.lack_of_time()
    if any(run.is_stopped for run in series.runs):
        return "too few trials fit in the memory that this machine can spare."
    return f"the build does its work only on the largest samples. {_what_narrows(series)}"


def why_failed(run: Run, series: Series, *, has_limit: bool) -> str:
    """The sample may have caused the error, so it is reported and not raised."""
    fix = "Leave out max_sample (--max-sample)" if has_limit else series.clock.advice(0)[:-1]
    return (
        f"the build failed on samples of up to {run.sample.record_count:,} records, which may lack "
        f"what it needs: {described_error(run.error)}. {fix}, so that it runs on the whole input."
    )


def described_error(error: BaseException | None) -> str:
    """The error's message, and the innermost line of the user's code in its traceback."""
    trace = f"{error.__cause__ or ''}\n{error}" if error else ""
    locations = re.findall(r'^  File "(.*)", line (\d+).*\n    (.*)', trace, re.MULTILINE)
    where = [f", at {file}, line {n}: {text}" for file, n, text in locations if is_users(file)]
    is_own = error is not None and error.__cause__ is not None
    text = f"{type(error).__name__}: {error}" if is_own else trace.strip().rpartition("\n")[2]
    return text + "".join(where[-1:])


def why_wide(growth: Growth, series: Series) -> str:
    cause, step = next(causes.uncertainties(growth))
    return f"{_UNCERTAINTIES[cause].format(line=_named(step))}. {_what_narrows(series)}"


def unmeasured_work(growth: Growth, series: Series, head: Run | None) -> str | None:
    """Describe any work that no sample triggered. Its cost is unknown, so nothing can fit."""
    steps, sampled_count = growth.evidence.trials[-1].steps, series.finished[-1].sample.record_count
    if error := skipped_work(series, head):
        where = f" at {_named(error.location)}" if error.location else ""
        return f"the build may skip work on a sample: {error.what}{where}. {_what_narrows(series)}"
    if loop := next((step for step in steps if step.iterations == 0), None):
        return f"the loop at {_named(loop)} did not run in any trial. {_what_narrows(series)}"
    for location in empty_locations(series.finished[-1])[:1]:
        return f"{_named(location)} kept nothing of any sample. {_what_narrows(series)}"
    if step := padding_step([run.measurement for run in series.finished]):
        return f"{_named(step)} pads to a size that no sample reached. {_what_narrows(series)}"
    for location, offset in fixed_offsets(sorted({s.file for s in steps if not is_ours(s.file)})):
        # The code after the offset shows its growth only in trials well beyond the offset.
        if sampled_count / 2 < offset < growth.evidence.record_count > 2 * sampled_count:
            return (
                f"{_named(location)} skips {offset:,} records, and no sample had more than "
                f"{sampled_count:,}. {_what_narrows(series)}"
            )
    return None


def _what_narrows(series: Series) -> str:
    largest = series.finished[-1].sample
    if largest.record_count < series.samples.max_count / 1.5:
        return f"Samples stopped at {largest.byte_share:.2%}: raise time_limit (--time-limit)."
    if 4 * largest.byte_share > 0.9:
        return "Leave out max_sample (--max-sample), or raise time_limit, to run the whole input."
    return f"Try a max_sample (--max-sample) of {4 * largest.byte_share:.0%}."


def _named(step: Step | LineUsage | Location | None) -> str:
    if step is None or not step.file or is_ours(step.file):
        return "the build"
    return f"{cell_name(step.file) or os.path.basename(step.file)}:{step.number}"


def trial_findings(runs: Sequence[Run]) -> Iterator[Finding]:
    events = {event_type: event for run in runs for event_type, event in run.events.items()}
    if event := events.get("placeholder_max_length"):
        yield Finding(
            "placeholder_max_length",
            f"max_length is {event['value']:.0e}, a placeholder for 'not set'. Padding to it "
            "overflows or takes gigabytes a line. Pass a real one, such as 512, with truncation.",
        )
    if "no_pre_tokenizer" in events:
        yield Finding(
            "no_pre_tokenizer",
            "The tokenizer is trained with no pre-tokenizer, so whole lines count as words and "
            "take far more memory. Adding one, or training on a sample, changes the vocabulary.",
        )
