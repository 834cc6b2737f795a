"""Runs a script in a child process, and measures it from outside in a way that every system has."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

MIB = 1 << 20
MEMGUARD = (sys.executable, "-m", "memguard")
_TIMEOUT_S = 400

_PRELUDE = """\
import json, os, time
MIB = 1 << 20
def report(**facts):
    print("REPORT " + json.dumps(facts), flush=True)
def begin():
    os.mkdir(f"pid-{os.getpid()}")
    while os.path.exists(f"pid-{os.getpid()}"):
        time.sleep(0.01)
"""


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    growth_bytes: int  # the highest rise in RSS of the process that called `begin()`

    @property
    def facts(self):
        lines = [line for line in self.stdout.splitlines() if line.startswith("REPORT ")]
        return {key: value for line in lines for key, value in json.loads(line[7:]).items()}


def script(code, name="job.py"):
    """The command for a script that has `MIB`, `report(**facts)` and `begin()`."""
    Path(name).write_text(_PRELUDE + textwrap.dedent(code), encoding="utf-8")
    return sys.executable, name


def run(*command, status=0):
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        child = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        try:
            growth_bytes = _measure(child)
        finally:
            if child.poll() is None:
                for process in (*child.children(recursive=True), child):
                    process.kill()
        stdout.seek(0)
        stderr.seek(0)
        texts = [stream.read().decode(errors="replace") for stream in (stdout, stderr)]
    outcome = Outcome(child.returncode, *texts, growth_bytes)
    assert status in (None, outcome.status), f"exit {outcome.status}\n{texts[0]}\n{texts[1]}"
    return outcome


def _measure(child):
    deadline = time.monotonic() + _TIMEOUT_S
    process, baseline_bytes, peak_bytes = None, 0, 0
    while child.poll() is None:
        assert time.monotonic() < deadline, "it hangs"
        if process:
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
        elif names := [name for name in os.listdir() if name.startswith("pid-")]:
            process = psutil.Process(int(names[0][4:]))
            baseline_bytes = peak_bytes = process.memory_info().rss
            os.rmdir(names[0])
        time.sleep(0.003 if process else 0.1)
    return peak_bytes - baseline_bytes
