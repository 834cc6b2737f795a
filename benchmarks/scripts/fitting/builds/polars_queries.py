import polars as pl

for count in range(2, 14):
    table = pl.select(n=pl.int_range(8_000_000))
    table.group_by(pl.col("n") % 1000**2 // count).len().sort("n")
