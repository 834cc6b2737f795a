"""Four shards of a model come from a slow disk."""

import time

shards = []
for _ in range(4):
    time.sleep(1)
    shards.append(b"w" * (150 << 20))
time.sleep(4)
