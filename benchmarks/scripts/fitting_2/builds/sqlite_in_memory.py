import sqlite3

db = sqlite3.connect(":memory:")
db.execute("ATTACH 'orders.db' AS disk")
for number in range(6):
    db.execute(f"CREATE TABLE t{number} AS SELECT * FROM disk.orders")
    db.execute(f"CREATE INDEX i{number} ON t{number} (customer)")
