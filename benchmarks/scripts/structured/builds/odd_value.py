"""Reads a table in which one row makes every column text.

Inputs: readings.csv
"""

import pandas as pd

values = pd.read_csv("readings.csv", low_memory=False).to_numpy()
