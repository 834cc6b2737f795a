"""Counts pairs of words.

Inputs: articles.txt
Involves: distinct
"""

import collections
import itertools

counts = collections.Counter()
with open("articles.txt") as lines:
    for line in lines:
        counts.update(itertools.pairwise(line.split()))
print(counts.most_common(3))
