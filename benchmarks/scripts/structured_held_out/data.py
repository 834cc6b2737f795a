"""Seeded inputs for the held-out builds whose work a random sample of lines would remove."""

import gzip
import json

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


def tagged(line_of):
    return lambda path: write_lines(path, map(line_of, sentences(1, 160_000, 16)))


def tracks(path):
    random = np.random.default_rng(2)
    lengths = random.integers(20, 400, 3500)
    frame = pd.DataFrame(random.random((lengths.sum(), 3)), columns=["x", "y", "speed"])
    frame["track"] = np.repeat(np.arange(len(lengths)), lengths)
    frame["frame"] = np.concatenate([np.arange(length) for length in lengths])
    frame[random.random(len(frame)) > 0.005].to_parquet(path, row_group_size=50_000)


def films(path):
    texts = iter(sentences(3, 700_000, 6))
    with open(path, "w") as file:
        for number in range(350_000):
            lines = "\n".join(next(texts) for _ in range(1 + number % 3 // 2))
            file.write(f"{number + 1}\n00:{number},000 --> 00:{number},900\n{lines}\n\n")


def open_street_map(path):
    random, names = np.random.default_rng(4), sentences(4, 500_000, 2)
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n<osm>\n <bounds minlat="0"/>\n')
        for number, (lat, lon) in enumerate(random.random((500_000, 2)).round(6)):
            file.write(f' <node id="{number}" lat="{lat}" lon="{lon}">\n')
            file.write(f'  <tag k="name" v="{names[number]}"/>\n' * (number % 3) + " </node>\n")
        for number in range(30_000):
            points = "".join(f'  <nd ref="{n}"/>\n' for n in random.integers(0, 500_000, 6))
            file.write(f' <way id="{number}">\n{points} </way>\n')
        file.write("</osm>\n")


def plays(path):
    random = np.random.default_rng(5)
    songs, tags = random.integers(0, 200_000, 300_000), random.zipf(1.55, 300_000)
    songs[211_111] = 55_555_555
    rows = zip(songs.tolist(), tags.tolist(), strict=True)
    write_lines(path, (json.dumps({"song": song, "tag": f"t{tag}"}) for song, tag in rows))


def scan_list(path):
    write_lines(path, (json.dumps({"path": f"scans/{n % 20}/p{n}.jpg"}) for n in range(2000)))


def scans(path):
    from PIL import Image

    random = np.random.default_rng(6)
    for number in range(2000):
        (folder := path / str(number % 20)).mkdir(parents=True, exist_ok=True)
        side = 5000 if number == 1234 else int(random.integers(150, 400))
        coarse = Image.fromarray(random.integers(0, 256, (9, 9, 3), dtype=np.uint8))
        coarse.resize((side, side)).save(folder / f"p{number}.jpg")


def columns(path):
    train = {"label": [n % 5 for n in range(200_000)], "text": sentences(7, 200_000, 22)}
    path.write_text(json.dumps({"version": 2, "train": train}, indent=1))


def trades(path):
    random, count = np.random.default_rng(8), 1_200_000
    frame = pd.DataFrame({"price": random.random(count), "size": random.integers(1, 99, count)})
    frame["venue"] = random.choice([f"venue{n}" for n in range(30)], count)
    frame.to_hdf(path, key="trades", format="table")


def ocean(path):
    import netCDF4

    with netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_OFFSET") as file:
        for name, length in {"time": 4000, "y": 64, "x": 64}.items():
            file.createDimension(name, length)
        for seed, name in enumerate(("salt", "heat")):
            values = np.random.default_rng(seed).random((4000, 64, 64), np.float32)
            file.createVariable(name, "f4", ["time", "y", "x"])[:] = values


MAKERS = {
    "words.txt": tagged(str),
    "tags.txt": tagged(lambda line: " ".join(f"T{len(word)}" for word in line.split())),
    "domains.txt": tagged(lambda line: f"domain{len(line) % 9}"),
    "tracks.parquet": tracks,
    "films.srt": films,
    "map.osm.gz": open_street_map,
    "plays.jsonl": plays,
    "scans.jsonl": scan_list,
    "scans": scans,
    "columns.json": columns,
    "trades.h5": trades,
    "ocean.nc": ocean,
}
