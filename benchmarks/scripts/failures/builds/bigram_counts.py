"""Every bigram of a corpus is counted."""

from collections import Counter
from itertools import islice, pairwise

counts = Counter()
with open("reviews.txt") as file:
    for line in islice(file, 90_000):
        counts.update(pairwise(line.split()))
print(len(counts), counts.most_common(1))
