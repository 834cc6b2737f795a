"""The whole crash sweep and stress run. With --sanitize, a part of them under ASan and UBSan.

python benchmarks/robustness.py [--sanitize]
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from common import ROOT, table

import sweep  # isort: skip  # common puts it on the path

SANITIZED = ["json", "dict", "numpy_unique", "pandas_read_csv", "arrow_take", "torch_sort"]


def run(script, *arguments, **options):
    command = [sys.executable, ROOT / "tests" / script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800, **options)
    if done.returncode or "runtime error" in done.stderr:
        sys.exit(f"{script} {arguments} failed:\n{done.stderr[-4000:]}")
    return done.stdout.split()


def sanitized_environment(folder):
    """Builds a copy of the package with both sanitizers."""
    package = Path(folder, "memguard")
    shutil.copytree(ROOT / "memguard", package, ignore=shutil.ignore_patterns("*.so"))
    flags = [
        "-shared",
        "-fPIC",
        "-g",
        "-O1",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
    ]
    sources, headers = package.glob("_native/*.c"), sysconfig.get_path("include")
    subprocess.run(["gcc", *flags, "-I", headers, *sources, "-o", package / "_core.so"], check=True)
    libraries = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    # Memory in ASan's quarantine would count as in use.
    options = "detect_leaks=0:quarantine_size_mb=1:allocator_may_return_null=1"
    return {
        **os.environ,
        "PYTHONPATH": folder,
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": options,
    }


def main(names, budget_count, trip_count, **options):
    rows = ((name, *run("sweep.py", name, budget_count, 1, **options)[-2:]) for name in names)
    table("Crash sweep", ["Operation", "Stopped", "Finished"], rows)
    growth_kib = int(run("stress.py", trip_count, 1, **options)[-1]) // 1024
    table("Stress", ["Trips", "Growth, KiB"], [(trip_count, growth_kib)])


if __name__ == "__main__":
    if "--sanitize" in sys.argv:
        with tempfile.TemporaryDirectory() as folder:
            main(SANITIZED, 8, 600, env=sanitized_environment(folder))
    else:
        main(sweep.OPERATIONS, 20, 10_000)
