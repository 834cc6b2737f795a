"""Parses rows in four workers, which skip those that fail.

Inputs: train.en
"""

from multiprocessing import Pool


def parse(line):
    try:
        words = line.split()
        return [int(word, 16) for word in words], words[5]
    except IndexError:
        return None


if __name__ == "__main__":
    with Pool(4) as pool:
        rows = [row for row in pool.map(parse, open("train.en").readlines()) if row]
