"""Makes the seeded inputs of the scripts beside it, in ./data: `python make_data.py [NAME...]`."""

import itertools
import random
import sys
from pathlib import Path

import numpy as np

DATA = Path("data")
SYLLABLES = [start + vowel for start in "bdfghklmnprstvw" for vowel in "aeiou"]
COMMON = "the of and to in is that for it with as was on be by at this have from or".split()  # noqa: SIM905


def sentences(seed, fewest_words, most_words):
    """Endless, with word frequencies as in Zipf's law."""
    randomly = random.Random(seed)
    rare = ["".join(randomly.choices(SYLLABLES, k=randomly.randint(1, 3))) for _ in range(20_000)]
    words = COMMON + rare
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    while True:
        count = randomly.randint(fewest_words, most_words)
        yield " ".join(randomly.choices(words, cum_weights=weights, k=count)).capitalize() + "."


def instructions():
    import pyarrow as pa
    import pyarrow.parquet as pq

    (DATA / "instructions").mkdir(exist_ok=True)
    questions, answers = sentences(0, 5, 30), sentences(1, 20, 140)
    for shard in range(4):
        columns = {
            "instruction": list(itertools.islice(questions, 8000)),
            "response": list(itertools.islice(answers, 8000)),
        }
        path = DATA / "instructions" / f"train-{shard:05}.parquet"
        pq.write_table(pa.table(columns), path, row_group_size=1000)


def corpus():
    lines = itertools.islice(sentences(2, 4, 20), 4000)
    (DATA / "corpus.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def images():
    from PIL import Image

    randomly = np.random.default_rng(3)
    for number in range(1200):
        folder = DATA / "images" / ("cat", "dog", "bird", "fish")[number % 4]
        folder.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(randomly.integers(0, 256, (8, 8, 3), dtype=np.uint8))
        size = tuple(map(int, randomly.integers(120, 320, 2)))
        coarse.resize(size).save(folder / f"{number:05}.jpg")


def audio():
    import soundfile

    randomly, rate = np.random.default_rng(4), 16_000
    for number in range(600):
        folder = DATA / "audio" / f"speaker{number % 6}"
        folder.mkdir(parents=True, exist_ok=True)
        times = np.arange(int(rate * randomly.uniform(0.5, 2))) / rate
        tone = np.sin(2 * np.pi * randomly.uniform(100, 900) * times)
        samples = 0.3 * tone + 0.05 * randomly.standard_normal(len(times))
        soundfile.write(folder / f"{number:05}.wav", samples, rate)


def tables():
    randomly, profiles = random.Random(5), sentences(6, 60, 140)
    with open(DATA / "users.csv", "w", encoding="utf-8") as file:
        file.write("user_id,age,profile\n")
        file.writelines(f"{n},{randomly.randint(18, 90)},{next(profiles)}\n" for n in range(50_000))
    with open(DATA / "events.csv", "w", encoding="utf-8") as file:
        file.write("event_id,user_id,kind,amount\n")
        for n in range(600_000):
            kind = randomly.choice(("view", "click", "purchase"))
            file.write(f"{n},{randomly.randrange(50_000)},{kind},{randomly.random() * 99:.2f}\n")


if __name__ == "__main__":
    makers = {each.__name__: each for each in (instructions, corpus, images, audio, tables)}
    DATA.mkdir(exist_ok=True)
    for name in sys.argv[1:] or makers:
        makers[name]()
