"""Unedited jobs under `memguard run --spill`, in a part of the memory that they need.

Each job runs as it is, for its peak, its time and its output, and then under the budget. Both
runs are measured from outside, which takes most of a core. Spilling was
made on scripts/tuning and scripts/varied; scripts/held_out is run only to report.
"""

import hashlib
import json
import os
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

import click
from common import MIB, support, table
from forecast_scripts import declared, median, ninth_decile, prepared_folder, scripts, takes_a_group

LONGEST_RUN_S = 1200
DISK_TEST_BYTES = 1024 * MIB


def run(script, folder, prefix=(), **options):
    shutil.rmtree(folder / "out", ignore_errors=True)
    environment = {"HF_DATASETS_CACHE": str(folder / "out" / "cache"), "PYTHONHASHSEED": "0"}
    before, started_at = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    command = [*prefix, sys.executable, script]
    outcome = support.run_command(
        command, cwd=folder, env=environment, timeout_s=LONGEST_RUN_S, **options
    )
    outcome.seconds = time.monotonic() - started_at
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    outcome.written_bytes = (after.ru_oublock - before.ru_oublock) * 512
    outcome.read_bytes = (after.ru_inblock - before.ru_inblock) * 512
    outcome.output = {"stdout": outcome.stdout}
    for path in sorted((folder / "out").rglob("*")):
        if path.is_file():
            with open(path, "rb") as file:
                outcome.output[str(path)] = hashlib.file_digest(file, "sha1").hexdigest()
    shutil.rmtree(folder / "out", ignore_errors=True)
    return outcome


def compared(first, second, spilled):
    """Only what two plain runs agree on can be compared."""
    stable = {name for name, value in first.output.items() if second.output.get(name) == value}
    if any(spilled.output.get(name) != first.output[name] for name in stable):
        return "DIFFERS"
    return (
        "same"
        if len(stable) == len(first.output)
        else f"same in {len(stable)} of {len(first.output)}"
    )


def rows_of(script, folder, shares, spill_folder):
    for name in declared(script, "Inputs") + declared(script, "Needs"):  # into the page cache
        for path in filter(Path.is_file, [folder / name, *(folder / name).rglob("*")]):
            with open(path, "rb") as file, open(os.devnull, "wb") as nowhere:
                shutil.copyfileobj(file, nowhere)
    plain = run(script, folder, measure=True)
    assert not plain.status, plain.stderr
    for share in shares:
        budget_bytes = int(share * plain.peak_bytes)
        prefix = [sys.executable, "-m", "memguard", "run", "--spill-dir", spill_folder]
        prefix += ["--budget", f"{budget_bytes}B", "--"]
        spilled = run(script, folder, prefix, measure=True, spills_to=spill_folder)
        is_settled = spilled.status or spilled.output == plain.output
        output = compared(plain, plain if is_settled else run(script, folder), spilled)
        yield {
            "name": script.stem,
            "share": share,
            "peak_bytes": plain.peak_bytes,
            "plain_s": plain.seconds,
            "seconds": spilled.seconds,
            "over_bytes": spilled.peak_bytes - budget_bytes,
            "written_bytes": spilled.written_bytes - plain.written_bytes,
            "read_bytes": spilled.read_bytes,
            "output": f"status {spilled.status}" if spilled.status else output,
            "error": spilled.stderr[-600:] if spilled.status else "",
        }


def described(row):
    sizes = (row[name] / MIB for name in ("over_bytes", "written_bytes", "read_bytes"))
    return [
        *(row["name"], row["share"], f"{row['peak_bytes'] / MIB:.0f}", f"{row['plain_s']:.1f}"),
        *(f"{row['seconds'] / row['plain_s']:.2f}", *(f"{size:.0f}" for size in sizes)),
        f"{row['output']} {' '.join(row['error'].split())}",
    ]


def summary(rows):
    done = [row for row in rows if row["output"].startswith("same")]
    ratios = [row["seconds"] / row["plain_s"] for row in done]
    overs = [row["over_bytes"] / MIB for row in rows]
    return {
        "Finished with the same output": f"{len(done)} of {len(rows)}",
        "Time against all in RAM: median": f"{median(ratios):.2f}",
        "Time: 9 in 10 within": f"{ninth_decile(ratios):.2f}",
        "Within 16 MiB of the budget": sum(over <= 16 for over in overs),
        "Most over the budget, MiB": f"{max(overs):.0f}",
        **{
            f"{word}, as a share of the peak: median": "{:.2f}".format(
                median([row[field] / row["peak_bytes"] for row in done])
            )
            for word, field in (("Written", "written_bytes"), ("Read", "read_bytes"))
        },
    }


def disk_speeds(folder):
    """In MiB/s: a write that is synced, and a read from the disk."""
    block = os.urandom(2 * MIB)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        started_at = time.monotonic()
        for _ in range(DISK_TEST_BYTES // len(block)):
            file.write(block)
        os.fsync(file.fileno())
        written_at = time.monotonic()
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        file.seek(0)
        read_from = time.monotonic()
        while file.read(len(block)):
            pass
        seconds = (written_at - started_at, time.monotonic() - read_from)
    return [round(DISK_TEST_BYTES / MIB / each) for each in seconds]


@click.command()
@takes_a_group
@click.option("--share", "shares", multiple=True, type=float, default=[0.5], help="Of the peak.")
@click.option("--results", type=click.File("a"), help="Add each result to this JSONL file.")
def main(group, names, data, shares, results):
    Path(data).mkdir(parents=True, exist_ok=True)
    rows = []

    def measured_rows():
        with tempfile.TemporaryDirectory(dir=data) as folder:
            for script in scripts(group, names):
                inputs = prepared_folder(group, script, data)
                for row in rows_of(script, inputs, shares, Path(folder).resolve()):
                    rows.append(row)
                    if results:
                        print(json.dumps(row), file=results, flush=True)
                    yield described(row)

    print("The disk writes {} MiB/s and reads {} MiB/s.".format(*disk_speeds(data)))
    header = ["Job", "Share", "Peak", "Plain, s", "Time", "Over", "Written", "Read", "Output"]
    table("Spilling; sizes are MiB", header, measured_rows())
    summaries = [summary([row for row in rows if row["share"] == share]) for share in shares]
    lines = ([name, *(each[name] for each in summaries)] for name in summaries[0])
    table("In all", ["", *(f"In {share:g} of the peak" for share in shares)], lines)


if __name__ == "__main__":
    main()
