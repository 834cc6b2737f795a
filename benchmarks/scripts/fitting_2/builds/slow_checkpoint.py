"""A checkpoint comes over a network, for fifteen seconds."""

import time

blocks = []
for _ in range(150):
    blocks.append(b"w" * (4 << 20))
    time.sleep(0.1)
