"""`memguard run --spill`, and through it the library itself, with programs in C and in Python."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest
from marks import some_slow
from spill_files import links_into
from support import MIB, run_cli, run_command

SLACK_BYTES = 16 * MIB
OWN_BYTES = 40 * MIB  # of `memguard run` itself and its two helpers, which no budget covers


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    def compile_once(name, *flags):
        program = tmp_path_factory.getbasetemp() / "".join([name, *flags])
        if not program.exists():
            source = Path(__file__).with_name(f"{name}.c")
            subprocess.run(["cc", "-O2", source, "-o", program, "-lpthread", *flags], check=True)
        return program

    return compile_once


def spilling(budget_mib, *command, folder, status=0, **options):
    report = folder.parent / "report.json"
    arguments = ["--spill", "--budget", f"{budget_mib}MB", "--report", report, "--", *command]
    outcome = run_cli("run", *arguments, spills_to=folder, **options)
    assert outcome.status == status, outcome.stderr
    outcome.report = json.loads(report.read_text())
    assert os.listdir(folder) == []
    return outcome


def script(folder, code):
    path = folder.parent / "job.py"
    path.write_text(textwrap.dedent(code))
    return [sys.executable, path]


SEEDS = range(1 + int(os.environ.get("FUZZ_EXAMPLES", "0")) // 1000)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("thread_count", [1, 3])
def test_random_allocations_and_forks_agree_with_a_model(
    compiled, spill_folder, thread_count, seed
):
    command = [compiled("model"), seed, 300 // thread_count, thread_count, spill_folder.parent]
    outcome = spilling(70, *command, folder=spill_folder)
    assert outcome.stdout == "agrees\n" and outcome.report["spilled"] > 50 * MIB


def test_the_model_with_another_malloc(compiled, spill_folder, allocator):
    command = [compiled("model"), 7, 150, 1, spill_folder.parent]
    outcome = spilling(70, *command, folder=spill_folder, env={"LD_PRELOAD": allocator})
    assert outcome.stdout == "agrees\n" and outcome.report["spilled"] > 20 * MIB


def test_no_other_thread_notices(compiled, spill_folder):
    outcome = spilling(80, compiled("bystanders"), folder=spill_folder, cwd=spill_folder.parent)
    assert outcome.stdout == "done\n" and outcome.report["spilled"] > 64 * MIB


def test_a_program_that_cannot_spill_is_stopped_and_told_why(compiled, spill_folder):
    command = [compiled("model", "-static"), 1, 300, 1, spill_folder.parent]
    outcome = spilling(40, *command, folder=spill_folder, status=125)
    assert "statically linked" in outcome.stderr


JOBS = {
    "objects": """
        rows = [{"id": n, "words": f"row {n} of many".split()} for n in range(900_000)]
        print(sum(len(row["words"][1]) + row["id"] for row in rows))
    """,
    "one long read and one long write": """
        import hashlib, sys
        with open(sys.argv[0] + ".bin", "wb") as file:
            file.write(bytes(range(251)) * 1_500_000)
        print(hashlib.md5(open(sys.argv[0] + ".bin", "rb").read()).hexdigest())
    """,
    "a buffer that grows in place": """
        import zlib
        data = bytearray()
        for n in range(6000):
            data += bytes([n % 251]) * 65_000
        print(zlib.crc32(data))
    """,
    "polars, which counts on zeros from memory that it gave back": """
        import polars as pl
        for turn in range(2):
            columns = [pl.int_range(n, n + 3_000_000, eager=True) for n in range(16)]
            print(sum(each.sum() for each in columns))
            del columns
            print([pl.zeros(n, eager=True).abs().sum() for n in (10**5, 10**6, 10**7)])
    """,
    "Arrow": """
        import pyarrow as pa, pyarrow.compute as pc
        parts = [pc.cumulative_sum(pa.repeat(n, 2_000_000)) for n in range(24)]
        print(pc.sum(pa.chunked_array(parts)))
    """,
    **{
        f"workers started by {method}": f"""
            import multiprocessing, zlib
            kept = []
            def work(n):
                kept.append(bytes([n]) * 10_000_000)
                return zlib.crc32(kept[-1]) + (shared[n][-1] if "shared" in globals() else 0)
            if __name__ == "__main__":
                shared = [bytes([n]) * 5_000_000 for n in range(36)]
                with multiprocessing.get_context({method!r}).Pool(3) as pool:
                    print(sum(pool.map(work, range(36), 1)), sum(map(zlib.crc32, shared)))
        """
        for method in ("fork", "spawn")
    },
}


@pytest.mark.parametrize(
    "job", some_slow(JOBS, "objects", "one long read and one long write", "Arrow")
)
def test_a_job_ends_with_the_same_output_within_its_budget(spill_folder, job):
    command = script(spill_folder, JOBS[job])
    outcome = spilling(160, *command, folder=spill_folder, measure=True)
    assert outcome.stdout == run_command(command).stdout
    assert outcome.peak_bytes < 160 * MIB + SLACK_BYTES + OWN_BYTES
    assert outcome.disk_bytes > 150 * MIB and outcome.report["spilled"] > 150 * MIB
    assert outcome.report["needed"] > 300 * MIB > 160 * MIB + SLACK_BYTES > outcome.report["peak"]
    assert "Spilling put up to" in outcome.stderr


def test_the_report_explains_what_is_on_disk_too(spill_folder):
    code = """\
        first = [b"a" * 2**20 + bytes([n]) for n in range(100)]
        second = [b"b" * 2**20 + bytes([n]) for n in range(250)]
    """
    report = spilling(120, *script(spill_folder, code), folder=spill_folder).report
    held = {line["number"]: line["bytes"] / MIB for line in report["lines"]}
    assert held == {1: pytest.approx(100, rel=0.15), 2: pytest.approx(250, rel=0.1)}
    assert report["suggested_limit"] > 360 * MIB and report["spill_seconds"] > 0


def test_a_copy_of_a_blocks_header_is_not_taken_for_the_block(spill_folder):
    """A block that is spilled again passes through a buffer near the monitor's stack."""
    code = """
        blocks = [bytearray(size << 20) for size in (7, 8) * 6]
        for turn in range(8):
            for block in blocks:
                block[::4096] = bytes([turn]) * (len(block) // 4096)
        print(sum(block[0] for block in blocks))
    """
    assert spilling(60, *script(spill_folder, code), folder=spill_folder).stdout == "84\n"


def test_a_read_of_a_device_is_not_cut_short(spill_folder):
    command = ["sh", "-c", "dd if=/dev/zero bs=200M count=1 status=none | wc -c"]
    assert spilling(100, *command, folder=spill_folder).stdout == f"{200 * MIB}\n"


def test_below_the_budget_nothing_is_written(spill_folder):
    code = (
        "data = b'x' * 2**27; print(dict(l.split() for l in open('/proc/self/io'))['write_bytes:'])"
    )
    outcome = spilling(170, sys.executable, "-B", "-c", code, folder=spill_folder)
    assert (outcome.stdout, outcome.stderr, outcome.report["spilled"]) == ("0\n", "", 0)


def test_nothing_printed_to_a_slow_pipe_is_lost(spill_folder):
    code = """
        import threading
        kept = []
        blocks = (b"x" * 2**20 + bytes([n % 9]) for n in range(400))
        growing = threading.Thread(target=kept.extend, args=[blocks])
        growing.start()
        for n in range(200):
            print("y" * 99_999)
        growing.join()
    """
    python, path = script(spill_folder, code)
    slowly = "import os, time; parts = iter(lambda: os.read(0, 65536), b'')\n"
    slowly += "print(sum(time.sleep(0.002) or len(part) for part in parts))"
    command = ["sh", "-c", '"$0" -u "$1" | "$0" -c "$2"', python, path, slowly]
    assert spilling(80, *command, folder=spill_folder).stdout == "20000000\n"


def start(spill_folder, code):
    command = [sys.executable, "-m", "memguard", "run", "--spill", "--budget", "80MB", "--"]
    return psutil.Popen([*command, *script(spill_folder, code)], stdout=subprocess.PIPE, text=True)


def test_ctrl_c_ends_a_wait_even_if_it_comes_during_a_pause(spill_folder):
    code = """
        import memguard, threading
        def churn():
            blocks = [bytearray(2**23) for _ in range(20)]
            while True:
                for block in blocks:
                    block[::4096] = bytes(2048)
        never = threading.Lock()
        never.acquire()
        with memguard.guard("80MB", spill=True):
            threading.Thread(target=churn, daemon=True).start()
            while True:
                try:
                    print("waiting", flush=True)
                    never.acquire()
                except KeyboardInterrupt:
                    pass
    """
    in_the_lock, in_a_pause = ["0x189", "0x0"], ["0x80", "0x0"]  # a futex's operation and timeout

    def call():
        time.sleep(0.001)
        return Path(f"/proc/{job.pid}/syscall").read_text().split()[2:5:2]

    def is_held_in_a_pause():
        job.suspend()
        while job.status() != psutil.STATUS_STOPPED:
            time.sleep(0.001)
        return call() == in_a_pause or job.resume()

    with psutil.Popen(script(spill_folder, code), stdout=subprocess.PIPE, text=True) as job:
        try:
            for _ in range(10):
                assert job.stdout.readline() == "waiting\n"
                while not all(call() == in_the_lock for _ in range(5)):
                    assert job.poll() is None
                while not (call() == in_a_pause and is_held_in_a_pause()):
                    assert job.poll() is None
                job.send_signal(signal.SIGINT)
                job.resume()
            assert job.stdout.readline() == "waiting\n"
        finally:
            job.kill()


def test_the_files_are_private_and_go_with_a_kill(spill_folder):
    code = "import os, time; data = b'x' * 2**28; print(os.getpid(), flush=True); time.sleep(99)"
    with start(spill_folder, code) as run:
        pid = int(run.stdout.readline())
        (status,) = [link.stat() for link in links_into(spill_folder, pid)]
        os.kill(pid, signal.SIGKILL)
    assert (status.st_mode & 0o777, status.st_nlink) == (0o600, 0)
    assert status.st_blocks * 512 > 150 * MIB and os.listdir(spill_folder) == []


def test_a_file_that_cannot_grow_ends_in_a_stop_that_says_so(spill_folder):
    python, path = script(
        spill_folder, "kept = [b'x' * 2**20 + bytes([n % 9]) for n in range(900)]"
    )
    command = ["sh", "-c", 'ulimit -f 200000; exec "$0" "$1"', python, path]
    outcome = spilling(80, *command, folder=spill_folder, status=125)
    assert "may not grow" in outcome.stderr


@pytest.mark.parametrize(
    ("options", "environment", "cause"),
    [
        (["--spill-dir", "/dev/shm"], {}, "'/dev/shm' (it is in RAM)"),
        (["--spill-dir", "/proc"], {}, "not on a local disk"),
        (["--spill-dir", "no such folder"], {}, "does not exist"),
        (["--spill"], {"MEMGUARD_NO_CORE": "1"}, "needs the C core"),
    ],
)
def test_where_it_cannot_work_nothing_is_run(options, environment, cause):
    outcome = run_cli("run", *options, "--", "echo", "ran", env=environment)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert cause in " ".join(outcome.stderr.split()) and "Traceback" not in outcome.stderr


def test_the_default_folder_is_never_in_ram():
    code = "data = b'x' * 2**27; print(open('/proc/self/maps').read())"
    outcome = run_cli(
        *("run", "--spill", "--budget", "80MB", "--", sys.executable, "-c", code),
        env={"TMPDIR": "/dev/shm"},
    )
    assert outcome.status == 0 and "tmp/#" in outcome.stdout and "shm/#" not in outcome.stdout, (
        outcome.stderr
    )
