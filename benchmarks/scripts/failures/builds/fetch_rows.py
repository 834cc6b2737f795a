"""A query's rows are all fetched and turned into dicts."""

import sqlite3

db = sqlite3.connect("orders.db")
db.row_factory = sqlite3.Row
orders = [dict(row) for row in db.execute("SELECT * FROM orders").fetchall()]
print(len(orders), sum(order["cents"] for order in orders))
