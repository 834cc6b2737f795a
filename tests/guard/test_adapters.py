"""Work that an adapter splits or moves gives the same result as without a guard."""

import pytest
from marks import some_slow
from sample_text import write_text
from support import MIB, run_python
from workloads import AUTO, LINES, Work

SAME = """
import sys
audited = []
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and audited.append(event))
expected = work()
audited.clear()
with memguard.guard(f"+{BUDGET_MIB}MB"):
    assert work() == expected
report(children=len(audited))
"""

CALLS = """
texts = lines[: TEXT_COUNT - 1] + ["naïve 😀 " * 40]
results = []
chunk_counts.clear()
options = itertools.product([False, "longest", "max_length"], ["left", "right"], [None, 8])
for padding, side, multiple in options:
    tok.padding_side = side
    for inputs in [(texts,), (texts, texts[::-1])]:
        chunk_counts.append(0)
        out = tok(
            *inputs, padding=padding, truncation=True, max_length=256, pad_to_multiple_of=multiple,
            return_overflowing_tokens=len(inputs) == 1, stride=16, return_offsets_mapping=True,
            return_special_tokens_mask=True, return_token_type_ids=True,
        )
        extras = [(e.word_ids, e.sequence_ids, e.tokens) for e in out.encodings[::10]]
        results.append(hashlib.md5(repr((sorted(out.items()), extras)).encode()).digest())
        del out
return results
"""
COUNT_CHUNKS = """
import hashlib, itertools, tokenizers
from memguard._guard.adapters import tokenizer_encoding
tokenizer_encoding._MOST_COST = 30_000  # at this cost each call is split, though it would fit
TEXT_COUNT, chunk_counts, encode_batch = 50, [], tokenizers.Tokenizer.encode_batch
def counted(tokenizer, items, *arguments, **options):
    chunk_counts[-1] += len(items) < TEXT_COUNT
    return encode_batch(tokenizer, items, *arguments, **options)
tokenizers.Tokenizer.encode_batch = counted
"""


@pytest.mark.parametrize("is_legacy", some_slow([False, True], True))
def test_chunked_encoding_is_identical_for_every_option(is_legacy, stdlib_corpus, legacy_env):
    script = Work(AUTO + COUNT_CHUNKS, CALLS, 100).script(SAME + "report(chunks=chunk_counts)")
    facts = run_python(script, stdlib_corpus, env=legacy_env if is_legacy else {}).facts
    assert len(facts["chunks"]) == 24 and min(facts["chunks"]) >= 2


MOVED = {
    "one_text": Work(
        AUTO, "e = tok(' '.join(lines)[:450_000]); return dict(e), e.encodings[0].offsets", 200
    ),
    "train": Work(
        "from tokenizers import Tokenizer, models, pre_tokenizers, trainers",
        """
        tok = Tokenizer(models.BPE())
        tok.pre_tokenizer = pre_tokenizers.Whitespace()
        tok.enable_truncation(9)
        tok.train([CORPUS], trainers.BpeTrainer(vocab_size=900, special_tokens=["<s>"]))
        return tok.to_str(), tok.encode("<s> import os").ids
        """,
    ),
    "train_new_from_iterator": Work(
        AUTO,
        """
        batches = (lines[at : at + 100] for at in range(0, 2000, 100))
        return tok.train_new_from_iterator(batches, 900).backend_tokenizer.to_str()
        """,
    ),
    "sentencepiece": Work(
        "import io, sentencepiece as sp\n" + LINES,
        """
        model = io.BytesIO()
        sp.SentencePieceTrainer.train(
            sentence_iterator=iter(lines[:1000]), model_writer=model, vocab_size=300,
            model_type="bpe", minloglevel=2,
        )
        return model.getvalue()
        """,
    ),
}


@pytest.fixture(scope="module")
def short_corpus(tmp_path_factory):
    return write_text(tmp_path_factory.mktemp("corpus") / "short.txt", most_mib=1)


@pytest.mark.parametrize("name", some_slow(MOVED, "one_text", "train_new_from_iterator"))
def test_work_moved_to_a_child_is_unchanged(name, short_corpus):
    assert run_python(MOVED[name].script(SAME), short_corpus).facts["children"] == 1


TRAIN_AND_LOOK = """
import json, sys
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, trainers
lines = open(sys.argv[1], encoding="utf-8").readlines()[:1500]
open(path := sys.argv[2], "w", encoding="utf-8").writelines(lines)

def train(kind, source, holder):
    model = getattr(models, kind)(unk_token="<unk>")
    tok = Tokenizer(model)
    other = {"none": None, "model": model, "tokenizer": Tokenizer(model)}[holder]
    del model
    tok.normalizer = normalizer = normalizers.BertNormalizer(lowercase=False)
    tok.pre_tokenizer = pre_tokenizers.Whitespace()
    tok.add_tokens(["<old>"])
    specials = ["<unk>", AddedToken("<s>", lstrip=True)]
    name = {"BPE": "BpeTrainer", "WordLevel": "WordLevelTrainer"}[kind]
    trainer = getattr(trainers, name)(vocab_size=400, special_tokens=specials, show_progress=False)
    if source == "files": tok.train([path], trainer)
    else: tok.train_from_iterator(iter(lines), trainer)
    normalizer.lowercase = True
    seen = other and other.token_to_id("def")
    return tok.to_str(), tok.encode("<old> <s> DEF").ids, seen, json.loads(trainer.__getstate__())

started = []
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and started.append(event))
for case in [
    ("BPE", "files", "none"), ("WordLevel", "iterator", "none"),
    ("BPE", "files", "model"), ("BPE", "iterator", "tokenizer"),
]:
    expected = train(*case)
    with memguard.guard("+120MB"):
        assert train(*case) == expected, case

from memguard._guard.adapters.tokenizer_training import _has_model_alone
report(children=len(started), is_done_once=_has_model_alone(Tokenizer(models.BPE())))
"""


@pytest.mark.parametrize("is_legacy", [False, True])
def test_training_changes_each_object_as_without_a_guard(
    is_legacy, stdlib_corpus, legacy_env, tmp_path
):
    env = legacy_env if is_legacy else {}
    outcome = run_python(TRAIN_AND_LOOK, stdlib_corpus, tmp_path / "part.txt", env=env)
    assert outcome.facts == {"children": 4, "is_done_once": True}


def test_training_a_shared_model_is_still_stopped(stdlib_corpus):
    script = """
        import sys
        from tokenizers import Tokenizer, models, trainers
        model, budget = models.BPE(), 80 * MIB
        try:
            with memguard.guard(budget):
                Tokenizer(model).train([sys.argv[1]], trainers.BpeTrainer(show_progress=False))
        except memguard.BudgetExceeded as error:
            report(budget=budget, text=str(error))
    """
    outcome = run_python(script, stdlib_corpus, measure=True)
    assert outcome.peak_bytes < outcome.facts["budget"] + 16 * MIB
    assert "One native call took" in outcome.facts["text"] and "pool" not in outcome.facts["text"]


def test_a_small_training_fits_where_a_child_would_not():
    script = """
        from tokenizers import Tokenizer, models
        tok = Tokenizer(models.BPE())
        with memguard.guard("+16MB"):
            tok.train_from_iterator(["some text"] * 3000)
        report(tokens=tok.encode("some text").tokens)
    """
    assert run_python(script).facts["tokens"] == ["some text"]


def test_an_error_in_training_is_the_users_own():
    script = """
        from tokenizers import Tokenizer, models
        def texts():
            yield from ["some text " * 1000] * 100
            raise KeyError("mine")
        with memguard.guard("+100MB"):
            Tokenizer(models.BPE()).train_from_iterator(texts())
    """
    assert "KeyError: 'mine'" in run_python(script, status=1).stderr


def test_the_placeholder_length_is_explained(stdlib_corpus):
    work = Work(AUTO, "tok('hi', padding='max_length', truncation=True, max_length=int(1e30))")
    outcome = run_python(work.script("with memguard.guard(): work()"), stdlib_corpus, status=1)
    assert "OverflowError: max_length is 1e+30. That is transformers' placeholder" in outcome.stderr


def test_an_adapter_is_disabled_when_its_library_has_changed(tmp_path):
    (tmp_path / "tokenizers.py").write_text("class Tokenizer:\n    def encode(self): return 7\n")
    outcome = run_python(
        """
        import tokenizers
        for _ in range(2):
            with memguard.guard():
                report(value=tokenizers.Tokenizer().encode())
        """,
        env={"PYTHONPATH": str(tmp_path)},
    )
    assert outcome.facts["value"] == 7
    assert outcome.stderr.count("does not know this build of tokenizers") == 1
