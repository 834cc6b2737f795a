"""Forecasts against the measured peak of whole builds, beside running the head and scaling up.

python benchmarks/forecast_accuracy.py [CORPUS...] [BUILD...]
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import forecast_builds
from common import MIB, corpora, support, table

SCRIPT = forecast_builds.__file__
SLOW = ("wordpiece_ids", "byte_level_bpe")
SHARES = (0.04, 0.01)
TOLERANCES = {"linear": (0.15, 1.5)}  # error, and high over low; other shapes get the next line
OTHER_TOLERANCE = (0.35, 3)


def peak_bytes(name, path):
    outcome = support.run_command([sys.executable, SCRIPT, name, path], timeout_s=900, measure=True)
    assert outcome.status == 0, outcome.stderr
    return outcome.peak_bytes


def head_and_scale(name, corpus, folder):
    """The growth of the file's first part over that of its first lines, times the rest."""
    text, head = corpus.read_bytes(), Path(folder, "head.txt")

    def peak_of(size_bytes):
        head.write_bytes(text[: text.index(b"\n", size_bytes) + 1])
        return peak_bytes(name, head)

    start_bytes = peak_of(4096)
    return {s: start_bytes + (peak_of(int(len(text) * s)) - start_bytes) / s for s in SHARES}


def forecast(name, corpus, share):
    options = ["--build", f"{SCRIPT}:{name}", "--max-sample", f"{share:.0%}", "--json"]
    outcome = support.run_cli("estimate", corpus, *options)
    assert outcome.stdout, outcome.stderr
    return json.loads(outcome.stdout)


def pairs(files):
    """Each build meets two of the corpora in turn, or one if it is slow or was tuned on."""
    names = [name for name in forecast_builds.BUILDS if name in sys.argv] or forecast_builds.BUILDS
    for name in names:
        turn = list(forecast_builds.BUILDS).index(name)
        steps = range(1 if name in SLOW or forecast_builds.BUILDS[name][1] else 2)
        for corpus in dict.fromkeys(files[(turn + step) % len(files)] for step in steps):
            yield name, corpus


def rows(files, folder, results):
    for name, corpus in pairs(files):
        shape, is_tuned_on, _ = forecast_builds.BUILDS[name]
        true_bytes, heads = peak_bytes(name, corpus), head_and_scale(name, corpus, folder)
        row = [name + "*" * is_tuned_on, shape, corpus.stem, round(true_bytes / MIB)]
        for share in SHARES:
            found, head_error = forecast(name, corpus, share), heads[share] / true_bytes - 1
            if found["peak"] is None:
                results.append((share, is_tuned_on, shape, None, None, False, head_error))
                row += ["unknown", "", f"{head_error:+.0%}"]
                continue
            error, width = found["peak"] / true_bytes - 1, found["high"] / found["low"]
            is_inside = found["low"] <= true_bytes <= found["high"]
            side = "" if is_inside else " low" if true_bytes > found["high"] else " high"
            results.append((share, is_tuned_on, shape, error, width, is_inside, head_error))
            row += [f"{error:+.0%}", f"{width:.2f}{side}", f"{head_error:+.0%}"]
        yield row


def summary(results):
    for share in SHARES:
        for is_tuned_on in (False, True):
            for is_linear in (True, False):
                group = [
                    each[3:]
                    for each in results
                    if each[:2] == (share, is_tuned_on) and (each[2] == "linear") == is_linear
                ]
                known = [each for each in group if each[0] is not None]
                if not known:
                    continue
                most_error, most_width = TOLERANCES["linear"] if is_linear else OTHER_TOLERANCE
                yield (
                    f"{share:.0%}",
                    ("tuned on, " if is_tuned_on else "held out, ")
                    + ("linear" if is_linear else "other"),
                    len(group),
                    f"{statistics.median(abs(each[0]) for each in known):.1%}",
                    sum(abs(each[0]) <= most_error for each in known),
                    sum(each[1] <= most_width for each in known),
                    sum(each[2] for each in known),
                    f"{statistics.median(abs(each[3]) for each in group):.0%}",
                )


def main():
    results = []
    with tempfile.TemporaryDirectory() as folder:
        columns = [f"{what} {s:.0%}" for s in SHARES for what in ("Error", "High/low", "Head")]
        header = ["Build", "Shape", "Corpus", "Peak, MiB", *columns]
        table("Each forecast", header, rows(corpora(folder), folder, results))
    header = ["Sample", "Builds", "Pairs", "Median error", "Error within target"]
    header += ["Range within target", "Peak in range", "Head and scale, median error"]
    table("Forecast accuracy", header, summary(results))


if __name__ == "__main__":
    main()
