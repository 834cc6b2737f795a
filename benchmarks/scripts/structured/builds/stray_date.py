"""Resamples by the minute a table in which one date is of 1970.

Inputs: orders.csv
"""

import pandas as pd

orders = pd.read_csv("orders.csv", parse_dates=["time"])
by_minute = orders.set_index("time")["price"].resample("1min").sum()
