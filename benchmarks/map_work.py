"""The kinds of work in map_to_disk.py, each as memguard and as `datasets` would be given it."""

import csv
import functools
import json
import os
from collections.abc import Callable
from typing import NamedTuple

import datasets
import numpy as np
from common import support

import memguard
import memguard._store.mapping  # imports are not timed, on either side
import memguard._store.tokenizing.build

BLOCK_SIZE = 128
tokenizer = None  # a global, as in a user's script, so that both sides hash it


def load_tokenizer():
    import transformers

    global tokenizer
    tokenizer = tokenizer or transformers.AutoTokenizer.from_pretrained(support.TOKENIZER)


def tokens(lines):
    return dict(tokenizer(lines, truncation=True, max_length=BLOCK_SIZE))


def ids(lines):
    """The rows of `tokenize_file`."""
    options = {"truncation": True, "max_length": BLOCK_SIZE, "return_attention_mask": False}
    return dict(tokenizer([line for line in lines if line.strip()], **options))


def words(lines):
    return {"words": [line.lower().split() for line in lines]}


def vectors(lines):
    return {"vector": [np.full(768, len(line), "float32") for line in lines]}


def pictures(lines):
    return {"pixels": [np.full((64, 64, 3), len(line), "float32") for line in lines]}


def cleaned(lines):
    texts = [" ".join(line.lower().split()) for line in lines]
    return {"text": texts, "length": [len(text) for text in texts]}


class Work(NamedTuple):
    function: Callable  # of a list of texts
    form: str  # of the input: "text", "jsonl", "csv", or a "dataset" that is open already
    size_mib: float  # the smaller of its two inputs


TIMED = {
    "tokens": Work(tokens, "text", 2),
    "words": Work(words, "text", 10),
    "vectors": Work(vectors, "text", 5),
    "jsonl": Work(cleaned, "jsonl", 10),
    "csv": Work(cleaned, "csv", 10),
    "dataset": Work(cleaned, "dataset", 10),
}


def input_of(form, text_path):
    """The lines of that file in this form."""
    if form == "text":
        return str(text_path)
    lines, path = text_path.read_text("utf-8").split("\n")[:-1], f"{text_path}.{form}"
    if form == "dataset":
        datasets.Dataset.from_dict({"id": range(len(lines)), "text": lines}).save_to_disk(path)
        return datasets.load_from_disk(path)
    with open(path, "w", encoding="utf-8", newline="") as file:
        if form == "csv":  # with no empty text, which `datasets` would read as None
            rows = ((n, f"> {line}", len(line) / 7) for n, line in enumerate(lines))
            csv.writer(file).writerows([("id", "text", "score"), *rows])
        else:
            file.writelines(json.dumps({"id": n, "text": t}) + "\n" for n, t in enumerate(lines))
    return path


def _on_text_field(function, rows):
    return function([row["text"] for row in rows])


def by_memguard(work, data, out, workers=None):
    function = work.function
    if work.form != "text":
        function = functools.partial(_on_text_field, function)
    return memguard.map_to_disk(function, data, out=out, workers=workers, progress=False)


def by_datasets(work, data, out, workers=None):
    """At its defaults. It is handed only the column that the function reads, and keeps no other."""
    if work.form != "dataset":
        read = getattr(datasets.Dataset, f"from_{work.form.replace('jsonl', 'json')}")
        data = read(data, cache_dir=out)
    options = {"input_columns": "text", "remove_columns": data.column_names, "num_proc": workers}
    cache = os.path.join(out, "rows.arrow")
    return data.map(work.function, batched=True, cache_file_name=cache, **options)


def by_the_function_alone(work, text_path, _out):
    """On lines of text in batches of 1,000, with its results dropped. Returns a range of rows."""
    lines = text_path.read_text("utf-8").split("\n")[:-1]
    for start in range(0, len(lines), 1000):
        work.function(lines[start : start + 1000])
    return range(len(lines))


def by_tokenize_file(path, out):
    return memguard.tokenize_file(path, tokenizer, block_size=BLOCK_SIZE, out=out, progress=False)


def by_the_tokenizer_alone(path, _out):
    """Its quickest call, on all cores, with the ids read and dropped. Returns a range of rows."""
    with open(path, encoding="utf-8") as file:
        lines = [line.rstrip("\n") for line in file if line.strip()]
    for start in range(0, len(lines), 1000):
        for encoding in tokenizer.backend_tokenizer.encode_batch_fast(lines[start : start + 1000]):
            _ = encoding.ids
    return range(len(lines))


datasets.disable_progress_bars()
