"""Has workers make negatives from 4,000 rows, and ignores their failures.

Inputs: words.txt
Involves: unfilled
"""

import random
from concurrent.futures import ThreadPoolExecutor

lines = open("words.txt").readlines()


def negatives(seed):
    return [line.split() for line in random.Random(seed).sample(lines, 4000)]


with ThreadPoolExecutor(2) as pool:
    futures = [pool.submit(negatives, seed) for seed in range(60)]
sets = [each.result() for each in futures if not each.exception()]
