"""The exact peak, by which other tests judge forecasts and reports."""

import sys

import pytest
from support import MIB, run_exactly

SPIKE = "len(b'x' * (40 << 20))"
HOLD = "held = b'x' * (40 << 20)"


def peak_bytes(code):
    imports = "import os, signal, subprocess, sys, threading\n"
    return run_exactly([sys.executable, "-c", imports + code]).peak_bytes


@pytest.mark.parametrize(
    ("code", "grown_mib"),
    [
        (SPIKE, 40),
        (f"threading.Thread(target=lambda: {SPIKE}).start()", 40),
        (f"{HOLD}; os._exit(0)", 40),
        (f"{HOLD}; subprocess.run(['true'])", 40),
        (f"{HOLD}; os.wait() if os.fork() else os._exit(not {SPIKE})", 80),
        (f"if os.fork(): os.wait()\nelse: {HOLD}; signal.raise_signal(signal.SIGTERM)", 40),
    ],
    ids=["spike", "thread", "exit", "vfork", "fork", "signal"],
)
def test_no_spike_is_missed_and_no_page_counts_twice(code, grown_mib):
    assert peak_bytes(code) - peak_bytes("") == pytest.approx(grown_mib * MIB, abs=2 * MIB)
