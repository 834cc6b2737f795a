"""Splits words, and compares every sixteenth line with every other.

Inputs: articles.txt
"""

import numpy as np

words = [line.split() for line in open("articles.txt")]
lengths = np.array([len(row) for row in words[::16]], np.float32)
distances = np.subtract.outer(lengths, lengths)
print(distances.max())
