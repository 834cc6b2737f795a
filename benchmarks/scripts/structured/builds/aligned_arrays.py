"""Joins an array of features to a table of labels, by position.

Inputs: features.npy labels.csv
"""

import numpy as np
import pandas as pd

features, labels = np.load("features.npy"), pd.read_csv("labels.csv")
train = features[(labels["fold"] > 0).to_numpy()].astype(np.float64)
train -= train.mean(0)
