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

SANITIZED = [
    "json",
    "dict",
    "bytes_io_grows",
    "numpy_unique",
    "pandas_read_csv",
    "arrow_take",
    "torch_sort",
    "orjson_dumps",
    "duckdb_group_by",
]
THINNED = ["--mode=budgets", "--mode=nth", "--budgets=2", "--first=1", "--spread=1"]
# ASan's malloc takes its memory past libc, where it cannot be spilled. Python's arenas can.
SPILLED_OBJECTS = """
import memguard, os
with memguard.guard("+40MB", spill=True) as guard:
    rows = [b"%400d" % n for n in range(300_000)]
    if not (child := os.fork()):
        os._exit(int(rows[7]) != 7)
    assert not os.waitpid(child, 0)[1] and sum(map(int, rows)) == sum(range(300_000))
assert guard.spilled
"""


def copy_of_package(folder):
    package = Path(folder, "memguard")
    shutil.copytree(ROOT / "memguard", package, ignore=shutil.ignore_patterns("*.so"))
    return package


def build(package, *sanitizer_flags):
    flags = [
        "-shared",
        "-fPIC",
        "-g",
        "-O1",
        "-fexceptions",
        "-fvisibility=hidden",
        *sanitizer_flags,
    ]
    sources, headers = package.glob("_native/*.c"), sysconfig.get_path("include")
    subprocess.run(["gcc", *flags, "-I", headers, *sources, "-o", package / "_core.so"], check=True)
    library = package / "_spill" / f"libspill{sysconfig.get_config_var('EXT_SUFFIX')}"
    sources = package.glob("_native/spill/*.c")
    flags.append("--param=asan-stack=0")  # a fork's monitor starts on a stack that is still marked
    subprocess.run(["gcc", *flags, "-Wl,-z,now,-z,nodelete", *sources, "-o", library], check=True)


def check_spilling_under_ubsan(folder):
    """With glibc's own malloc, which a sanitizer's runtime would replace."""
    build(copy_of_package(folder), "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error")
    command = [sys.executable, "-m", "pytest", "-q", "spill/test_run.py", "-k", "agree or notices"]
    subprocess.run(
        command, env={**os.environ, "PYTHONPATH": folder}, cwd=ROOT / "tests", check=True
    )


def sanitized_environment(folder):
    """Builds a copy of the package with both sanitizers."""
    build(copy_of_package(folder), "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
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


def main(sweep_arguments, trip_count, env):
    # From tests/, so that the sweep is found, and not the checkout's package before a copy.
    options = {"env": env, "cwd": ROOT / "tests"}
    print("\n### Crash sweep\n", flush=True)
    sweep = subprocess.run([sys.executable, "-m", "sweep", "--jobs=2", *sweep_arguments], **options)
    command = [sys.executable, "stress.py", str(trip_count), "1"]
    stress = subprocess.run(command, stdout=subprocess.PIPE, text=True, **options)
    if stress.returncode:
        sys.exit(f"The stress run failed, with status {stress.returncode}.\n{stress.stdout}")
    growth_kib = int(stress.stdout.split()[-1]) // 1024
    table("Stress", ["Trips", "Growth, KiB"], [(trip_count, growth_kib)])
    sys.exit(sweep.returncode)


if __name__ == "__main__":
    if "--sanitize" in sys.argv:
        with tempfile.TemporaryDirectory() as folder:
            check_spilling_under_ubsan(folder)
        with tempfile.TemporaryDirectory() as folder:
            env = sanitized_environment(folder)
            subprocess.run([sys.executable, "-c", SPILLED_OBJECTS], env=env, cwd=folder, check=True)
            main([*SANITIZED, *THINNED], 120, env)
    else:
        main([], 100_000, os.environ)
