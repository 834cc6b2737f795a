"""Sizes and budgets, as text and as bytes."""

import math
import operator
import re
from typing import Literal, NamedTuple

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40

# What a kernel can really use there. Colab advertises 12.7 GiB, reserves about 1 GiB of that and is
# reported to kill at about 12. Kaggle's limit is 30 GiB, with a similar overhead.
PRESET_BYTES = {"colab": int(11.5 * GIB), "kaggle": 29 * GIB}

# transformers gives 1e30 as the model_max_length of a tokenizer that has none.
PLACEHOLDER_LENGTH_FROM = 10**9

# A scheduler's limit also covers code and the files in use, and runs differ from one another.
_LIMIT_OVER_PEAK, _LEAST_SPARE_BYTES = 1.2, 128 * MIB
_LEAST_LIMIT_STEP_BYTES = 128 * MIB

_UNIT_BYTES = {"": 1, "k": KIB, "m": MIB, "g": GIB, "t": TIB}
_LARGEST_BYTES = 1 << 60
_EXAMPLES = "'12.7GB', '512MB', '80%', '+500MB', 'colab' or 'kaggle'"
_SIZE = (
    r"(?P<number>[0-9]{1,20}(?:[.,][0-9]{1,20})?|\.[0-9]{1,20})\s*"
    r"(?P<unit>%|[kmgt](?:i?b|i)?|b|bytes?)?"
)
_THOUSANDS = r"[1-9][0-9]{0,2},[0-9]{3}"


class BudgetSpec(NamedTuple):
    """A budget as the user wrote it, before anything is measured."""

    kind: Literal["bytes", "above_usage", "share", "preset"]
    amount: float  # bytes; for "share", a fraction of the limit
    text: str


def parse_budget(value: object) -> BudgetSpec:
    """Parse a budget. An ambiguous value raises a ValueError that shows what to write instead."""
    if not isinstance(value, str):
        size_bytes = _whole_bytes(value)
        return BudgetSpec("bytes", size_bytes, format_bytes(size_bytes))
    text = value.strip()
    if text.lower() in PRESET_BYTES:
        return BudgetSpec("preset", PRESET_BYTES[text.lower()], text.lower())
    above_usage = text.startswith("+")
    amount, is_share = _amount(text.removeprefix("+").lstrip(), value)
    if is_share and above_usage:
        raise ValueError(
            f"{value!r} is ambiguous, since + goes only with a size: write '80%' or '+500MB'"
        )
    return BudgetSpec(
        "share" if is_share else "above_usage" if above_usage else "bytes", amount, text
    )


def format_bytes(size_bytes: float) -> str:
    """Three significant digits or so, in powers of 1024: '512 MiB', '12.7 GiB'."""
    for unit, unit_bytes in (("TiB", TIB), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if abs(size_bytes) >= unit_bytes * 0.9995:
            amount = size_bytes / unit_bytes
            digits = 0 if abs(amount) >= 99.95 else 1 if abs(amount) >= 9.995 else 2
            return f"{amount:,.{digits}f} {unit}"
    return f"{size_bytes:.0f} B"


def suggested_limit_bytes(peak_bytes: float) -> int:
    """What to ask a scheduler for: a fifth above the peak, rounded up to a figure easy to write."""
    needed_bytes = max(peak_bytes * _LIMIT_OVER_PEAK, peak_bytes + _LEAST_SPARE_BYTES)
    return _rounded_up(needed_bytes, _LEAST_LIMIT_STEP_BYTES)


def limit_above_range_bytes(peak_bytes: float, high_bytes: float) -> int:
    """The same for a forecast. Its range already covers variation, so the margin is smaller."""
    spare_bytes = min(peak_bytes / 10, _LEAST_SPARE_BYTES // 2)
    return _rounded_up(max(peak_bytes * _LIMIT_OVER_PEAK, high_bytes + spare_bytes), 4 * MIB)


def _rounded_up(needed_bytes: float, least_step_bytes: int) -> int:
    step_bytes = max(1 << (int(needed_bytes).bit_length() - 4), least_step_bytes)
    return math.ceil(needed_bytes / step_bytes) * step_bytes


def slurm_limit(limit_bytes: int) -> str:
    """'--mem=3G' or '--mem=1280M'. Slurm takes whole numbers only, in powers of 1024."""
    return f"--mem={_whole_amount(limit_bytes)}"


def kubernetes_limit(limit_bytes: int) -> str:
    """'memory: 3Gi' or 'memory: 1280Mi', for a container's `resources`."""
    return f"memory: {_whole_amount(limit_bytes)}i"


def limit_words(limit_bytes: int) -> str:
    """'--mem=3G (Slurm) or memory: 3Gi (Kubernetes)'."""
    return f"{slurm_limit(limit_bytes)} (Slurm) or {kubernetes_limit(limit_bytes)} (Kubernetes)"


def _whole_amount(size_bytes: int) -> str:
    size_mib = math.ceil(size_bytes / MIB)
    return f"{size_mib}M" if size_mib % 1024 else f"{size_mib // 1024}G"


def _whole_bytes(value: object) -> int:
    if isinstance(value, float):
        hint = f"'{value * 100:g}%' or '{value:g}GB'" if 0 < value <= 1 else f"'{value:g}GB'"
        if value >= MIB and value < _LARGEST_BYTES:
            hint = f"{int(value)} (an int of bytes)"
        raise ValueError(f"{value!r} has no unit: write {hint if value > 0 else _EXAMPLES}")
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"a budget is an int of bytes or text such as {_EXAMPLES}, not {value!r}")
    size_bytes = operator.index(value)
    if not 0 < size_bytes <= _LARGEST_BYTES:
        raise ValueError(f"{value!r} is not a possible size: write one such as {_EXAMPLES}")
    if size_bytes < MIB:
        raise ValueError(f"{value!r} is too small to be bytes: write '{value}MB' or '{value}GB'")
    return size_bytes


def _amount(text: str, quoted: str) -> tuple[float, bool]:
    """Returns (bytes, False) for a size, or (fraction, True) for a percentage."""
    match = re.fullmatch(_SIZE, text.lower())
    # Text from a web page may hold no-break spaces. Nothing else may be other than ASCII.
    if match is None or not "".join(text.split()).isascii():
        raise ValueError(f"{quoted!r} is not a size: write one such as {_EXAMPLES}")
    number, unit = match["number"], match["unit"]
    may_be_thousands = "," in number and re.fullmatch(_THOUSANDS, number)
    if unit is None:
        plain = number.replace(",", "" if may_be_thousands else ".")
        raise ValueError(f"{quoted!r} has no unit: write '{plain}GB', '{plain}MB' or '{plain}B'")
    if may_be_thousands:
        unit = text[match.start("unit") :]
        whole, decimal = number.replace(",", "") + unit, number.replace(",", ".") + unit
        raise ValueError(f"{quoted!r} could mean two things: write '{whole}' or '{decimal}'")
    amount = float(number.replace(",", "."))
    if unit == "%":
        if not 0 < amount <= 100:
            raise ValueError(f"{quoted!r} must be above 0% and at most 100%, such as '80%'")
        return amount / 100, True
    size_bytes = int(amount * _UNIT_BYTES["" if unit.startswith("b") else unit[0]])
    if not 0 < size_bytes <= _LARGEST_BYTES:
        raise ValueError(f"{quoted!r} is not a possible size: write one such as {_EXAMPLES}")
    return size_bytes, False
