"""Forecasts a build, sees the guard stop it, and finishes it downsized."""

import re
from pathlib import Path

from sample_text import story

import memguard


def count_trigrams(path: Path, batch_size: int = 50_000) -> int:
    """Holds every run of three tokens for a whole batch of lines at once."""
    lines, total = path.read_text("utf-8").splitlines(), 0
    for start in range(0, len(lines), batch_size):
        tokens = [re.findall(r"\w+|\S", line) for line in lines[start : start + batch_size]]
        trigrams = [[*zip(row, row[1:], row[2:], strict=False)] for row in tokens]
        total += sum(map(len, trigrams))
        del tokens, trigrams
    return total


with story(__doc__, "150MB") as (path, budget, _):
    print("1. Forecast\n", flush=True)
    print(memguard.estimate(count_trigrams, path, budget=budget))

    print("\n2. Run it anyway, under a guard\n", flush=True)
    try:
        with memguard.guard(budget):
            count_trigrams(path)
    except memguard.BudgetExceeded as error:
        print(f"BudgetExceeded: {error}")

    print("\n3. Finish it, with a smaller batch\n", flush=True)
    result = memguard.downsize(
        lambda batch_size: count_trigrams(path, batch_size), {"batch_size": 50_000}, budget=budget
    )
    peak_mib = result.attempts[-1].peak >> 20
    print(f"Finished: {result.value:,} trigrams with {result.sizes}, at a peak of {peak_mib} MiB.")
