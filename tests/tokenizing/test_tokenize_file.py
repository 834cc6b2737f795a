import gzip
import itertools
import json
import os
import random

import pytest
from support import MIB, ROOT, TOKENIZER, run_cli, run_python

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


RUNS = ["-" * 70_001, "1234567" * 10_000, "a " + "ha" * 35_000 + " b", "語を読む。" * 14_000]


@pytest.mark.parametrize(
    ("name", "prose_chars"),
    [
        (TOKENIZER, 600_000),  # such a line is read in pieces too
        ("google-bert/bert-base-uncased", 70_000),
        ("google-t5/t5-small", 70_000),
        pytest.param("FacebookAI/xlm-roberta-base", 70_000, marks=pytest.mark.slow),
    ],
)
def test_a_giant_line_gives_the_same_ids(build, stdlib_corpus, name, prose_chars):
    import tokenizers

    backend = tokenizers.Tokenizer.from_pretrained(name)
    prose = stdlib_corpus.read_text("utf-8")[:prose_chars]
    line = " ".join(prose.split()) + "語を読む。" * 9000
    build.path.write_text("\n".join(["short", line, " " * 600_000, *RUNS, "end"]), "utf-8")
    expected = [each.ids for each in backend.encode_batch(["short", line, *RUNS, "end"])]
    assert ids(build(backend, block_size=10**6)) == expected


@pytest.mark.parametrize("kind", ["no_words", "digits_in_threes", "unigram"])
def test_windows_of_any_size_give_the_same_ids(kind, lines, monkeypatch):
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

    from memguard._store.tokenizing.encoder import Encoder

    model, trainer = models.BPE(), trainers.BpeTrainer(vocab_size=400, show_progress=False)
    if kind == "unigram":
        model, trainer = models.Unigram(), trainers.UnigramTrainer(vocab_size=200, unk_token="?")
    backend = Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    pieces = [*lines[:40], "-" * 40, "123" * 30, "   ", "é"]
    backend.train_from_iterator(pieces, trainer)
    if kind == "no_words":
        backend.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    elif kind == "digits_in_threes":
        split = pre_tokenizers.Split(Regex(r"\d{1,3}"), "isolated")
        backend.pre_tokenizer = pre_tokenizers.Sequence([backend.pre_tokenizer, split])
    randomly = random.Random(0)
    text = "".join(each * randomly.choice((1, 1, 20)) for each in randomly.choices(pieces, k=25))
    text += "123" * 900 + "-" * 2001
    for window_chars in (600, 701, 1500):
        monkeypatch.setattr("memguard._store.tokenizing.long_text._WINDOW_CHARS", window_chars)
        parts = [*Encoder(backend).encode_long(text[n : n + 999] for n in range(0, len(text), 999))]
        assert len(parts) > 5
        assert [*itertools.chain(*parts)] == backend.encode(text).ids


TEMPLATE = "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}"
CHATS = [
    [{"role": "user", "content": f"{n}?"}, {"role": "assistant", "content": "Yes. " * n}]
    for n in range(9)
]


@pytest.fixture
def chats(tmp_path):
    rows = [{"text": chat[1]["content"], "messages": chat, "n": 1} for chat in CHATS]
    (path := tmp_path / "chats.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def test_a_field_of_text_or_of_messages(chats, tokenizer, tmp_path, monkeypatch):
    import datasets

    def build(data, field, **options):
        options = {"block_size": 20, "out": tmp_path / field, **options}
        return ids(memguard.tokenize_file(data, tokenizer, field=field, **options))

    texts = [chat[1]["content"] for chat in CHATS[1:]]
    assert build(chats, "text") == tokenizer(texts, truncation=True, max_length=20)["input_ids"]
    with pytest.raises(memguard.InputError, match=r"no field 'txt'\. Its fields are 'text', 'mess"):
        build(chats, "txt")
    with pytest.raises(memguard.InputError, match=r"line 1 of .* 'n' is int"):
        build(chats, "n")
    with pytest.raises(memguard.InputError, match="no chat template"):
        build(chats, "messages")
    with pytest.raises(memguard.InputError, match="not the name of its file"):
        build(chats, "messages", chat_template="messages.jinja")
    monkeypatch.setattr(tokenizer, "chat_template", TEMPLATE)
    options = {"truncation": True, "max_length": 20, "return_dict": True}
    expected = tokenizer.apply_chat_template(CHATS, **options)["input_ids"]
    assert build(chats, "messages") == expected
    with pytest.raises(memguard.InputError, match="differs in its template"):
        build(chats, "messages", chat_template=TEMPLATE + ".")
    dataset = datasets.Dataset.from_dict({"messages": CHATS})
    assert build(dataset, "messages", overwrite=True, workers=2) == expected


def test_fields_are_named_when_none_is_chosen(chats, tokenizer, tmp_path):
    import pyarrow.json
    import pyarrow.parquet

    def build(path, **options):
        out = f"{path}.tokens"
        return memguard.tokenize_file(path, tokenizer, block_size=9, out=out, **options)

    (table := tmp_path / "a.csv").write_text("id,text\n1,one\n")
    (misnamed := tmp_path / "a.txt").write_text(chats.read_text())
    for path, words in (
        (chats, "'text', 'messages', 'n'.*--field messages"),
        (misnamed, "--field messages.*records='rows'"),
        (table, "'id', 'text'"),
    ):
        with pytest.raises(memguard.InputError, match=f"{words}.*records='lines'"):
            build(path)
        assert len(build(path, records="lines")) == len(path.read_text().splitlines())
    pyarrow.parquet.write_table(pyarrow.json.read_json(chats), tmp_path / "a.parquet")
    with pytest.raises(memguard.InputError, match=r"has the fields 'text'.*--field"):
        build(tmp_path / "a.parquet")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "cp1252"])
def test_any_file_that_scan_takes(build, tokenizer, encoding):
    build.path.write_bytes(gzip.compress("café\r\n\r\nnaïve\rend".encode(encoding)))
    named = {"encoding": encoding} if encoding == "cp1252" else {}
    assert ids(build(**named)) == tokenizer(["café", "naïve", "end"])["input_ids"]
    whole = build(records="files", overwrite=True, **named)
    assert ids(whole) == tokenizer(["café\r\n\r\nnaïve\rend"])["input_ids"]


def test_a_chats_tools_reach_its_template(tokenizer, tmp_path):
    tools = [{"name": "search"}]
    rows = [{"messages": CHATS[1]}] * 30 + [{"messages": CHATS[1], "tools": tools}]
    (path := tmp_path / "a.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    template = "{% for t in tools or [] %}{{ t.name }} {% endfor %}" + TEMPLATE
    options = {"block_size": 99, "field": "messages", "chat_template": template}
    built = memguard.tokenize_file(path, tokenizer, out=tmp_path / "out", **options)
    assert ["search" in tokenizer.decode(row) for row in ids(built)] == [False] * 30 + [True]
    assert '"tools": true' in next((tmp_path / "out").rglob("build.json")).read_text()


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


KILLED_COMMAND = """
import on_disk, runpy
from memguard._store import schedule
schedule._SHORTEST_PART_S = schedule._LONGEST_PART_S = 0
on_disk.die_past(0.5)
runpy.run_module("memguard", run_name="__main__")
"""


def test_a_killed_build_is_not_a_dataset_and_resumes(build, lines, tokenizer, tmp_path):
    import datasets

    out, saved = tmp_path / "out", tmp_path / "tokenizer.json"
    tokenizer.backend_tokenizer.save(str(saved))
    arguments = ["tokenize", build.path, "--tokenizer", saved, "--block-size", 32, "--out", out]
    run_python(KILLED_COMMAND, *arguments, status=-9, env={"PYTHONPATH": ROOT / "tests"})
    with pytest.raises(FileNotFoundError):
        datasets.load_from_disk(str(out))
    first_part = next(out.rglob("part-00000.arrow"))
    written_at = first_part.stat().st_mtime_ns
    assert run_cli(*arguments).status == 0
    assert first_part.stat().st_mtime_ns == written_at
    expected = tokenizer(lines, truncation=True, max_length=32)["input_ids"]
    assert ids(datasets.load_from_disk(str(out))) == expected


def test_a_full_disk_loses_nothing_and_memory_stays_small(stdlib_corpus, tmp_path):
    (tmp_path / "text.txt").write_text(stdlib_corpus.read_text("utf-8")[: 2 * MIB], "utf-8")
    outcome = run_python(
        f"""
        import datasets, psutil, resource, tokenizers
        tok = tokenizers.Tokenizer.from_pretrained({TOKENIZER!r})
        info = psutil.Process().memory_info()
        def build(size, **more):
            return memguard.tokenize_file("text.txt", tok, block_size=size, out="out", **more)
        count = len(build(8))
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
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
    assert outcome.peak_bytes - outcome.facts["imports"] < 80 * MIB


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
        env={**legacy_env, "USE_TORCH": "0", "USE_TF": "0"},
    )
