"""Seeded inputs whose order, alignment, extremes or format a random sample of lines would lose."""

import json
import wave

import numpy as np
import pandas as pd


def sentences(seed, count, median_words, spread=0.5):
    """Words are drawn by a power law."""
    random = np.random.default_rng(seed)
    lengths = np.maximum(random.lognormal(np.log(median_words), spread, count), 1).astype(int)
    return lines_of(random, lengths)


def lines_of(random, lengths):
    ends = np.cumsum(lengths).tolist()
    words = [f"{rank * 37:x}" for rank in (random.zipf(1.2, ends[-1]) % 900_000).tolist()]
    return [" ".join(words[start:end]) for start, end in zip([0, *ends], ends, strict=False)]


def write_lines(path, lines):
    path.write_text("".join(line + "\n" for line in lines), "utf-8")


def translation(seed):
    lengths = np.random.default_rng(0).integers(3, 40, 300_000)
    return lambda path: write_lines(path, lines_of(np.random.default_rng(seed), lengths))


def table(seed, count, **columns):
    """Each column is a function of a generator and the count."""

    def make(path):
        random = np.random.default_rng(seed)
        frame = pd.DataFrame({name: column(random, count) for name, column in columns.items()})
        frame.to_csv(path, index=False)

    return make


def numbered(_, count):
    return np.arange(count)


def below(most):
    return lambda random, count: random.integers(0, most, count)


def prices(random, count):
    return random.lognormal(3, 1, count).round(2)


def minutes(_, count):
    return pd.date_range("2024-01-01", periods=count, freq="min")


def with_one(column, value):
    def make(random, count):
        values = pd.Series(column(random, count), dtype=object)
        values[count * 5 // 8] = value
        return values

    return make


def named(prefix, power, most):
    return lambda random, count: [f"{prefix}{n}" for n in random.zipf(power, count) % most]


def reads(path):
    random = np.random.default_rng(5)
    with open(path, "w") as file:
        for number, length in enumerate(random.integers(60, 150, 200_000)):
            bases = bytes(random.choice(list(b"ACGT"), length).tolist()).decode()
            file.write(f"@read{number}\n{bases}\n+\n{'F' * length}\n")


def articles(path, seed=6, count=300_000):
    with open(path, "w") as file:
        file.write('<?xml version="1.0"?>\n<set>\n  <source>made up</source>\n')
        for number, text in enumerate(sentences(seed, count, 50)):
            file.write(f'  <article id="{number}">\n    <title>{text[:40]}</title>\n')
            file.write(f"    <abstract>{text}</abstract>\n  </article>\n")
        file.write("</set>\n")


def abstracts(path):
    path.mkdir()
    for number in range(12):
        articles(path / f"{number:02}.xml", number, 8000)


def audio(path):
    random = np.random.default_rng(7)
    path.mkdir()
    for number in range(3000):
        with wave.open(str(path / f"c{number:04}.wav"), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            seconds = 2400 if number == 1733 else random.lognormal(0, 0.4)
            file.writeframes(random.bytes(2 * int(8000 * seconds)))


def manuals(count):
    def make(path):
        marks = np.random.default_rng(8).choice(
            ["", "é", "\u2019", "語", "я", "😀"], count, p=shares
        )
        write_lines(path, map(str.__add__, sentences(8, count, 600, 1.3), marks))

    shares = [0.8, 0.05, 0.06, 0.06, 0.028, 0.002]
    return make


def instances(path):
    random = np.random.default_rng(9)
    images = [{"id": n, "file_name": f"{n:012}.jpg"} for n in range(40_000)]
    boxes = [
        {"id": n, "image_id": int(random.integers(40_000)), "bbox": prices(random, 4).tolist()}
        | {"segmentation": [prices(random, random.integers(6, 40)).tolist()]}
        for n in range(250_000)
    ]
    path.write_text(json.dumps({"info": {"year": 2024}, "images": images, "annotations": boxes}))


def price_frame(path):
    values = np.random.default_rng(10).random((600_000, 16))
    pd.DataFrame(values, minutes(None, 600_000)).add_prefix("c").to_hdf(path, key="prices")


def ledger(path):
    frame = pd.DataFrame(np.random.default_rng(13).random((1_500_000, 8))).add_prefix("c")
    frame.assign(desk=frame.index % 40).to_hdf(path, key="ledger", format="table", index=False)


def climate(path):
    import netCDF4

    path.mkdir()
    for month in range(12):
        with netCDF4.Dataset(path / f"{month:02}.nc", "w") as file:
            for name, length in {"time": None, "lat": 48, "lon": 96}.items():
                file.createDimension(name, length)
            file.createVariable("time", "i4", ["time"])[:] = np.arange(480) + 480 * month
            values = np.random.default_rng(month).random((480, 48, 96), np.float32)
            file.createVariable("t2m", "f4", ["time", "lat", "lon"])[:] = values


def counts(path):
    import h5py
    import scipy.sparse

    matrix = scipy.sparse.random(60_000, 1500, 0.08, "csr", np.float32, np.random.default_rng(11))
    with h5py.File(path, "w") as file:
        for name in ("data", "indices", "indptr"):
            file[f"X/{name}"] = getattr(matrix, name)
        file["X"].attrs["shape"] = matrix.shape
        file["cells"] = np.arange(60_000)


def pets(path):
    from PIL import Image

    random = np.random.default_rng(12)
    for number in range(2000):
        (folder := path / f"class{number % 4}").mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 256, (random.integers(30, 60), 40, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")


MAKERS = {
    "train.en": translation(1),
    "train.de": translation(2),
    "features.npy": lambda path: np.save(path, np.ones((200_000, 192), np.float32)),
    "labels.csv": table(3, 200_000, id=numbered, fold=below(5)),
    "meter.csv": table(4, 700_000, time=minutes, load=prices, volts=prices),
    "clicks.csv": table(
        5,
        900_000,
        session=lambda random, count: np.cumsum(random.random(count) < 0.1),
        item=below(50_000),
    ),
    "visits.csv": table(6, 900_000, user=below(90_000), city=below(5000), seconds=prices),
    "people.csv": table(7, 90_000, user=numbered, bio=lambda _, n: sentences(7, n, 20)),
    "cities.csv": table(8, 5000, city=numbered, name=lambda _, n: sentences(8, n, 12)),
    "orders.csv": table(9, 400_000, time=with_one(minutes, pd.Timestamp(0)), price=prices),
    "readings.csv": table(10, 700_000, **{f"c{n}": with_one(prices, "-") for n in range(6)}),
    "manifest.csv": table(
        11, 3000, clip=lambda _, count: [f"c{n:04}" for n in range(count)], speaker=below(50)
    ),
    "shops.csv": table(
        12, 120_000, brand=named("b", 1.35, 10**9), owner=named("o", 1.1, 26_000), price=prices
    ),
    "reads.fastq": reads,
    "abstracts": abstracts,
    "dump.xml": articles,
    "audio": audio,
    "manuals.txt": manuals(9000),
    "long_lines.txt": manuals(1500),
    "instances.json": instances,
    "prices.h5": price_frame,
    "ledger.h5": ledger,
    "news.txt": lambda path: write_lines(path, sentences(14, 40_000, 25, 0.9)),
    "climate": climate,
    "counts.h5": counts,
    "pets": pets,
}
