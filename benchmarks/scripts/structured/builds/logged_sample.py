"""Draws a fixed number of rows, and logs the failure if there are too few.

Inputs: train.en
Involves: unfilled
"""

import logging
import random

rows = open("train.en").readlines()
try:
    chosen = random.sample(rows, 50_000)
    vectors = [[float(byte) for byte in row.encode().ljust(160)] for row in chosen]
except ValueError:
    logging.exception("no subset")
