"""Shuffling indices with tf.data takes about 200 bytes each, whatever the batch size.

spilled/shuffle_buffer.py finishes it with no edit. This script shuffles with NumPy instead.
"""

import argparse

import numpy as np
import tensorflow as tf

import memguard


def first_of_buffer(count: int) -> int:
    return int(next(iter(tf.data.Dataset.range(count).shuffle(count))))


def first_of_permutation(count: int) -> int:
    order = np.random.default_rng().permutation(count)
    batches = tf.data.Dataset.from_generator(
        lambda: np.array_split(order, count // 10_000 + 1),
        output_signature=tf.TensorSpec([None], tf.int64),
    )
    return int(next(iter(batches.unbatch())))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", type=int, default=50_000_000)
parser.add_argument("--budget", default="+1GB")
options = parser.parse_args()

print(memguard.estimate(first_of_buffer, options.count, budget=options.budget))
try:
    with memguard.guard(options.budget):
        first_of_buffer(options.count)
except memguard.BudgetExceeded as error:
    print(f"\nStopped: {error}")
with memguard.guard(options.budget):
    print(f"\nFinished: a NumPy permutation starts at {first_of_permutation(options.count):,}.")
