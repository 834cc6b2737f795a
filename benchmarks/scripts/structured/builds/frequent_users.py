"""Gives features to the rows of users who have eight, in a table ordered by time.

Inputs: visits.csv
Involves: distinct
"""

import numpy as np
import pandas as pd

visits = pd.read_csv("visits.csv")
kept = visits[visits.groupby("user")["city"].transform("size") >= 8]
features = np.repeat(kept["seconds"].to_numpy()[:, None], 100, axis=1)
