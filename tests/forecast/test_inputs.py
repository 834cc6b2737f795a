"""Real forecasts from inputs that are not text, against true peaks seen from outside."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from sampling import open_samples
from support import MIB, run_cli, run_exactly

from memguard._forecast.builds import FunctionBuild
from memguard._forecast.trials.environment import Permissions
from memguard._forecast.trials.runner import Runner
from memguard._host.budget import Budget

BUILDS = {
    "streams_groups": """
import sys, pyarrow.parquet as pq
file = pq.ParquetFile(sys.argv[1])
for number in range(file.num_row_groups):
    words = [text.split() for text in file.read_row_group(number)["text"].to_pylist()]
    del words
""",
    "decodes_images": """
import pathlib, sys, numpy, PIL.Image
paths = sorted(pathlib.Path(sys.argv[1]).glob("*/*.png"))
arrays = [numpy.asarray(PIL.Image.open(path), "float32") for path in paths]
""",
}


def forecast_and_truth(forecast_of, tmp_path, name, data):
    script = tmp_path / "build.py"
    script.write_text(BUILDS[name])
    found = forecast_of([sys.executable, script, "{}"], data)
    truth = run_exactly([sys.executable, script, data])
    return found, truth.peak_bytes


@pytest.mark.slow
def test_a_build_that_streams_row_groups_larger_than_any_sample(forecast_of, tmp_path):
    texts = [f"{n} " + "some words " * 20 for n in range(200_000)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", row_group_size=100_000)
    forecast, true_bytes = forecast_and_truth(
        forecast_of, tmp_path, "streams_groups", tmp_path / "a.parquet"
    )
    assert forecast["peak"] == pytest.approx(true_bytes, rel=0.25, abs=20 * MIB)
    assert forecast["high"] > 0.95 * true_bytes


def test_an_image_folder_with_one_giant(forecast_of, tmp_path):
    for number in range(600):
        folder = tmp_path / "images" / f"class{number % 3}"
        folder.mkdir(parents=True, exist_ok=True)
        side = 1500 if number == 400 else 100 + number % 100
        Image.fromarray(np.full((side, side, 3), number % 255, "uint8")).save(
            folder / f"{number}.png"
        )
    forecast, true_bytes = forecast_and_truth(
        forecast_of, tmp_path, "decodes_images", tmp_path / "images"
    )
    assert forecast["peak"] == pytest.approx(true_bytes, rel=0.25)
    assert forecast["high"] > 0.95 * true_bytes


def test_a_dataset_in_memory(tmp_path):
    """One trial, since each would import `datasets` again."""
    import datasets

    samples = open_samples(tmp_path, datasets.Dataset.from_dict({"i": range(1000)}), "10%")
    build = FunctionBuild(lambda rows: b"x" * (rows.num_rows << 20), "build")
    with Runner(build, samples, str(tmp_path), Budget(2000 * MIB, ""), Permissions()) as runner:
        run = runner.run(samples.max_count, {}, timeout_s=120)
    assert (samples.total, samples.unit, run.error) == (1000, "items", None)
    grown_bytes = (run.peak_bytes - run.base_bytes) / run.sample.record_share
    assert grown_bytes == pytest.approx(1000 * MIB, rel=0.1)


def test_the_default_recipe_loads_the_file(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((100_000, 256), "float32"))
    forecast = json.loads(run_cli("estimate", tmp_path / "a.npy", "--json").stdout)
    assert forecast["subject"].startswith("numpy.load")
    assert forecast["peak"] - forecast["baseline"] == pytest.approx(100_000 * 1024, rel=0.25)
