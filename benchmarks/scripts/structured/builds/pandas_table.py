"""Adds columns to a table that pandas stored as HDF5.

Inputs: ledger.h5
"""

import pandas as pd

ledger = pd.read_hdf("ledger.h5")
ledger["change"] = ledger["c0"].diff()
ledger = ledger.sort_values("c1")
