import collections
import time

frames = collections.deque(maxlen=150)
for _ in range(400):
    frames.append(b"f" * (3 << 20))
    time.sleep(0.03)
