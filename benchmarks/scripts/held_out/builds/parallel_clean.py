"""Filter sentence pairs by length, drop repeated pairs and split them for translation.

Inputs: parallel.tsv
"""

import os

import pandas as pd
from sklearn.model_selection import train_test_split

os.makedirs("out", exist_ok=True)
df = pd.read_csv("parallel.tsv", sep="\t").dropna()
for lang in ["en", "fr"]:
    df[lang] = df[lang].str.strip()
    df[f"{lang}_words"] = df[lang].apply(lambda s: len(s.split()))
ratio = df["en_words"] / df["fr_words"]
df = df[ratio.between(0.5, 2) & df["en_words"].between(3, 100)]
df = df.drop_duplicates(["en", "fr"])

train, valid = train_test_split(df, test_size=0.02, random_state=0)
for name, part in [("train", train), ("valid", valid)]:
    for lang in ["en", "fr"]:
        with open(f"out/{name}.{lang}", "w", encoding="utf-8") as f:
            f.write("\n".join(part[lang]) + "\n")
