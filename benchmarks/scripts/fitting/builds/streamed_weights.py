"""A model's weights come evenly from a slow disk, for six seconds."""

import time

layers = []
for _ in range(120):
    layers.append(b"w" * (5 << 20))
    time.sleep(0.05)
time.sleep(2)
