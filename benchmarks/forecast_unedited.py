"""Forecasts the five scripts in examples/unedited, beside their peaks as seen from outside.

python benchmarks/forecast_unedited.py

The target is an error of 25%, with the peak in the range.
"""

import tempfile
from pathlib import Path

from common import MIB, table

from unedited import EXAMPLES, forecast_and_truth  # isort: skip  # common puts it on the path


def rows():
    for name in EXAMPLES:
        with tempfile.TemporaryDirectory() as folder:
            found, true_bytes = forecast_and_truth(Path(folder), name)
        sizes = (true_bytes, found["peak"], found["low"], found["high"])
        yield name, *(size // MIB for size in sizes), f"{found['peak'] / true_bytes - 1:+.0%}"


if __name__ == "__main__":
    table("Unedited scripts, MiB", ["Script", "Peak", "Forecast", "Low", "High", "Error"], rows())
