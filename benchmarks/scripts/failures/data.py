"""Writes the inputs of the failing and the fitting jobs into the working folder."""

import json
import sqlite3

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

rng = np.random.default_rng(0)
words = [f"w{number:x}" for number in range(50_000)]
with open("reviews.txt", "w") as file:
    for _ in range(250):
        for row in (50_000 * rng.random((1000, 40)) ** 3).astype(int).tolist():
            file.write(" ".join(words[at] for at in row) + "\n")
with open("tweets.json", "w") as file:
    tweets = (
        {"id": n, "text": f"tweet {n} " * 9, "entities": {"tags": words[n % 99 : n % 99 + n % 5]}}
        for n in range(600_000)
    )
    file.write("[" + ",".join(map(json.dumps, tweets)) + "]")
with open("posts.xml", "w") as file:
    rows = (f'<row Id="{n}" Score="{n % 50}" Body="post {n}"/>\n' for n in range(250_000))
    file.writelines(["<posts>\n", *rows, "</posts>"])
with sqlite3.connect("orders.db") as db:
    db.execute("CREATE TABLE orders (id, customer, cents, note)")
    orders = ((n, f"customer {n % 9999}", n % 5000, f"note {n}") for n in range(900_000))
    db.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", orders)
values = rng.integers(0, 9, 60_000 * 384).astype("f4")
vectors = pa.FixedSizeListArray.from_arrays(values, 384)
pq.write_table(pa.table({"vector": vectors}), "vectors.parquet", row_group_size=5000)
