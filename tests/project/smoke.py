"""Checks that an installed wheel's two C libraries work. Whatever builds a wheel runs this."""

import platform
import subprocess
import sys

import memguard

# Only the core can stop one large allocation before it happens.
try:
    with memguard.guard("+50MB"):
        data = b"x" * 2**29
except memguard.BudgetExceeded as error:
    assert error.report.peak < 2**28, error
else:
    sys.exit("The guard did not stop the allocation.")

with memguard.guard("+40MB", spill=True) as guard:
    rows = [b"%400d" % n for n in range(300_000)]
    assert sum(map(int, rows)) == sum(range(300_000))
assert guard.spilled

# Here the library is preloaded, and pauses a thread that is printing to a full pipe. The rest of
# the text is lost unless the library has replaced the `write` that this glibc gives to Python.
JOB = """
import sys, threading
def grow():
    blocks = [b"x" * 2**20 + bytes([n]) for n in range(120)]
    print("grown", file=sys.stderr)
threading.Thread(target=grow).start()
print("y" * 999_999)
"""
command = [sys.executable, "-m", "memguard", "run", "--spill", "--budget", "60MB", "--"]
job = subprocess.Popen(
    [*command, sys.executable, "-u", "-c", JOB], stdout=subprocess.PIPE, stderr=subprocess.PIPE
)
first_message = job.stderr.readline()
output, messages = job.communicate()
assert (job.returncode, first_message) == (0, b"grown\n"), first_message + messages
assert len(output) == 1_000_000, len(output)

print(f"The core and spilling work, on glibc {platform.libc_ver()[1]}.")
