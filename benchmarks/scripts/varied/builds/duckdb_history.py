"""Point-in-time history features of each impression, with DuckDB's window functions.

Inputs: clicks
"""

import os

import duckdb

FEATURES = """
CREATE TABLE features AS
SELECT *,
       row_number() OVER w AS nth,
       ts - lag(ts) OVER w AS since_last,
       lag(clicked) OVER w AS clicked_last
FROM read_parquet('clicks/*.parquet')
WHERE device <> 'tv'
WINDOW w AS (PARTITION BY "user" ORDER BY ts)
"""

os.makedirs("out", exist_ok=True)
con = duckdb.connect()
con.execute(FEATURES)
con.execute("COPY (FROM features WHERE ts < 7 * 86400) TO 'out/train.parquet'")
test = con.sql("FROM features WHERE ts >= 7 * 86400").df()
test.to_parquet("out/test.parquet")
