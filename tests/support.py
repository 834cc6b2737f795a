"""Runs code in a real child process and judges its memory from outside."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import tree_memory
from spill_files import SpillFiles

ROOT = Path(__file__).resolve().parent.parent
MIB = 1 << 20
TOKENIZER = "FacebookAI/roberta-base"
# A broken guard must fail its test, not take the machine down.
SAFETY_LIMIT_BYTES = 3500 * MIB

PRELUDE = """\
import json, memguard
MIB = 1 << 20
def report(**facts):
    print("\\nREPORT " + json.dumps(facts), flush=True)
"""


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    peak_bytes: int | None  # anonymous and shared pages of the whole tree, as seen from outside
    disk_bytes: int = 0  # the most that spill files took

    @property
    def facts(self):
        """All that the child passed to `report`, merged."""
        lines = [line for line in self.stdout.splitlines() if line.startswith("REPORT ")]
        return {key: value for line in lines for key, value in json.loads(line[7:]).items()}


def _environment_with(changes):
    """PYTHONPATH is added to, as it may be how memguard itself is found."""
    paths = [str(each["PYTHONPATH"]) for each in (changes, os.environ) if each.get("PYTHONPATH")]
    return {**os.environ, **changes, **({"PYTHONPATH": os.pathsep.join(paths)} if paths else {})}


def run_command(command, *, env=None, cwd=None, timeout_s=200, measure=False, spills_to=None):
    """Run a command to its end. To `measure` its tree's memory, poll about every millisecond.

    That peak may be too low, so it serves only to show that a bound was kept: see `run_exactly`.
    The cached pages of unlinked files in the folder `spills_to` count too.
    """
    files = SpillFiles(spills_to)
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr, closing(files):
        child = psutil.Popen(
            [str(part) for part in command],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            cwd=cwd,
            env=_environment_with(env or {}),
        )
        tree, peak_bytes, listed_at = [child], 0, 0.0
        deadline = time.monotonic() + timeout_s
        try:
            while child.poll() is None:
                if time.monotonic() - listed_at > (0.05 if measure else 0.5):
                    with suppress(psutil.Error):
                        tree = [child, *child.children(recursive=True)]
                    files.find([p.pid for p in tree])
                    listed_at = time.monotonic()
                # Read on both sides, since pages leave the cache as the process's own ones rise.
                cached_bytes = files.cached_bytes()
                used_bytes = tree_memory.tree_bytes(
                    [p.pid for p in tree], peak_bytes - cached_bytes
                )
                if used_bytes + cached_bytes > peak_bytes:
                    peak_bytes = max(
                        peak_bytes, used_bytes + min(cached_bytes, files.cached_bytes())
                    )
                assert peak_bytes < SAFETY_LIMIT_BYTES, f"ran away: {command}"
                assert time.monotonic() < deadline, f"hung: {command}"
                time.sleep(0.001 if measure else 0.03)
        finally:
            if child.poll() is None:
                for process in tree:
                    with suppress(psutil.Error):
                        process.kill()
                child.wait()
        stdout.seek(0)
        stderr.seek(0)
        texts = [stream.read().decode(errors="replace") for stream in (stdout, stderr)]
    return Outcome(child.returncode, *texts, peak_bytes if measure else None, files.peak_bytes)


def run_exactly(command, **options):
    """Run a command for its true peak. It is held whenever it frees memory, which slows it."""
    with tempfile.NamedTemporaryFile() as peak:
        tracer = [sys.executable, "-I", tree_memory.__file__, peak.name]
        outcome = run_command([*tracer, *command], **options)
        assert outcome.status == 0, outcome.stderr
        return replace(outcome, peak_bytes=int(peak.read()))


def run_python(code, *args, status=0, flags=(), runner=run_command, **options):
    """Run a script that has `memguard`, `MIB` and `report(**facts)`, and check its exit status."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text(PRELUDE + textwrap.dedent(code), encoding="utf-8")
        outcome = runner([sys.executable, *flags, script, *args], **options)
    assert status is None or outcome.status == status, (
        f"exit {outcome.status}\n{outcome.stdout[-2000:]}\n{outcome.stderr[-4000:]}"
    )
    return outcome


def run_cli(*args, **options):
    return run_command([sys.executable, "-m", "memguard", *args], **options)
