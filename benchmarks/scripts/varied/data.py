"""Seeded synthetic inputs. MAKERS maps each input's name to a function that writes it."""

import functools
import gzip
import io
import json
import tarfile
import wave

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv
import pyarrow.parquet as pq


@functools.cache
def lexicon(size=300_000):
    rng = np.random.default_rng(0)
    syllables = [c + v for c in "bcdfghjklmnprstvwz" for v in ("a", "e", "i", "o", "u", "er", "an")]
    picks = np.array(syllables)[rng.integers(len(syllables), size=(size, 4))].tolist()
    lengths = np.clip(np.log10(np.arange(size) + 2) * 0.6 + rng.random(size), 1, 4).astype(int)
    return np.array(["".join(p[:n]) for p, n in zip(picks, lengths, strict=True)], dtype=object)


def zipf(rng, size, count, power=1.05):
    """Draw count ranks below size, from a power law."""
    top = (size + 1.0) ** (1 - power)
    ranks = (1 + rng.random(count) * (top - 1)) ** (1 / (1 - power))
    return np.minimum(ranks.astype(np.int64) - 1, size - 1)


def texts(rng, count, median, sigma, longest=20_000, repeated=0.0):
    lengths = np.clip(rng.lognormal(np.log(median), sigma, count), 1, longest).astype(int)
    ends = np.cumsum(lengths).tolist()
    words = lexicon()[zipf(rng, len(lexicon()), ends[-1])].tolist()
    found = [" ".join(words[a:b]) for a, b in zip([0, *ends[:-1]], ends, strict=True)]
    for to, source in rng.integers(count, size=(int(count * repeated), 2)).tolist():
        found[to] = found[source]
    return found


def corpus(path):
    lines = texts(np.random.default_rng(1), 180_000, 20, 0.8, repeated=0.1)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def docs(path):
    rng = np.random.default_rng(2)
    bodies = texts(rng, 60_000, 90, 1.1, repeated=0.15)
    hosts = zipf(rng, 5000, len(bodies)).tolist()
    langs = rng.choice(["en", "de", "fr", "ja"], len(bodies), p=[0.7, 0.15, 0.1, 0.05]).tolist()
    with gzip.open(path, "wt", encoding="utf-8", compresslevel=1) as file:
        for i, (body, host, lang) in enumerate(zip(bodies, hosts, langs, strict=True)):
            text = body + " 東京" if lang == "ja" else body
            row = {"id": i, "url": f"https://site{host}.example/{i}", "lang": lang, "text": text}
            file.write(json.dumps(row, ensure_ascii=False) + "\n")


def events(path):
    rng = np.random.default_rng(3)
    count = 1_200_000
    users = np.sort(zipf(rng, 80_000, count, 0.6))
    seconds = rng.integers(1_700_000_000, 1_707_776_000, count)
    kinds = pa.array(["view", "click", "cart", "purchase"])
    table = {
        "user_id": users,
        "item_id": zipf(rng, 150_000, count, 0.9),
        "ts": seconds[np.lexsort((seconds, users))].astype("datetime64[s]"),
        "event": kinds.take(rng.choice(4, count, p=[0.7, 0.2, 0.07, 0.03])),
        "dwell": rng.lognormal(2, 1, count).round(2),
    }
    pacsv.write_csv(pa.table(table), path)


def items(path):
    rng = np.random.default_rng(4)
    count = 150_000
    table = {
        "item_id": np.arange(count),
        "title": [text.title() for text in texts(rng, count, 8, 0.4)],
        "category": [f"cat_{each}" for each in zipf(rng, 60, count).tolist()],
        "tags": [text.replace(" ", "|") for text in texts(rng, count, 6, 0.7, longest=80)],
        "price": rng.lognormal(3, 1, count).round(2),
    }
    pacsv.write_csv(pa.table(table), path)


def reviews(path):
    rng = np.random.default_rng(5)
    count = 120_000
    table = {
        "review_id": np.arange(count),
        "product": zipf(rng, 20_000, count, 0.8),
        "stars": rng.choice(5, count, p=[0.08, 0.05, 0.1, 0.22, 0.55]) + 1,
        "text": texts(rng, count, 35, 0.9, longest=3000, repeated=0.03),
    }
    pq.write_table(pa.table(table), path, row_group_size=20_000)


def clicks(path):
    rng = np.random.default_rng(6)
    path.mkdir()
    devices = pa.array(["android", "ios", "desktop", "tv"])
    for day, count in enumerate([250, 300, 280, 350, 420, 900, 1100, 400]):
        count *= 1000
        table = {
            "ts": np.sort(rng.integers(0, 86_400, count)) + day * 86_400,
            "user": zipf(rng, 600_000, count, 0.7),
            "ad": zipf(rng, 40_000, count).astype(np.int32),
            "device": devices.take(zipf(rng, 4, count)),
            "bid": rng.gamma(2, 0.4, count).astype(np.float32),
            "score": rng.random(count, dtype=np.float32),
            "clicked": rng.random(count) < 0.04,
        }
        pq.write_table(pa.table(table), path / f"part-{day:05d}.parquet", row_group_size=200_000)


def chats(path):
    rng = np.random.default_rng(7)
    turns = (2 * rng.geometric(0.4, 20_000)).tolist()
    said = iter(texts(rng, sum(turns), 28, 0.9, longest=2500))
    roles = ["user", "assistant"]
    rows = [
        {"id": i, "messages": [{"role": roles[t % 2], "content": next(said)} for t in range(n)]}
        for i, n in enumerate(turns)
    ]
    path.write_text(json.dumps(rows), encoding="utf-8")


def embeddings(path):
    rng = np.random.default_rng(8)
    centres = rng.standard_normal((300, 128), dtype=np.float32)
    noise = rng.standard_normal((160_000, 128), dtype=np.float32)
    np.save(path, centres[zipf(rng, 300, len(noise), 0.5)] + 0.6 * noise)


def sensors(path):
    import h5py

    rng = np.random.default_rng(9)
    count = 1_200_000
    signal = rng.standard_normal((count, 12), dtype=np.float32)
    signal += np.sin(np.arange(count, dtype=np.float32)[:, None] / np.arange(5, 65, 5))
    with h5py.File(path, "w") as file:
        file.create_dataset("signal", data=signal, chunks=(8192, 12))
        file["activity"] = np.repeat(rng.integers(6, size=count // 2000), 2000).astype(np.int8)
        file.attrs["rate"] = 100


def pages(path):
    rng = np.random.default_rng(10)
    paragraphs = np.clip(rng.pareto(1.5, 6000) * 8 + 3, 3, 1500).astype(int).tolist()
    said = iter(texts(rng, sum(paragraphs), 35, 0.6, repeated=0.2))
    with tarfile.open(path, "w") as tar:
        for i, count in enumerate(paragraphs):
            body = "\n".join(f'<p class="body">{next(said)}</p>' for _ in range(count))
            html = f"<html><head><title>Page {i}</title></head><body>{body}</body></html>".encode()
            member = tarfile.TarInfo(f"crawl/{i // 500:02d}/{i:05d}.html")
            member.size = len(html)
            tar.addfile(member, io.BytesIO(html))


def photos(path):
    from PIL import Image

    rng = np.random.default_rng(11)
    coarse = Image.fromarray(rng.integers(256, size=(250, 250, 3), dtype=np.uint8))
    canvas = coarse.resize((2000, 2000), Image.BILINEAR)
    for i, label in enumerate(zipf(rng, 8, 1600, 0.7).tolist()):
        width = int(np.clip(rng.lognormal(5.7, 0.4), 100, 1400))
        height = int(width * rng.uniform(0.6, 1.2))
        x, y = rng.integers(300, size=2).tolist()
        folder = path / f"class_{label}"
        folder.mkdir(parents=True, exist_ok=True)
        canvas.crop((x, y, x + width, y + height)).save(folder / f"{i:05d}.jpg", quality=80)


def speech(path):
    rng = np.random.default_rng(12)
    path.mkdir()
    for i, seconds in enumerate(np.clip(rng.lognormal(1.0, 0.6, 900), 0.5, 25)):
        clock = np.arange(int(seconds * 16_000), dtype=np.float32) / 16_000
        sound = 8000 * np.sin(clock * float(rng.uniform(500, 3000)))
        sound += rng.integers(-900, 900, len(clock), dtype=np.int16)
        with wave.open(str(path / f"spk{i % 30:02d}_{i:04d}.wav"), "wb") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            file.writeframes(sound.astype("<i2").tobytes())


MAKERS = {
    "corpus.txt": corpus,
    "docs.jsonl.gz": docs,
    "events.csv": events,
    "items.csv": items,
    "reviews.parquet": reviews,
    "clicks": clicks,
    "chats.json": chats,
    "embeddings.npy": embeddings,
    "sensors.h5": sensors,
    "pages.tar": pages,
    "photos": photos,
    "speech": speech,
}
