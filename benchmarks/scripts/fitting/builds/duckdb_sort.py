import duckdb

db = duckdb.connect(config={"memory_limit": "500MB", "threads": 1})
db.execute("COPY (SELECT md5(range::TEXT) AS key FROM range(9000000) ORDER BY key) TO '/dev/null'")
