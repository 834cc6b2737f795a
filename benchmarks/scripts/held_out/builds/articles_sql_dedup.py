"""Keep the earliest copy of each article with DuckDB, and cap each site's share.

Inputs: articles
"""

import os

import duckdb

os.makedirs("out", exist_ok=True)
con = duckdb.connect()
con.execute("""
    CREATE TABLE unique_articles AS
    SELECT * FROM read_parquet('articles/*.parquet')
    WHERE length(text) >= 400
    QUALIFY row_number() OVER (PARTITION BY md5(lower(text)) ORDER BY year, id) = 1
""")
con.execute("""
    COPY (
        SELECT id, site, year, text FROM unique_articles
        QUALIFY row_number() OVER (PARTITION BY site ORDER BY hash(id)) <= 2000
    ) TO 'out/articles.parquet' (FORMAT parquet, COMPRESSION zstd)
""")
