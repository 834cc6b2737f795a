import sqlite3

import pandas as pd

orders = pd.read_sql("SELECT * FROM orders", sqlite3.connect("orders.db"))
orders["words"] = orders["note"].str.split()
totals = orders.groupby("customer")["cents"].transform("sum")
orders.assign(total=totals).sort_values("total").to_csv("/dev/null")
