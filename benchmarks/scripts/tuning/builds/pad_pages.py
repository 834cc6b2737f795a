"""Pads the word lengths of every page to the longest page.

Inputs: sorted_pages.txt
"""

import numpy as np

rows = [bytes(map(len, line.split())) for line in open("sorted_pages.txt")]
padded = np.zeros((len(rows), max(map(len, rows))), np.uint8)
for number, row in enumerate(rows):
    padded[number, : len(row)] = np.frombuffer(row, np.uint8)
print(padded.shape)
