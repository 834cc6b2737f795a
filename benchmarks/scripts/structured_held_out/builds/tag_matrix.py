"""Makes a dense matrix of rows by tags.

Inputs: plays.jsonl
Involves: distinct
"""

import json

import numpy as np

tags = [json.loads(line)["tag"] for line in open("plays.jsonl")]
names, codes = np.unique(tags, return_inverse=True)
matrix = codes[:, None] == np.arange(len(names))
