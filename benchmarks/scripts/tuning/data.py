"""Seeded inputs for the builds that the growth model was made on."""

import io
import json
import tarfile
import wave
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

SYLLABLES = np.array([start + vowel for start in "bdfghklmnprstvw" for vowel in "aeiou"])


def vocabulary(count=300_000):
    """Frequent words are short."""
    random = np.random.default_rng(0)
    parts = SYLLABLES[random.integers(0, len(SYLLABLES), (count, 4))]
    lengths = 1 + np.minimum(np.log10(np.arange(count) + 1) / 1.3, 3).astype(int)
    return pa.array(["".join(row[:length]) for row, length in zip(parts, lengths, strict=True)])


def zipf(random, count, most, power=1.15):
    return (random.zipf(power, count) - 1) % most


def texts(random, count, mean_words, spread=0.7):
    words = vocabulary()
    lengths = np.maximum(random.lognormal(np.log(mean_words), spread, count), 1).astype(int)
    drawn = words.take(zipf(random, lengths.sum(), len(words), 1.2))
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return pc.binary_join(pa.ListArray.from_arrays(offsets, drawn), " ")


def write_lines(path, lines, copies=1):
    with open(path, "w", encoding="utf-8") as file:
        for copy in range(copies):
            mark = f" c{copy}\n" if copies > 1 else "\n"
            file.write(mark.join(lines) + mark)


def articles(path):
    write_lines(path, texts(np.random.default_rng(1), 160_000, 40).to_pylist())


def sorted_pages(path):
    write_lines(path, sorted(texts(np.random.default_rng(2), 60_000, 70, 1.1).to_pylist(), key=len))


def sentences(path):
    write_lines(path, texts(np.random.default_rng(3), 2500, 10, 0.4).to_pylist())


def crawl(path):
    write_lines(path, texts(np.random.default_rng(4), 40_000, 220).to_pylist(), copies=22)


def review_table(seed, count):
    random = np.random.default_rng(seed)
    body = texts(random, count, 35)
    is_copy = random.random(count) < 0.2
    return pa.table(
        {
            "id": np.arange(count),
            "product": zipf(random, count, 16_000),
            "stars": random.integers(1, 6, count),
            "text": body.take(np.where(is_copy, random.integers(0, count, count), range(count))),
        }
    )


def reviews_jsonl(path):
    write_lines(path, [*map(json.dumps, review_table(5, 250_000).to_pylist())])


def reviews_json(path):
    path.write_text(json.dumps(review_table(6, 200_000).to_pylist()))


def reviews_csv(path):
    pyarrow.csv.write_csv(review_table(7, 400_000), path)


def review_shards(path):
    path.mkdir()
    for shard in range(4):
        pq.write_table(review_table(8 + shard, 60_000), path / f"{shard}.parquet", 5000)


def saved_reviews(path):
    import datasets

    datasets.Dataset(review_table(12, 120_000)).save_to_disk(str(path))


def event_table(seed, count, first=0):
    random = np.random.default_rng(seed)
    kinds = pa.array(["view", "click", "cart", "purchase"])
    return pa.table(
        {
            "time": first + np.arange(count),
            "user": zipf(random, count, 60_000, 1.05),
            "kind": kinds.take(random.integers(0, 4, count)),
            "amount": random.exponential(20, count).round(2),
            "score": random.random(count),
        }
    )


def events_csv(path):
    pyarrow.csv.write_csv(event_table(13, 1_500_000), path)


def users_csv(path):
    profiles = texts(np.random.default_rng(14), 60_000, 25)
    pyarrow.csv.write_csv(pa.table({"user": np.arange(60_000), "profile": profiles}), path)


def events_parquet(path):
    pq.write_table(event_table(15, 5_000_000), path, 250_000)


def large_events_csv(path):
    with pyarrow.csv.CSVWriter(path, event_table(0, 1).schema) as writer:
        for part in range(24):
            writer.write(event_table(100 + part, 1_000_000, part * 1_000_000))


def large_vectors(path):
    vectors = np.lib.format.open_memmap(path, "w+", np.float32, (1_100_000, 256))
    block = np.random.default_rng(16).standard_normal((100_000, 256), np.float32)
    for part in range(11):
        vectors[part * 100_000 : (part + 1) * 100_000] = block + part


def signals(path):
    import h5py

    with h5py.File(path, "w") as file:
        file["signal"] = np.random.default_rng(17).standard_normal((60_000, 400), np.float32)
        file["label"] = np.arange(60_000) % 7


def pictures(seed, count):
    from PIL import Image

    random = np.random.default_rng(seed)
    for _ in range(count):
        coarse = Image.fromarray(random.integers(0, 256, (12, 12, 3), dtype=np.uint8))
        coarse.resize(tuple(map(int, random.integers(100, 300, 2)))).save(
            stored := io.BytesIO(), "JPEG"
        )
        yield stored.getvalue()


def photos(path):
    for number, picture in enumerate(pictures(18, 2400)):
        (folder := Path(path, f"class{number % 4}")).mkdir(parents=True, exist_ok=True)
        (folder / f"{number:05}.jpg").write_bytes(picture)


def photo_archive(path):
    with tarfile.open(path, "w") as archive:
        for number, picture in enumerate(pictures(19, 2400)):
            member = tarfile.TarInfo(f"{number:05}.jpg")
            member.size = len(picture)
            archive.addfile(member, io.BytesIO(picture))


def clips(path):
    random = np.random.default_rng(20)
    path.mkdir()
    for number in range(1200):
        with wave.open(str(path / f"{number:05}.wav"), "wb") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            file.writeframes(random.bytes(2 * int(16_000 * random.lognormal(0, 0.4))))


MAKERS = {
    "articles.txt": articles,
    "sorted_pages.txt": sorted_pages,
    "sentences.txt": sentences,
    "crawl.txt": crawl,
    "reviews.jsonl": reviews_jsonl,
    "reviews.json": reviews_json,
    "reviews.csv": reviews_csv,
    "review_shards": review_shards,
    "saved_reviews": saved_reviews,
    "events.csv": events_csv,
    "users.csv": users_csv,
    "events.parquet": events_parquet,
    "large_events.csv": large_events_csv,
    "large_vectors.npy": large_vectors,
    "signals.h5": signals,
    "photos": photos,
    "photos.tar": photo_archive,
    "clips": clips,
}
