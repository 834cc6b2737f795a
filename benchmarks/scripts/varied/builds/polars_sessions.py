"""Sessions of events as lists of items, cut at gaps of a day, with eager polars.

Inputs: events.csv
Involves: distinct
"""

from pathlib import Path

import polars as pl


def sessionize(events):
    gap = pl.col("ts").diff().over("user_id").dt.total_hours().fill_null(999)
    return (
        events.sort("user_id", "ts")
        .with_columns(new=gap > 24)
        .with_columns(session=pl.col("new").cum_sum())
    )


def main():
    Path("out").mkdir(exist_ok=True)
    events = sessionize(pl.read_csv("events.csv", try_parse_dates=True))
    sessions = events.group_by("session", maintain_order=True).agg(
        pl.col("user_id").first(),
        pl.col("item_id").alias("items"),
        pl.col("event").alias("events"),
        pl.col("dwell").sum(),
    )
    sessions = sessions.filter(pl.col("items").list.len() >= 2).with_columns(
        target=pl.col("items").list.last(), path=pl.col("events").list.join(">")
    )
    sessions.write_parquet("out/sessions.parquet")


if __name__ == "__main__":
    main()
