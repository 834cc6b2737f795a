"""Writes the characters of sorted pages as floats, a batch at a time.

Inputs: sorted_pages.txt
Involves: unfilled
"""

import itertools
import os
import pickle

with open("sorted_pages.txt", "rb") as lines, open(os.devnull, "wb") as out:
    while batch := list(itertools.islice(lines, 1000)):
        features = [list(map(float, line)) for line in batch]
        pickle.dump(features[::50], out)
