"""Makes a frame of one JSON object that holds a long array for each column.

Inputs: columns.json
"""

import json

import pandas as pd

frame = pd.DataFrame(json.load(open("columns.json"))["train"])
frame["words"] = frame["text"].str.split()
