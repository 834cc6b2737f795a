"""Pivots a table that pandas stored as HDF5.

Inputs: trades.h5
"""

import pandas as pd

trades = pd.read_hdf("trades.h5", "trades")
trades["value"] = trades["price"] * trades["size"]
wide = pd.get_dummies(trades, columns=["venue"], dtype=float)
