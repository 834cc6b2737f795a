"""Runs the scripts in examples/on_disk and examples/unedited, and compares what they wrote."""

import ast
import os
import signal
import sys
from pathlib import Path

import psutil

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
# Each script, with its input's name in make_data.py and its output's.
SCRIPTS = {
    "instruction_tuning": ("instructions", "packed"),
    "embed_corpus": ("corpus", "embeddings"),
    "image_features": ("images", "images"),
    "audio_features": ("audio", "audio"),
}


def used_bytes():
    info = psutil.Process().memory_info()
    return info.rss - info.shared


def load_script(kind, name):
    """Runs its imports and loads its model. Returns a function that runs the rest."""
    path, names = EXAMPLES / kind / f"{name}.py", vars(sys.modules["__main__"])
    body = ast.parse(path.read_text("utf-8")).body
    signs = ("import ", "from_pretrained(", "SentenceTransformer(")
    count = 1 + max(n for n, node in enumerate(body) if any(s in ast.unparse(node) for s in signs))
    exec(compile(ast.Module(body[:count], []), path, "exec"), names)
    return lambda: exec(compile(ast.Module(body[count:], []), path, "exec"), names)


def die_past(share):
    """Have this process killed in the first batch that ends past that share of the records."""
    from memguard._store.schedule import Schedule

    run = Schedule.run

    def fatal_run(self, runner, on_progress, **options):
        def watched(count):
            if count >= share * self._records.total:
                os.kill(os.getpid(), signal.SIGKILL)
            on_progress(count)

        run(self, runner, watched, **options)

    Schedule.run = fatal_run


def have_the_same_rows(name, plain, on_disk):
    """Each is a script's folder `out`. A model's sums vary in their last bits with the batch."""
    import datasets
    import numpy as np

    def values(dataset, column):
        """By way of Arrow, since `datasets` makes an object of each innermost list."""
        array = dataset.data.column(column).combine_chunks()
        while hasattr(array, "flatten"):
            array = array.flatten()
        return array.to_numpy(zero_copy_only=False).reshape(len(dataset), -1)

    output = SCRIPTS[name][1]
    built = datasets.load_from_disk(f"{on_disk}/{output}")
    if output == "embeddings":
        return np.allclose(values(built, "embedding"), np.load(f"{plain}/{output}.npy"), atol=1e-5)
    if output == "packed":
        expected = {"input_ids": values(datasets.load_from_disk(f"{plain}/packed"), "input_ids")}
    else:
        expected = np.load(f"{plain}/{output}.npz")
    return all(
        np.array_equal(values(built, column), array.reshape(len(array), -1))
        for column, array in expected.items()
    )
