"""Makes features in two workers.

Inputs: reviews.jsonl
"""

import json
from multiprocessing import Pool


def features(line):
    row = json.loads(line)
    return {"id": row["id"], "lengths": [len(word) for word in row["text"].split()]}


if __name__ == "__main__":
    with Pool(2) as pool, open("reviews.jsonl") as lines:
        rows = list(pool.imap(features, lines, chunksize=500))
    print(len(rows))
