"""Gives each product a column.

Inputs: reviews.csv
Involves: distinct
"""

import pandas as pd

frame = pd.read_csv("reviews.csv", usecols=["product", "stars"])
best = frame[frame["stars"] == 5]
columns = pd.get_dummies(best["product"])
print(columns.shape)
