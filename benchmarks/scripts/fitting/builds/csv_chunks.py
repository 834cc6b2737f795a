import pandas as pd

for _ in range(4):
    for chunk in pd.read_csv("reviews.txt", sep=" ", header=None, chunksize=50_000):
        chunk[0].value_counts()
