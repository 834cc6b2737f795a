"""Forecasts of unedited scripts, against their peaks as measured from outside.

The model was tuned on scripts/tuning, varied and structured. The two held-out groups have their own
data, and are run only to report. Each group stores its true peaks in peaks.json.
"""

import importlib.util
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import click
from common import MIB, support, table

from memguard._forecast import estimate, forecaster
from memguard._forecast.builds import CommandBuild

GROUPS = Path(__file__).parent / "scripts"
NAMES = ["tuning", "varied", "structured", "held_out", "structured_held_out"]
LONGEST_RUN_S = 900


def scripts(group, names):
    paths = sorted((GROUPS / group / "builds").glob("*.py"))
    return [path for path in paths if not names or path.stem in names]


def declared(script, field):
    """The words after `field:` in the script's docstring."""
    line = re.search(rf"^{field}: (.*)$", script.read_text(), re.MULTILINE)
    return line[1].replace(",", " ").split() if line else []


def prepared_folder(group, script, data):
    """The script's working folder, with its inputs made and no output left."""
    folder = Path(data, group).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(folder / "out", ignore_errors=True)
    for name in declared(script, "Inputs") + declared(script, "Needs"):
        if not (folder / name).exists():
            partial = folder / "partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            makers(group)[name](partial / name)
            (partial / name).rename(folder / name)
    return folder


def makers(group):
    sys.path.insert(0, str(GROUPS / group))
    spec = importlib.util.spec_from_file_location("data", GROUPS / group / "data.py")
    module = sys.modules["data"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.MAKERS


def stored_peaks(group):
    path = GROUPS / group / "peaks.json"
    return json.loads(path.read_text()) if path.exists() else {}


def takes_a_group(command):
    command = click.argument("names", nargs=-1)(command)
    command = click.argument("group", type=click.Choice(NAMES))(command)
    return click.option("--data", required=True, help="The folder for inputs, about 10 GB.")(
        command
    )


@click.group()
def main():
    pass


@main.command()
@takes_a_group
def measure(group, names, data):
    """Run the whole builds, and store their peaks."""
    for script in scripts(group, names):
        folder, started_at = prepared_folder(group, script, data), time.monotonic()
        outcome = support.run_command(
            [sys.executable, script],
            cwd=folder,
            env={"HF_DATASETS_CACHE": str(folder / "out" / "cache")},
            timeout_s=LONGEST_RUN_S,
            measure=True,
        )
        shutil.rmtree(folder / "out", ignore_errors=True)
        if outcome.status:
            print(script.stem, "failed:", outcome.stderr[-1500:], flush=True)
            continue
        seconds = time.monotonic() - started_at
        print(f"{script.stem}: {outcome.peak_bytes / MIB:.0f} MiB in {seconds:.0f} s", flush=True)
        peaks = {**stored_peaks(group), script.stem: outcome.peak_bytes}
        text = json.dumps(peaks, indent=2, sort_keys=True)
        (GROUPS / group / "peaks.json").write_text(text + "\n")


@main.command()
@takes_a_group
@click.option("--max-sample", help="As for `memguard estimate`.")
@click.option("--seed", default=0)
@click.option("--time-limit", default=60, help="Raise it on a busy machine.")
@click.option("--results", type=click.File("a"), help="Add each forecast to this JSONL file.")
def forecast(group, names, data, max_sample, seed, time_limit, results):
    """Forecast the builds, and compare with the stored peaks."""
    options = ["--json", "--seed", seed, "--time-limit", time_limit]
    options += ["--max-sample", max_sample] if max_sample else []
    rows = []
    for script in scripts(group, names):
        command = ["estimate", *declared(script, "Inputs"), *options, "--", sys.executable, script]
        outcome = subprocess.run(
            [sys.executable, "-m", "memguard", *map(str, command)],
            cwd=prepared_folder(group, script, data),
            capture_output=True,
            text=True,
        )
        row = {
            "name": script.stem,
            "true_bytes": stored_peaks(group)[script.stem],
            "involves": declared(script, "Involves"),
            "forecast": json.loads(outcome.stdout or "{}") or {"reason": outcome.stderr[-500:]},
        }
        rows.append(row)
        print(*described(row), sep=" | ", flush=True)
        if results:
            print(json.dumps(row), file=results, flush=True)
    print_summary({group: rows})


@main.command()
@takes_a_group
@click.option("--max-sample", help="As for `memguard estimate`.")
def record(group, names, data, max_sample):
    """Print the model's input, as lines for tests/forecast/recorded_trials.jsonl."""
    if group.endswith("held_out"):
        raise click.UsageError("the held-out group is run only to report")
    options = estimate.Options(max_sample=max_sample or "25%", progress=False)
    for script in scripts(group, names):
        os.chdir(prepared_folder(group, script, data))
        build = CommandBuild([sys.executable, str(script)])
        with mock.patch.object(
            forecaster, "forecast_growth", wraps=forecaster.forecast_growth
        ) as model:
            inputs = declared(script, "Inputs")
            estimate.forecast(lambda *_, build=build: build, inputs, options, is_in_caller=False)
        row = [script.stem, max_sample, stored_peaks(group)[script.stem], model.call_args[0][0]]
        print(json.dumps(row, separators=(",", ":")).replace(str(script), "f"), flush=True)


@main.command()
@click.argument("results", nargs=-1, type=click.File())
def report(results):
    """Sum up files that `forecast --results` wrote, side by side."""
    print_summary({Path(file.name).stem: [*map(json.loads, file)] for file in results})


def error(row):
    return row["forecast"]["peak"] / row["true_bytes"] - 1


def described(row):
    found, true_bytes = row["forecast"], row["true_bytes"]
    start = [row["name"], f"{true_bytes / MIB:.0f} MiB"]
    if not found.get("peak"):
        return [*start, f"unknown: {found['reason']}"]
    side = " BELOW" if found["high"] < true_bytes else " above" if found["low"] > true_bytes else ""
    span = f"{found['low'] / MIB:.0f}-{found['high'] / MIB:.0f}{side}"
    return [*start, f"{error(row):+.0%}", span, f"{found['seconds']:.0f} s"]


def median(values):
    return statistics.median(values) if values else float("nan")


def ninth_decile(values):
    values = sorted(values)
    return values[-(-9 * len(values) // 10) - 1] if values else float("nan")


def summary(rows):
    known = [row for row in rows if row["forecast"].get("peak")]
    ranges = [(row["forecast"]["low"], row["true_bytes"], row["forecast"]["high"]) for row in known]
    errors = [abs(error(row)) for row in known]
    plain_errors = [abs(error(row)) for row in known if not row["involves"]]
    return {
        "Builds": len(rows),
        "Median error": f"{median(errors):.1%}",
        "Error of 9 in 10": f"{ninth_decile(errors):.0%}",
        "The same, with no distinct count or unfilled batch": f"{ninth_decile(plain_errors):.0%}",
        "True peak in the range": sum(low <= true <= high for low, true, high in ranges),
        "Range wholly below the truth": sum(high < true for _, true, high in ranges),
        'False "fits" at 60% of the peak': sum(high <= 0.6 * true for _, true, high in ranges),
        "Median high/low": f"{median([high / low for low, _, high in ranges]):.2f}",
        "Unknown": len(rows) - len(known),
    }


def print_summary(columns):
    summaries = [summary(rows) for rows in columns.values()]
    rows = ([name, *(each[name] for each in summaries)] for name in summaries[0])
    table("Forecasts of unedited scripts", ["", *columns], rows)


if __name__ == "__main__":
    main()
