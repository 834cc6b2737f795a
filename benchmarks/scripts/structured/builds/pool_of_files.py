"""Gives each file to one of two workers, which return little.

Inputs: abstracts
"""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def count_words(path):
    return len([word.upper() for word in path.read_text().split()])


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        total = sum(pool.map(count_words, sorted(Path("abstracts").iterdir())))
