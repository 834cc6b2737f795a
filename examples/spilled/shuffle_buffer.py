"""Shuffles indices with tf.data, whose buffer takes about 200 bytes for each.

memguard run --spill -- python shuffle_buffer.py 50000000
"""

import sys

import tensorflow as tf

count = int(sys.argv[1])
indices = tf.data.Dataset.range(count).shuffle(count, seed=0).batch(8)
print("The first batches:", [batch.numpy().tolist() for batch in indices.take(2)])
