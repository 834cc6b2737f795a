import pyarrow.parquet as pq

for _ in range(12):
    for batch in pq.ParquetFile("vectors.parquet").iter_batches(20_000):
        batch.to_pandas()
