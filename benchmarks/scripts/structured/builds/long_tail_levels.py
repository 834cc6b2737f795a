"""Gives a column to each level of a column with a long tail.

Inputs: shops.csv
Involves: distinct
"""

import pandas as pd

shops = pd.read_csv("shops.csv")
columns = pd.get_dummies(shops["brand"])
