"""Words what the model and the trials found: the lines that grow, and why a range is wide."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from memguard._corpus.findings import Finding
from memguard._corpus.scan import Scan
from memguard._forecast.model import causes
from memguard._forecast.model.causes import Doubt, Holder
from memguard._forecast.model.evidence import KEYED_PROBES, Step
from memguard._forecast.model.growth import Growth
from memguard._forecast.offsets import fixed_offsets
from memguard._forecast.result import HeldBy
from memguard._forecast.series import Series
from memguard._forecast.trials.measure import Run
from memguard._places import Place, cell_name
from memguard._profile.origins import is_ours
from memguard._sizes import format_bytes

_MOST_LINES, _LEAST_LINE_SHARE = 3, 0.05
_WIDE_FROM = 1.6  # high over low
_USUAL_BATCH = 1000
_READS_WHOLE = re.compile(r"\.read\(\)|read_text\(|json\.load\(")

_LAWS = {
    "flat": "the same at any size",
    "distinct": "follows distinct items",
    "rows by distinct": "grows faster than the input",
    "batch": "levels off when a batch is full",
    "square": "grows with the square",
}
_DOUBTS: dict[Doubt, str] = {
    "repeated": "the build takes more when rows share a key, and a sample has fewer such rows",
    "mirrored": "the build takes more when its files share rows, and their samples share few",
    "unfilled": "no sample held more than two of the batches that {line} works on",
    "distinct": "{line} follows a count of distinct items, of which a sample shows too few",
    "faster": "{line} grows faster than the input",
    "backtest": "the smaller trials predicted the largest badly",
    "faint": "the trials grew by too little for their noise",
}


def lines(growth: Growth) -> tuple[HeldBy, ...]:
    holders = causes.holders(growth)
    total_bytes = max(sum(holder.size_bytes for holder in holders), 1)
    return tuple(
        HeldBy(
            *(each.file, each.number, Place(each.file, each.number).text),
            *(each.size_bytes / total_bytes, int(each.size_bytes), _law(each, growth)),
        )
        for each in holders[:_MOST_LINES]
        if each.file and each.size_bytes >= _LEAST_LINE_SHARE * total_bytes
    )


def _law(holder: Holder, growth: Growth) -> str:
    each_bytes = holder.size_bytes / growth.evidence.record_count
    each = format_bytes(each_bytes) if each_bytes >= 10 else f"{each_bytes:.2g} B"
    return _LAWS.get(holder.kind, f"{each} a record")


def findings(growth: Growth, series: Series, scan: Scan | None, width: float) -> Iterator[Finding]:
    """`width` is high over low. Of the scan's findings, only those that bear on the build stay."""
    evidence, top = growth.evidence, series.finished[-1].drawn
    is_padded = False
    if scan:
        place = scan.place(scan.longest_line_number, scan.longest_path)
        # Where that line also has the widest character, the probe without it lacked both.
        is_widest = scan.widest_line_number == scan.longest_line_number
        if is_padded := any(step.is_padded for step in growth.steps) and not is_widest:
            text = f"As in padding, {place} sets the cost of every row: truncate it."
            yield Finding("outlier_sets_padding", text)
        if evidence.longer_record > 1.1:
            yield Finding(
                "line_too_long_to_sample",
                f"At {format_bytes(scan.longest_line_bytes)}, {place} was in no trial whole, "
                "so the range is wider. A larger max_sample would narrow it.",
            )
    if not evidence.is_scanned:
        text = "The file was not scanned, so a long line or a wide character may have been missed."
        yield Finding("not_scanned", text)
    elif (is_keyed := next(causes.doubts(growth))[0] in KEYED_PROBES) or width > _WIDE_FROM:
        reason = why_wide(growth, series)
        yield Finding(
            "rows_share_keys" if is_keyed else "wide_range", f"The range is wide: {reason}"
        )
    if causes.passes_in_line(growth) and top.record_count < _USUAL_BATCH < evidence.record_count:
        yield Finding(
            "few_records",
            f"No sample had more than {top.record_count:,} records. A build that streams in larger "
            "batches levels off, and needs less than this.",
        )
    bears = {
        "wide_character": _may_read_whole(evidence.trials[-1].steps),
        "outlier_line": is_padded or bool(scan and scan.record_name in ("file", "member")),
    }
    yield from (each for each in (scan.findings if scan else ()) if bears.get(each.code, True))


def why_wide(growth: Growth, series: Series) -> str:
    doubt, step = next(causes.doubts(growth))
    return f"{_DOUBTS[doubt].format(line=_named(step))}. {_what_narrows(series)}"


def idle_work(growth: Growth, series: Series) -> str | None:
    """Work that got nothing to do in any sample has a cost that is not known."""
    steps, sampled_count = growth.evidence.trials[-1].steps, series.finished[-1].drawn.record_count
    if loop := next((step for step in steps if step.laps == 0), None):
        return f"the loop at {_named(loop)} ran in no trial. {_what_narrows(series)}"
    for place, offset in fixed_offsets(sorted({s.file for s in steps if not is_ours(s.file)})):
        # What comes after it shows its growth only once it has trials of clearly different sizes.
        if sampled_count / 2 < offset < growth.evidence.record_count > 2 * sampled_count:
            return (
                f"{_named(place)} skips {offset:,} records, and no sample had more than "
                f"{sampled_count:,}. {_what_narrows(series)}"
            )
    return None


def _what_narrows(series: Series) -> str:
    top = series.finished[-1].drawn
    if top.record_count < series.runner.samples.most_count / 1.5:
        return f"Samples stopped at {top.byte_share:.2%}: raise time_limit (--time-limit)."
    return f"Try a max_sample (--max-sample) of {min(4 * top.byte_share, 1):.0%}."


def _named(step: Step | Holder | Place | None) -> str:
    if step is None or not step.file or is_ours(step.file):
        return "the build"
    return f"{cell_name(step.file) or os.path.basename(step.file)}:{step.number}"


def _may_read_whole(steps: Sequence[Step]) -> bool:
    texts = [Place(step.file, step.number).text for step in steps]
    return not any(texts) or any(map(_READS_WHOLE.search, texts))


def noticed(runs: Sequence[Run]) -> Iterator[Finding]:
    notes = {event: note for run in runs for event, note in run.notes.items()}
    if note := notes.get("placeholder_max_length"):
        yield Finding(
            "placeholder_max_length",
            f"max_length is {note['value']:.0e}, a placeholder for 'not set'. Padding to it "
            "overflows or takes gigabytes a line. Pass a real one, such as 512, with truncation.",
        )
    if "no_pre_tokenizer" in notes:
        yield Finding(
            "no_pre_tokenizer",
            "The tokenizer is trained with no pre-tokenizer, so whole lines count as words and "
            "take far more memory. Adding one, or training on a sample, changes the vocabulary.",
        )
