import random
import time

buffer = []
for number in range(4000):
    buffer.append(bytes([number % 256]) * 500_000)
    if len(buffer) > 1000:
        buffer.pop(random.randrange(1000))
    time.sleep(0.002)
