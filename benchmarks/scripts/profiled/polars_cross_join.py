import polars as pl

left = pl.DataFrame({"a": range(5000)})
right = pl.DataFrame({"b": range(4000)})
ballast = b"x" * 60_000_000
pairs = left.join(right, how="cross")  # TOP
print(pairs["a"].sum())
