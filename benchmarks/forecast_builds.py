"""The builds that forecast_accuracy.py forecasts. Each takes the path of a text file.

`python forecast_builds.py NAME PATH` runs one on its own.
"""

import collections
import hashlib
import itertools
import json
import pickle
import re
import sys
import tempfile

TOKENIZER = "FacebookAI/roberta-base"
BUILDS = {}


def grows(shape, *, tuned_on=False):
    """Register a build. The growth model was tuned only on those marked so."""

    def register(build):
        BUILDS[build.__name__] = (shape, tuned_on, build)
        return build

    return register


def lines_of(path):
    with open(path, encoding="utf-8") as file:
        yield from file


def batches_of(items, size):
    items = iter(items)
    while batch := list(itertools.islice(items, size)):
        yield batch


@grows("linear", tuned_on=True)
def read_and_split(path):
    with open(path, encoding="utf-8") as file:
        return file.read().splitlines()


@grows("linear", tuned_on=True)
def word_lists(path):
    return [line.split() for line in lines_of(path)]


@grows("linear", tuned_on=True)
def json_round_trip(path):
    rows = [{"id": number, "text": line} for number, line in enumerate(lines_of(path))]
    return json.loads(json.dumps(rows))


@grows("linear", tuned_on=True)
def pad_to_longest(path):
    import numpy as np

    lengths = [len(line) // 8 for line in lines_of(path)]
    return np.ones((len(lengths), max(lengths)), dtype=np.int8)


@grows("linear", tuned_on=True)
def pandas_column(path):
    import pandas as pd

    frame = pd.DataFrame({"text": list(lines_of(path))})
    frame["lower"] = frame["text"].str.lower()
    return frame.sort_values("lower")


@grows("linear", tuned_on=True)
def roberta(path):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    with open(path, encoding="utf-8") as file:
        lines = [line for line in file.read().splitlines() if line.strip()]
    return tokenizer(lines, truncation=True, max_length=128)


@grows("linear")
def wordpiece_ids(path):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained("google-bert/bert-base-uncased")
    return [tokenizer.encode(line).ids for line in lines_of(path)]


@grows("linear")
def sorted_sentences(path):
    with open(path, encoding="utf-8") as file:
        return sorted(re.split(r"[.;/]", file.read()), key=str.casefold)


@grows("linear")
def word_offsets(path):
    return [[match.span() for match in re.finditer(r"\S{4,}", line)] for line in lines_of(path)]


@grows("linear")
def arrow_words(path):
    import pyarrow as pa
    import pyarrow.compute as pc

    column = pa.array(lines_of(path), pa.large_string())
    return pa.table({"text": column, "words": pc.utf8_split_whitespace(pc.utf8_lower(column))})


@grows("linear", tuned_on=True)
def byte_tensors(path):
    import numpy as np

    return [np.frombuffer(line.encode(), np.uint8).astype(np.int64) for line in lines_of(path)]


@grows("plateau", tuned_on=True)
def stream_batches(path):
    return sum(len([line.split() for line in batch]) for batch in batches_of(lines_of(path), 1000))


@grows("plateau", tuned_on=True)
def stream_to_disk(path):
    with tempfile.TemporaryFile("w") as out:
        for batch in batches_of(lines_of(path), 500):
            out.write(json.dumps([list(map(ord, line)) for line in batch]))


@grows("plateau")
def stream_records(path):
    with tempfile.TemporaryFile() as out:
        for batch in batches_of(lines_of(path), 400):
            pickle.dump([[{"word": word} for word in line.split()] for line in batch], out)


@grows("plateau", tuned_on=True)
def stream_matches(path):
    return sum(
        len([re.findall(r"\w+|\S", line.lower()) for line in batch])
        for batch in batches_of(lines_of(path), 800)
    )


@grows("plateau", tuned_on=True)
def stream_arrays(path):
    import numpy as np

    with tempfile.TemporaryFile() as out:
        for batch in batches_of(lines_of(path), 256):
            np.array(list("".join(batch).encode()), dtype=np.float64).cumsum().tofile(out)


@grows("plateau", tuned_on=True)
def datasets_map(path):
    import datasets
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(TOKENIZER)
    tokenizer.enable_truncation(128)

    def encode(rows):
        return {"ids": [encoding.ids for encoding in tokenizer.encode_batch(rows["text"])]}

    with tempfile.TemporaryDirectory() as cache:
        rows = datasets.Dataset.from_text(path, cache_dir=cache)
        return len(rows.map(encode, batched=True))


@grows("distinct", tuned_on=True)
def word_counts(path):
    return collections.Counter(word for line in lines_of(path) for word in line.split())


@grows("distinct", tuned_on=True)
def word_pairs(path):
    counts = collections.Counter()
    for line in lines_of(path):
        counts.update(itertools.pairwise(line.split()))
    return counts


@grows("distinct")
def vocabulary(path):
    ids = {}
    for line in lines_of(path):
        for word in re.findall(r"\w+", line.lower()):
            ids.setdefault(word, len(ids))
    return ids


@grows("distinct")
def inverted_index(path):
    index = collections.defaultdict(list)
    for number, line in enumerate(lines_of(path)):
        for word in set(line.lower().split()):
            index[word].append(number)
    return index


@grows("distinct", tuned_on=True)
def shingle_hashes(path):
    seen = set()
    for line in lines_of(path):
        words = line.split()
        for start in range(len(words) - 3):
            seen.add(hashlib.md5(" ".join(words[start : start + 4]).encode()).digest())
    return seen


@grows("distinct")
def character_grams(path):
    counts = collections.Counter()
    for line in lines_of(path):
        counts.update(line[start : start + 6] for start in range(0, len(line), 2))
    return counts


def _train(path, model, pre_tokenizer, trainer):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.train([path], trainer)
    return tokenizer


@grows("distinct", tuned_on=True)
def bpe(path):
    from tokenizers import models, pre_tokenizers, trainers

    trainer = trainers.BpeTrainer(vocab_size=30_000, show_progress=False)
    return _train(path, models.BPE(), pre_tokenizers.Whitespace(), trainer)


@grows("distinct")
def byte_level_bpe(path):
    from tokenizers import models, pre_tokenizers, trainers

    trainer = trainers.BpeTrainer(vocab_size=8000, show_progress=False)
    return _train(path, models.BPE(), pre_tokenizers.ByteLevel(), trainer)


@grows("square", tuned_on=True)
def pairwise(path):
    import numpy as np

    with open(path, "rb") as file:
        pages = iter(lambda: file.read(2048), b"")
        spaces = np.array([page.count(b" ") for page in pages], dtype=np.float32)
    return np.subtract.outer(spaces, spaces)


@grows("square", tuned_on=True)
def self_join(path):
    import pandas as pd

    words = (word for line in lines_of(path) for word in line.split())
    keys = [sum(word.encode()) % 10 for word in itertools.islice(words, 0, None, 400)]
    frame = pd.DataFrame({"key": keys, "row": range(len(keys))})
    return frame.merge(frame, on="key")


@grows("square")
def similarities(path):
    import numpy as np

    with open(path, "rb") as file:
        pages = iter(lambda: file.read(3000), b"")
        counts = [np.bincount(np.frombuffer(page, np.uint8) % 32, minlength=32) for page in pages]
    vectors = np.array(counts, dtype=np.float64)
    return vectors @ vectors.T


if __name__ == "__main__":
    result = BUILDS[sys.argv[1]][2](sys.argv[2])
