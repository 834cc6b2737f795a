"""Small forms of examples/on_disk. benchmarks/map_to_disk.py measures them at full size."""

import itertools
import runpy

import on_disk
import pytest
from support import ROOT, run_python

# The libraries and the model are loaded once, and each run that is killed is a fork.
CODE = """
import functools, gc, os, pathlib, traceback, on_disk, memguard._store.mapping
from memguard._store import schedule
schedule._SHORTEST_PART_S = schedule._LONGEST_PART_S = 0
memguard._store.checked_build.CHECKED_RECORDS = (2,)
# Or one step of batches could pass the kill before a second part is saved.
memguard._store.mapper._STEP_S = 0
memguard.map_to_disk = functools.partial(memguard.map_to_disk, max_items=4)
def parts():
    return {(p, p.stat().st_mtime_ns) for p in pathlib.Path("out").rglob("part-*.arrow")}
for name, (_, output) in on_disk.SCRIPTS.items():
    rest = on_disk.load_script("on_disk", name)
    gc.freeze()
    for share in (0.1, 0.5, 0.9) if output in ("images", "packed") else (0.5,):
        if not (pid := os.fork()):
            try: on_disk.die_past(share), rest()
            except BaseException: traceback.print_exc()
            os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -9
    kept = parts()
    rest()
    assert len(kept) >= 2, name
    assert kept <= parts() or output == "packed", name
    os.rename("out", name)
    on_disk.load_script("unedited", name)()
    assert on_disk.have_the_same_rows(name, "out", name), name
    os.rename("out", f"{name}.plain")
"""


def make_small_data(data):
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    import soundfile
    from PIL import Image

    sentences = runpy.run_path(on_disk.EXAMPLES / "unedited" / "make_data.py")["sentences"]
    texts, randomly = [*itertools.islice(sentences(0, 5, 60), 200)], np.random.default_rng(0)
    for folder in ("instructions", "images/cat", "images/dog", "audio/a", "audio/b"):
        (data / folder).mkdir(parents=True)
    (data / "corpus.txt").write_text("\n".join(texts[:30]))
    table = pa.table({"instruction": texts, "response": texts[::-1]})
    for shard in range(2):
        pq.write_table(table.slice(100 * shard, 100), data / "instructions" / f"{shard}.parquet")
    for n in range(30):
        pixels = randomly.integers(0, 256, (20 + n, 30, 3), dtype="uint8")
        Image.fromarray(pixels).save(data / "images" / ("cat", "dog")[n % 2] / f"{n}.jpg")
        sound = randomly.uniform(-1, 1, 800 + 50 * n)
        soundfile.write(data / "audio" / "ab"[n % 2] / f"{n}.wav", sound, 16_000)


@pytest.mark.slow
def test_killed_on_the_way_they_give_the_rows_of_the_plain_scripts(tmp_path):
    make_small_data(tmp_path / "data")
    env = {"PYTHONPATH": ROOT / "tests", "HF_DATASETS_CACHE": str(tmp_path / "cache")}
    run_python(CODE, cwd=tmp_path, env={**env, "OMP_NUM_THREADS": "1"}, timeout_s=280)
