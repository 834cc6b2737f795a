import gzip
import itertools
import os
import subprocess
import sys
import time

import pytest
from support import MIB, TOKENIZER, run_cli, run_python

import memguard


@pytest.fixture(scope="module")
def tokenizer():
    import transformers

    return transformers.AutoTokenizer.from_pretrained(TOKENIZER)


@pytest.fixture
def lines(stdlib_corpus):
    return [*stdlib_corpus.read_text("utf-8").split("\n")[:500], "café </s> 😀", "  padded "]


@pytest.fixture
def build(tmp_path, lines, tokenizer):
    path = tmp_path / "text.txt"
    path.write_text("\n \t\n\n".join(lines), "utf-8")

    def call(using=tokenizer, **options):
        options = {"block_size": 32, "out": tmp_path / "out", **options}
        return memguard.tokenize_file(path, using, **options)

    call.path = path
    return call


def ids(dataset):
    return dataset[:]["input_ids"]


@pytest.mark.parametrize("side", ["left", "right"])
def test_rows_are_the_tokenizers_own(build, lines, tokenizer, side, monkeypatch):
    monkeypatch.setattr(tokenizer, "truncation_side", side)
    total = sum(map(len, tokenizer(lines)["input_ids"]))
    expected = tokenizer(lines, truncation=True, max_length=32)["input_ids"]
    dataset = build()
    assert ids(dataset) == expected
    assert dataset.tokens_dropped == total - sum(map(len, expected))
    assert tokenizer.backend_tokenizer.truncation["max_length"] == 32


def test_packing_fills_every_block(build, lines, tokenizer):
    stream = [*itertools.chain(*tokenizer(lines)["input_ids"])]
    dataset = build(pack=True)
    assert ids(dataset) == [stream[at : at + 32] for at in range(0, len(stream) - 31, 32)]
    assert dataset.tokens_dropped == len(stream) % 32


@pytest.mark.parametrize("name", [TOKENIZER, "google-bert/bert-base-uncased", "google-t5/t5-small"])
def test_a_giant_line_gives_the_same_ids(build, stdlib_corpus, name):
    import tokenizers

    backend = tokenizers.Tokenizer.from_pretrained(name)
    line = " ".join(stdlib_corpus.read_text("utf-8").split())[:600_000] + "語を読む。" * 9000
    build.path.write_text(f"short\n{line}\n{' ' * 300_000}\nend", "utf-8")
    expected = [each.ids for each in backend.encode_batch(["short", line, "end"])]
    assert ids(build(backend, block_size=10**6)) == expected


@pytest.mark.filterwarnings("ignore::memguard.MemguardWarning")
@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "cp1252"])
def test_any_file_that_scan_takes(build, tokenizer, encoding):
    build.path.write_bytes(gzip.compress("café\r\n\r\nnaïve\rend".encode(encoding)))
    assert ids(build()) == tokenizer(["café", "naïve", "end"])["input_ids"]


def test_bad_bytes_are_named_before_any_work(build):
    build.path.write_bytes("naïve café\n".encode() + b"\xff")
    with pytest.raises(memguard.InputError, match=r"line 2.*errors='replace'"):
        build()
    assert len(build(errors="replace")) == 2


def test_finished_output_is_opened_and_other_content_is_never_replaced(build, tmp_path):
    import datasets

    first = ids(build())
    files = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*")}
    assert ids(build()) == ids(datasets.load_from_disk(str(tmp_path / "out"))) == first
    with pytest.raises(memguard.InputError, match="overwrite=True"):
        build(block_size=16)
    assert files == {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*")}
    assert max(map(len, ids(build(block_size=16, overwrite=True)))) == 16
    with pytest.raises(memguard.InputError, match="other files"):
        build(out=tmp_path)


def test_a_damaged_part_is_rebuilt(build, tmp_path):
    first = ids(build())
    os.truncate(next((tmp_path / "out").rglob("*.arrow")), 500)
    assert ids(build()) == first


def test_a_killed_build_is_not_a_dataset_and_resumes(stdlib_corpus, tokenizer, tmp_path):
    import datasets

    out = tmp_path / "out"
    arguments = [
        "tokenize",
        stdlib_corpus,
        "--tokenizer",
        TOKENIZER,
        "--block-size",
        "32",
        "--out",
        out,
    ]
    process = subprocess.Popen([sys.executable, "-m", "memguard", *arguments])
    while not list(out.rglob("part-00000.json")):
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.wait()
    with pytest.raises(FileNotFoundError):
        datasets.load_from_disk(str(out))
    first_part = next(out.rglob("part-00000.arrow"))
    written_at = first_part.stat().st_mtime_ns
    assert run_cli(*arguments).status == 0
    assert first_part.stat().st_mtime_ns == written_at
    lines = stdlib_corpus.read_text("utf-8").split("\n")[:-1]
    expected = tokenizer(lines[::50], truncation=True, max_length=32)["input_ids"]
    assert ids(datasets.load_from_disk(str(out)))[::50] == expected


def test_a_full_disk_loses_nothing_and_memory_stays_small(stdlib_corpus, tmp_path):
    outcome = run_python(
        f"""
        import datasets, psutil, resource, tokenizers
        tok = tokenizers.Tokenizer.from_pretrained({TOKENIZER!r})
        info = psutil.Process().memory_info()
        path = {str(stdlib_corpus)!r}
        def build(size, **more):
            return memguard.tokenize_file(path, tok, block_size=size, out="out", **more)
        count = len(build(8))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
        try: build(128, overwrite=True)
        except OSError as error:
            report(text=str(error), kept=len(datasets.load_from_disk("out")) == count)
        report(imports=info.rss - info.shared)
        """,
        cwd=tmp_path,
        measure=True,
    )
    assert "disk is full" in outcome.facts["text"]
    assert outcome.facts["kept"]
    assert outcome.peak_bytes - outcome.facts["imports"] < 150 * MIB


def test_under_transformers_4_with_a_slow_tokenizer(build, legacy_env, tmp_path):
    run_python(
        f"""
        import transformers
        tok = transformers.AutoTokenizer.from_pretrained({TOKENIZER!r}, use_fast=False)
        lines = [line for line in open("text.txt").read().split("\\n") if line.strip()]
        rows = memguard.tokenize_file("text.txt", tok, block_size=32, out="out")
        assert rows[:]["input_ids"] == tok(lines, truncation=True, max_length=32)["input_ids"]
        """,
        cwd=tmp_path,
        env=legacy_env,
    )
