"""Prints the lines that two workers accept, and keeps a digest of each.

Inputs: train.en
"""

import hashlib
from multiprocessing import Pool


def checked(line):
    try:
        if line.count(" ") < 3:
            raise ValueError(line)
    except ValueError:
        return None
    return hashlib.sha512(line.encode()).hexdigest(), line


if __name__ == "__main__":
    digests = []
    with Pool(2) as pool, open("train.en") as lines:
        for digest, line in filter(None, pool.imap_unordered(checked, lines, 500)):
            digests.append(digest)
            print(line, end="")
