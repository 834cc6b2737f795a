"""The seeded inputs of the held-out builds. `MAKERS` maps each name to its writer."""

import gzip
import json
import zipfile

import h5py
import media
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from prose import grouped, lengths, texts, with_repeats, zipf

NEW_YEAR_S = 1_704_067_200
PRODUCTS = 150_000


def labels(prefix, numbers):
    return prefix + pl.Series(numbers).cast(pl.String)


def crawl(path):
    """Web pages, over 1 GiB."""
    rng = np.random.default_rng(1)
    with path.open("wb") as file:
        while file.tell() < 1.05 * 2**30:
            parts = []
            for language, pages in {"en": 5600, "fr": 1000, "ru": 800, "zh": 600}.items():
                counts = lengths(rng, pages, 330, 1.1)
                text = texts(rng, counts, language, newlines=True, emoji=True)
                site = labels("https://site", zipf(rng, pages, 200_000))
                columns = {
                    "url": site + labels(".example/p/", rng.integers(10**9, size=pages)),
                    "lang": language,
                    "score": rng.beta(4, 3, pages).round(3),
                    "text": text.take(with_repeats(rng, pages, 0.1)),
                }
                parts.append(pl.DataFrame(columns))
            block = pl.concat(parts)
            block[rng.permutation(len(block))].write_ndjson(file)


def clicks(path):
    """An advertising log in order of time, over 1 GiB."""
    rng = np.random.default_rng(2)
    rows, now = 500_000, NEW_YEAR_S
    devices = pl.Series(["android", "iphone", "desktop", "tablet", "tv"])
    with path.open("wb") as file:
        while file.tell() < 1.05 * 2**30:
            item = zipf(rng, rows, 400_000)
            columns = {
                "time": now + np.sort(rng.integers(86_400, size=rows)),
                "user_id": zipf(rng, rows, 3_000_000, 0.7) * 7919 % 100_000_007,
                "item_id": item,
                "device": devices.gather(zipf(rng, rows, 5, 1.5, 1)),
                "page": labels("https://shop.example/catalog/", item % 300) + labels("/i/", item),
                "campaign": labels("spring-display-", zipf(rng, rows, 4000)),
                "dwell_s": rng.lognormal(2, 1.2, rows).round(2),
                "clicked": (rng.random(rows) < 0.06).astype(np.int8),
            }
            pl.DataFrame(columns).write_csv(file, include_header=now == NEW_YEAR_S)
            now += 86_400


def embeddings(path):
    """Clustered vectors, over 1 GiB."""
    rng = np.random.default_rng(3)
    rows, block, width = 720_000, 20_000, 384
    centres = rng.standard_normal((500, width), np.float32)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(rows // block):
            noise = rng.random((block, width), np.float32) * 2 - 1
            (centres[zipf(rng, block, 500, 0.7)] + noise).tofile(file)


def sentences(path):
    rng = np.random.default_rng(4)
    lines = texts(rng, lengths(rng, 270_000, 19, 0.65))
    lines = lines.take(with_repeats(rng, len(lines), 0.05)).to_pylist()
    path.write_text("\n".join(lines) + "\n", "utf-8")


def wiki(path):
    """One language after another, with a blank line after each article."""
    rng = np.random.default_rng(5)
    with path.open("w", encoding="utf-8") as file:
        for language, count in {"en": 17_000, "fr": 5000, "ru": 4000, "zh": 3000}.items():
            articles = texts(rng, lengths(rng, count, 280, 1.1), language, newlines=True)
            file.writelines(article + "\n\n" for article in articles.to_pylist())


def parallel(path):
    rng = np.random.default_rng(6)
    counts = lengths(rng, 480_000, 17, 0.7)
    translated = (counts * rng.lognormal(0.05, 0.3, len(counts))).astype(np.int64).clip(1)
    pairs = pl.DataFrame({"en": texts(rng, counts), "fr": texts(rng, translated, "fr")})
    pairs[with_repeats(rng, len(pairs), 0.2)].write_csv(path, separator="\t")


def reviews(path):
    rng = np.random.default_rng(7)
    rows = 260_000
    text = texts(rng, lengths(rng, rows, 38, 0.95), newlines=True, emoji=True)
    columns = {
        "review_id": np.arange(rows),
        "product_id": labels("P", zipf(rng, rows, PRODUCTS, 0.9)),
        "user_id": labels("U", zipf(rng, rows, 400_000, 0.6)),
        "stars": rng.choice([1, 2, 3, 4, 5], rows, p=[0.1, 0.06, 0.1, 0.22, 0.52]),
        "summary": texts(rng, lengths(rng, rows, 4, 0.5)),
        "text": text.take(with_repeats(rng, rows, 0.04)),
    }
    pl.DataFrame(columns).write_csv(path)


def products(path):
    rng = np.random.default_rng(8)
    columns = {
        "product_id": labels("P", rng.permutation(PRODUCTS)),
        "category": labels("category_", zipf(rng, PRODUCTS, 40)),
        "price": rng.lognormal(3, 1, PRODUCTS).round(2),
        "title": texts(rng, lengths(rng, PRODUCTS, 8, 0.4)),
        "description": texts(rng, lengths(rng, PRODUCTS, 30, 0.8)),
    }
    pl.DataFrame(columns).write_csv(path)


def chats(path):
    rng = np.random.default_rng(9)
    turns = 2 * rng.geometric(0.45, 16_500)
    answers = np.arange(turns.sum()) % 2
    counts = lengths(rng, len(answers), 16, 1.0) * (1 + 4 * answers)
    messages = pa.StructArray.from_arrays(
        [pa.array(["user", "assistant"]).take(answers), texts(rng, counts, newlines=True)],
        ["role", "content"],
    )
    columns = {"id": labels("chat-", np.arange(len(turns))), "messages": grouped(messages, turns)}
    pl.DataFrame(columns).write_ndjson(path)


def instructions(path):
    """Three sources one after another, each with longer answers than the last."""
    rng = np.random.default_rng(10)
    items = []
    for source, rows, median in [("quiz", 70_000, 12), ("howto", 45_000, 90), ("essay", 9000, 420)]:
        asked = texts(rng, lengths(rng, rows, 14, 0.6)).take(with_repeats(rng, rows, 0.08))
        given = texts(rng, lengths(rng, rows, 30, 0.9) * (rng.random(rows) < 0.4))
        answer = texts(rng, lengths(rng, rows, median, 0.7), newlines=True, emoji=True)
        columns = {"source": source, "instruction": asked, "input": given, "output": answer}
        items += pl.DataFrame(columns).to_dicts()
    path.write_text(json.dumps(items, indent=2, ensure_ascii=False), "utf-8")


def forum(path):
    """Comments in order of thread."""
    rng = np.random.default_rng(11)
    rows = 420_000
    columns = {
        "thread": labels("t", np.sort(zipf(rng, rows, 90_000, 0.7, 30)) * 7919 % 1_000_003),
        "author": labels("user", zipf(rng, rows, 120_000, 0.9)),
        "votes": lengths(rng, rows, 3, 1.4) - 2,
        "body": texts(rng, lengths(rng, rows, 24, 1.0), newlines=True, emoji=True),
    }
    lines = pl.DataFrame(columns).write_ndjson().encode()
    path.write_bytes(gzip.compress(lines, 1, mtime=0))


def papers(path):
    rng = np.random.default_rng(12)
    rows = 3000
    columns = {
        "paper_id": np.arange(rows),
        "title": texts(rng, lengths(rng, rows, 9, 0.4)),
        "body": texts(rng, lengths(rng, rows, 3200, 0.6), newlines=True),
    }
    pq.write_table(pa.table(columns), path, row_group_size=500)


def ratings(path):
    """In order of user, with a few very active users and very popular items."""
    rng = np.random.default_rng(13)
    counts = lengths(rng, 110_000, 32, 1.15, 8000)
    rows = counts.sum()
    columns = {
        "user_id": np.repeat(np.arange(len(counts)), counts),
        "item_id": zipf(rng, rows, 60_000, 1.2, 40),
        "rating": (rng.binomial(9, 0.68, rows) + 1).astype(np.float32) / 2,
        "time": NEW_YEAR_S + rng.integers(30_000_000, size=rows),
    }
    pq.write_table(pa.table(columns), path)


def articles(path):
    """Parquet shards of uneven size."""
    rng = np.random.default_rng(14)
    path.mkdir()
    first = 0
    for shard, rows in enumerate(lengths(rng, 12, 7000, 0.4)):
        text = texts(rng, lengths(rng, rows, 340, 0.9), newlines=True)
        columns = {
            "id": first + np.arange(rows),
            "site": labels("news", zipf(rng, rows, 3000)).to_list(),
            "year": rng.integers(2015, 2025, rows),
            "text": text.take(with_repeats(rng, rows, 0.12)),
        }
        name = f"train-{shard:05}-of-00012.parquet"
        pq.write_table(pa.table(columns), path / name, row_group_size=2000)
        first += rows


def topics(path):
    from datasets import Dataset

    rng = np.random.default_rng(15)
    rows = 100_000
    columns = {"text": texts(rng, lengths(rng, rows, 48, 0.7)), "label": zipf(rng, rows, 14, 0.7)}
    Dataset(pa.table(columns), fingerprint="topics").save_to_disk(str(path))


def loans(path):
    rng = np.random.default_rng(16)
    rows = 600_000
    columns = {}
    for number in range(14):
        values = rng.lognormal(number % 5, 0.9, rows).round(2)
        values[rng.random(rows) < 0.01 * number] = np.nan
        columns[f"amount_{number}"] = pl.Series(values, nan_to_null=True)
    for name, kinds in {"grade": 7, "state": 50, "purpose": 14, "home": 4}.items():
        columns[name] = labels(f"{name}_", zipf(rng, rows, kinds))
    columns["defaulted"] = (rng.random(rows) < 0.12).astype(np.int8)
    pl.DataFrame(columns).write_csv(path)


def sensors(path):
    rng = np.random.default_rng(17)
    rows = 3_000_000
    with h5py.File(path, "w") as file:
        signals = rng.standard_normal((rows, 12), np.float32).cumsum(0)
        file.create_dataset("signals", data=signals, chunks=(8192, 12), track_times=False)
        activity = np.repeat(zipf(rng, rows // 1500, 8), 1500).astype(np.int8)
        file.create_dataset("activity", data=activity, track_times=False)


def books(path):
    rng = np.random.default_rng(18)
    with zipfile.ZipFile(path, "w") as archive:
        for number, count in enumerate(lengths(rng, 420, 30_000, 0.9, 600_000)):
            language = str(rng.choice(["en", "fr"], p=[0.85, 0.15]))
            book = texts(rng, np.array([count]), language, newlines=True)[0].as_py()
            member = zipfile.ZipInfo(f"books/{number:05}.txt")
            archive.writestr(member, book, zipfile.ZIP_DEFLATED, 1)


MAKERS = {
    "crawl.jsonl": crawl,
    "clicks.csv": clicks,
    "embeddings.npy": embeddings,
    "sentences.txt": sentences,
    "wiki.txt": wiki,
    "parallel.tsv": parallel,
    "reviews.csv": reviews,
    "products.csv": products,
    "chats.jsonl": chats,
    "instructions.json": instructions,
    "forum.jsonl.gz": forum,
    "papers.parquet": papers,
    "ratings.parquet": ratings,
    "articles": articles,
    "topics": topics,
    "loans.csv": loans,
    "sensors.h5": sensors,
    "books.zip": books,
    "photos": media.photos,
    "captions.tar": media.captions,
    "speech": media.speech,
}
