"""Property tests are quick and seeded, unless $FUZZ_EXAMPLES asks for a long random run."""

import os

from hypothesis import settings

FUZZ = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 300)),
    derandomize="FUZZ_EXAMPLES" not in os.environ,
    deadline=None,
    database=None,
)
