"""Joins two tables in one query.

Inputs: visits.csv people.csv
"""

import duckdb

frame = duckdb.sql("SELECT * FROM 'visits.csv' JOIN 'people.csv' USING (user)").df()
