import polars as pl

base = pl.select(n=pl.int_range(8_000_000))
wide = base.with_columns((pl.col("n") * k).alias(f"times {k}") for k in range(2, 7))  # TOP
narrow = base.select(pl.col("n") + 1)
print(wide.width, narrow.width)
