import functools
import random
import time


@functools.lru_cache(maxsize=500)
def tile(number):
    return bytes([number % 256]) * (1 << 20)


for _ in range(4000):
    tile(random.Random().randrange(600))
    time.sleep(0.002)
