"""Impressions filtered and given hashed crosses, streamed batch by batch from shards to one file.

Inputs: clicks
Involves: batch
"""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq


def batches(folder):
    for shard in sorted(Path(folder).glob("*.parquet")):
        yield from pq.ParquetFile(shard).iter_batches(batch_size=131_072)


def transform(batch):
    table = pa.Table.from_batches([batch]).filter(pc.field("score") > 0.05)
    cross = pc.binary_join_element_wise(table["device"], table["ad"].cast(pa.string()), "_x_")
    bucket = pc.bit_wise_and(pc.multiply(table["user"], 2654435761), 2**18 - 1)
    return table.append_column("cross", cross).append_column("bucket", bucket)


def main():
    Path("out").mkdir(exist_ok=True)
    writer = None
    for table in map(transform, batches("clicks")):
        if writer is None:
            writer = pq.ParquetWriter("out/clicks.parquet", table.schema, compression="zstd")
        writer.write_table(table)
    writer.close()


if __name__ == "__main__":
    main()
