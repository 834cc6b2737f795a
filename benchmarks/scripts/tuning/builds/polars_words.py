"""Explodes reviews into words, and averages their stars.

Inputs: reviews.csv
"""

import polars as pl

frame = pl.read_csv("reviews.csv")
words = frame.select("stars", word=pl.col("text").str.split(" ")).explode("word")
print(words.group_by("word").agg(pl.col("stars").mean()).height)
