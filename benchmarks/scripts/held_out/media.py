"""Made-up photos and speech, as folders and archives."""

import io
import json
import tarfile

import numpy as np
import soundfile
from PIL import Image
from prose import lengths, texts, zipf


def jpegs(rng, count, median_width):
    """Crops of one textured scene, of heavy-tailed sizes, as JPEG bytes."""
    side = 3000
    blobs = Image.fromarray(rng.integers(30, 220, (100, 100, 3), np.uint8)).resize((side, side))
    scene = Image.fromarray(np.asarray(blobs) + rng.integers(0, 30, (side, side, 1), np.uint8))
    for width in lengths(rng, count, median_width, 0.45, 2200).clip(64).tolist():
        height = int(width * rng.choice([0.56, 0.67, 0.75, 1.0, 1.33]))
        left, top = int(rng.integers(side - width)), int(rng.integers(side - height))
        encoded = io.BytesIO()
        scene.crop((left, top, left + width, top + height)).save(encoded, "JPEG", quality=82)
        yield encoded.getvalue()


def photos(path):
    rng = np.random.default_rng(101)
    for number, jpeg in enumerate(jpegs(rng, 2400, 380)):
        folder = path / f"class_{zipf(rng, 1, 20, 0.8)[0]:02}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"img_{number:05}.jpg").write_bytes(jpeg)


def captions(path):
    rng = np.random.default_rng(102)
    words = texts(rng, lengths(rng, 4000, 11, 0.6)).to_pylist()
    with tarfile.open(path, "w") as archive:
        for number, jpeg in enumerate(jpegs(rng, len(words), 290)):
            facts = json.dumps({"similarity": round(rng.normal(0.31, 0.04), 4)})
            parts = {"jpg": jpeg, "json": facts.encode(), "txt": words[number].encode()}
            for ending, content in parts.items():
                member = tarfile.TarInfo(f"{number:08}.{ending}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def speech(path):
    rng = np.random.default_rng(103)
    rate = 16_000
    for number, samples in enumerate(lengths(rng, 1100, 4.5 * rate, 0.6, 35 * rate)):
        folder = path / f"speaker_{zipf(rng, 1, 30, 0.6)[0]:02}"
        folder.mkdir(parents=True, exist_ok=True)
        phase = np.arange(samples, dtype=np.float32) * (2 * np.pi / rate)
        voice = np.sin(phase * rng.uniform(90, 260)) * np.sin(phase * rng.uniform(1, 3)) ** 2
        noise = rng.random(samples, np.float32) - 0.5
        soundfile.write(folder / f"utt_{number:05}.wav", 0.4 * voice + 0.03 * noise, rate)
