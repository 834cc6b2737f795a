"""Counts by id in an array, where one id is far above the rest.

Inputs: plays.jsonl
"""

import json

import numpy as np

songs = np.array([json.loads(line)["song"] for line in open("plays.jsonl")])
counts = np.ones(songs.max() + 1)
np.add.at(counts, songs, 1)
