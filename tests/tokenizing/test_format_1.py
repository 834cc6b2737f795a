"""Folders that memguard 0.1.0 wrote. format_1/make.py says how."""

import itertools
import shutil

import pytest
from tokenizing.format_1.make import BUILDS, HERE, WordTokenizer, lines, write_inputs

import memguard


@pytest.mark.parametrize("name", BUILDS)
def test_they_open_or_resume(name, tmp_path):
    import datasets

    out, options = shutil.copytree(HERE / name, tmp_path / "out"), BUILDS[name]
    size, rows = options["block_size"], WordTokenizer()(lines())["input_ids"]
    expected = [[*row[: size - 1], row[-1]] for row in rows]
    if "pack" in options:
        stream = [*itertools.chain(*rows)]
        expected = [stream[at : at + size] for at in range(0, len(stream) - size + 1, size)]
    paths, tokenizer = write_inputs(tmp_path), WordTokenizer()
    for _ in range(2):
        dataset = memguard.tokenize_file(paths, tokenizer, out=out, **options)
        assert dataset[:]["input_ids"] == expected
        assert dataset.tokens_dropped == sum(map(len, rows)) - sum(map(len, expected))
    assert datasets.load_from_disk(str(out))[:]["input_ids"] == expected
    redone = [int(word[4:]) for word in tokenizer.seen if word.startswith("line")]
    assert redone == ([*range(redone[0], 120)] if name.startswith("un") else [])
    assert min(redone, default=120) > 80
