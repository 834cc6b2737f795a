"""Keeps the pairs of sentences whose lengths agree.

Inputs: train.en train.de
"""

pairs = []
for english, german in zip(open("train.en"), open("train.de"), strict=False):
    source, target = english.split(), german.split()
    if abs(len(source) - len(target)) <= 1:
        pairs.append((source, target))
