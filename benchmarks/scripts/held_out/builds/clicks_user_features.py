"""Aggregate a click log into one row of features for each user with DuckDB.

Inputs: clicks.csv
Involves: distinct
"""

import os

import duckdb

os.makedirs("out", exist_ok=True)
con = duckdb.connect()
con.execute("""
    CREATE TABLE users AS
    SELECT user_id, count(*) AS views, sum(clicked)::INT AS clicks, avg(dwell_s) AS mean_dwell,
           max(time) - min(time) AS active_s, avg((device = 'desktop')::INT) AS desktop_share
    FROM read_csv('clicks.csv')
    GROUP BY user_id
""")
con.execute("""
    COPY (SELECT *, (clicks + 1) / (views + 20) AS ctr FROM users WHERE views >= 2 ORDER BY user_id)
    TO 'out/users.parquet' (FORMAT parquet)
""")
