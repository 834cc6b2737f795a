"""Streams lines through three workers, and keeps their results.

Inputs: train.de
"""

from multiprocessing import Pool


def split(line):
    return line.split()


if __name__ == "__main__":
    with Pool(3) as pool, open("train.de") as lines:
        rows = list(pool.imap(split, lines, chunksize=200))
