"""Adds lagged columns to a frame that pandas stored as HDF5.

Inputs: prices.h5
"""

import pandas as pd

prices = pd.read_hdf("prices.h5")
features = pd.concat([prices.shift(lag).add_suffix(f"_{lag}") for lag in range(5)], axis=1)
