"""Text is split and exploded into one row for each word."""

import pandas as pd

with open("reviews.txt") as file:
    reviews = pd.DataFrame({"text": [next(file) for _ in range(100_000)]})
words = reviews["text"].str.split().explode()
print(len(words), words.str.len().sum())
