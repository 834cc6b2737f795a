"""Makes a mask of names by names.

Inputs: shops.csv
Involves: distinct
"""

import pandas as pd

codes = pd.factorize(pd.read_csv("shops.csv")["owner"].unique())[0]
mask = codes[:, None] % 7 == codes[None, :] % 7
