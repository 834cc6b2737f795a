"""Gives each word a number and a vector.

Inputs: train.de
Involves: distinct
"""

ids = {}
for line in open("train.de"):
    for word in line.split():
        if word not in ids:
            ids[word] = (len(ids), bytes(600))
